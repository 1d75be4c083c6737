import json
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from cuco_ray.errors import UserError
from cuco_ray.judge.local import LocalJudge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.topology import Topology
from cuco_ray.util.files import write_folder
from cuco_ray.workload import load_workload
from tests.cli.command import cuco_ray
from tests.lowering.lowered import ROOT

torch = pytest.importorskip("torch")

from cuco_ray.cli.pytorch import topology_of  # noqa: E402
from cuco_ray.torch import import_step, load_step  # noqa: E402
from tests.torch import zoo  # noqa: E402

pytestmark = pytest.mark.slow

REGIONS = {
    zoo.biased_gemm_and_norm: {"gemm_ar": "addmm all_reduce add native_layer_norm gelu"},
    zoo.gathered_columns_and_swiglu: {"ag_gemm": "all_gather mm silu mul"},
    zoo.heads_for_tokens: {"gemm_a2a": "mm all_to_all"},
    zoo.rotated_and_gathered: {"ag_step": "mul neg cat mul add all_gather mul"},
    zoo.batched_and_scattered: {"gemm_rs": "bmm relu_ reduce_scatter"},
    zoo.batch_of_sequences: {"ag_gemm_rs": "all_gather mm mul reduce_scatter"},
    zoo.ring: {"gemm_shift": "mm send and recv sub"},
    zoo.causal_ring: {"gemm_shift": "mm send send and recv"},  # the first send takes the slice
    zoo.own_rows: {"gemm_ar": "mm all_reduce"},
    zoo.updated_by_a_hair: {"ag_step": "all_gather"},
    zoo.in_double_precision: {"ar_step": "all_reduce"},
    zoo.placed_among_zeros: {"gemm_ar": "mm all_reduce"},
    zoo.always_placed_first: {"ar_step": "all_reduce tanh"},
    zoo.kept_only_by_its_root: {"broadcast_gemm": "broadcast mm"},
    zoo.unevenly_gathered: {"broadcast_step": "all_gather", "broadcast_step_2": "all_gather"},
    zoo.split_before_a_read: {"a2a_step": "all_to_all"},
    zoo.from_a_flat_parameter: {"ag_gemm": "all_gather addmm relu"},
    zoo.from_odd_places: {"broadcast_gemm": "broadcast mm add"},
    zoo.flat_with_no_matmul: {"ar_step": "all_reduce"},
    zoo.rooted: {
        "ar_step": "all_reduce",
        "broadcast_step": "broadcast _to_copy",
        "reduce_step": "reduce",
        "scatter_step": "scatter",
        "gather_step": "gather",
    },
}
REFUSED = {
    zoo.split_by_its_data: "split sizes may follow the data that tolist (zoo.py:",
    zoo.written_behind_its_back: "off from PyTorch",
    zoo.open_chain: "does not send to rank + d",
    zoo.split_into_a_list: "split sizes may follow the data",
    zoo.split_in_an_old_list: "split sizes may follow the data",
    zoo.gathered_by_its_data: "pieces' sizes may follow the data",
    zoo.without_rank_0: "rank 0 takes no part",
    zoo.of_truth_values: "no buffers of bool",
    zoo.each_on_its_own: "its group has one rank",
}
STEP = """
import torch, torch.distributed as dist
def make_inputs(rank, world):
    return torch.randn(4, 8), torch.randn(8, 8)
def step(x, w):
    dist.all_reduce(y := x @ w)
    dist.all_reduce(y > 0)
"""


def named(step):
    return step.__name__


@cache
def imported(step):
    return import_step(step, zoo.ranks_and_world, world=3)


def assert_verifies(region, folder):
    write_folder(folder / region.name, region.files)
    topology = Topology("sim", len(region.group), 1)
    workload = load_workload(folder / region.name, topology)
    with LocalJudge(workload, topology, JudgeSettings()) as judge:
        verdict = judge.check(workload.host, seed=0)
    assert verdict.verified, verdict.message


@pytest.mark.parametrize("step", REGIONS, ids=named)
def test_a_collective_takes_its_neighbours_and_host_cu_computes_the_same(tmp_path, step):
    report = imported(step)
    assert report.is_complete
    assert {r.name: " ".join(op.name for op in r.ops) for r in report.regions} == REGIONS[step]
    for region in report.regions:
        assert_verifies(region, tmp_path)


def test_each_axis_of_a_mesh_gives_workloads_of_its_own_size(tmp_path):
    report = import_step(zoo.on_a_mesh, zoo.ranks_and_world, world=4)
    assert report.is_complete
    assert {r.name: r.group for r in report.regions} == {"ag_gemm": (0, 1), "gemm_ar": (0, 2)}
    assert report.regions[0].dims["tokens"] == 10
    assert_verifies(report.regions[0], tmp_path)


def test_a_triton_kernel_is_interpreted_and_stays_outside():
    triton = pytest.importorskip("triton")
    from tests.torch.own_kernel import subtract_peak

    def step(rank, world):
        x = torch.randn(4, 8).exp()
        subtract_peak[(triton.cdiv(x.numel(), 8),)](x, y := torch.empty_like(x))
        assert torch.equal(y, x - x.amax(1, keepdim=True))
        torch.distributed.all_reduce(y @ torch.randn(8, 8))

    report = import_step(step, zoo.ranks_and_world)
    assert [region.name for region in report.regions] == ["gemm_ar"]
    assert [(op.name, op.where[:14]) for op in report.left] == [("subtract_peak", "test_import.py")]


@pytest.mark.parametrize("step", REFUSED, ids=named)
def test_what_cannot_be_taken_is_refused_with_its_line_and_reason(step):
    report = imported(step)
    assert not report.regions
    assert REFUSED[step] in report.refused[0].reason
    assert report.refused[0].where.startswith("zoo.py:")


def test_a_step_without_collectives_is_told_so_even_if_it_reads_its_data():
    report = import_step(lambda *_: torch.ones(2).sum().item(), zoo.ranks_and_world)
    assert str(report) == "The step calls no collective of torch.distributed."


def test_a_temporary_that_was_sent_is_never_an_output():
    def step(rank, world):
        gathered = torch.empty(world, 8)
        torch.distributed.all_gather_into_tensor(gathered, torch.randn(8) * 3)
        return gathered

    for _ in range(20):  # Gloo's threads race with the step's end
        (region,) = import_step(step, zoo.ranks_and_world).regions
        assert region.files["workload.yaml"].count("role: output") == 1


def test_a_scalar_that_came_from_a_tensor_is_not_baked_in():
    report = imported(zoo.scaled_by_its_data)
    assert [op.name for op in report.regions[0].ops] == ["all_reduce"]
    assert [op.name for op in report.left if "follow the data" in op.reason] == ["div"]


def test_equal_layers_become_one_workload_at_any_token_count_and_world(tmp_path):
    def layers(x, ups, downs):
        for up, down in zip(ups, downs, strict=True):
            gathered = x.new_empty(2 * len(x), 16)
            torch.distributed.all_gather_into_tensor(gathered, x)
            torch.distributed.reduce_scatter_tensor(x := torch.empty_like(x), gathered @ up @ down)
            x = x.softmax(-1)
        return x

    def make_inputs(rank, world):
        return torch.randn(5, 16), list(torch.randn(3, 16, 24)), list(torch.randn(3, 24, 16))

    report = import_step(layers, make_inputs, tmp_path / "out", dims={"tokens": 4096})
    assert [(region.name, region.count) for region in report.regions] == [("ag_gemm_rs", 3)]
    assert "_softmax (3 times)" in str(report)
    workload = load_workload(report.workloads[0], Topology("sim", 2, 2))
    assert workload.buffers[0].shape_at(workload.dims) == (1024, 16)


def test_each_collective_of_a_hugging_face_decoder_layer_is_in_a_region_with_matmuls(monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(sys, "path", [*sys.path])
    report = import_step(*load_step(ROOT / "examples" / "hugging_face_llama.py"))
    assert report.is_complete
    layer = [[op.name for op in region.ops] for region in report.regions if region.count == 2]
    assert all("mm" in ops for ops in layer)
    counts = Counter(op for ops in layer for op in ops)
    assert (counts["all_gather"], counts["reduce_scatter"]) == (4, 4)


def test_a_failing_rank_is_named_with_its_line():
    def step(rank, world):
        if rank == 1:
            raise ValueError("no luck")
        torch.distributed.all_reduce(torch.ones(1))

    with pytest.raises(UserError, match=r"rank 1: test_import.py:\d+: ValueError: no luck"):
        import_step(step, zoo.ranks_and_world)


@pytest.mark.parametrize(
    ("text", "message"),
    [("def step(): pass", "must define make_inputs"), ("def (", "step.py:1"), ("1 / 0", "Zero")],
)
def test_a_file_that_is_no_step_is_bad_input(tmp_path, monkeypatch, text, message):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "step.py").write_text(text)
    with pytest.raises(UserError, match=message):
        load_step(tmp_path / "step.py")


def test_the_commands_take_a_python_file(tmp_path):
    (tmp_path / "step.py").write_text(STEP)
    analysis = json.loads(cuco_ray("analyze", "step.py", "--json", cwd=tmp_path).stdout)
    assert [op["where"] for op in analysis["refused"]] == ["step.py:7"]
    done = cuco_ray("import", "step.py", "--out", "out", cwd=tmp_path)
    assert done.returncode == 1  # one collective stays PyTorch's
    assert "cuco-ray run out/gemm_ar" in done.stdout
    assert Path(tmp_path, "out/gemm_ar/host.cu").exists()


@pytest.mark.parametrize(("group", "layout"), [((0, 1, 2, 3), (1, 4)), ((0, 1, 4, 5), (2, 2))])
def test_a_groups_workload_is_run_on_that_groups_own_topology(group, layout):
    assert tuple(topology_of(group, ranks_per_node=4).values()) == layout

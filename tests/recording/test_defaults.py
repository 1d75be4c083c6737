"""What workload.yaml leaves out is derived, and launches are charged at the timed shape."""

from dataclasses import replace
from pathlib import Path

import pytest

from cuco_ray.judge import LocalJudge
from cuco_ray.judge.implied_shapes import ImpliedShapes
from cuco_ray.judge.large_shapes import ragged_shapes, stretched_shapes
from cuco_ray.judge.recording import record_step, with_derived_defaults
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.search import SearchSettings
from cuco_ray.topology import Topology
from cuco_ray.tuner.manifest import RunManifest
from cuco_ray.workload import Cost, Limits, load_workload
from cuco_ray.workload.expressions import evaluate

FOLDER = Path(__file__).with_name("gated")
TOPOLOGY = Topology("sim")
WRITTEN = load_workload(FOLDER, TOPOLOGY)


@pytest.fixture(scope="module")
def derived():
    return with_derived_defaults(WRITTEN, TOPOLOGY)


@pytest.fixture(scope="module")
def time_of(derived):
    with LocalJudge(derived, TOPOLOGY, JudgeSettings()) as judge:
        yield lambda old="", new="": judge.time(derived.host.replace(old, new))


def test_the_cost_holds_at_any_shape(derived):
    dims = {**derived.dims, "tokens": 6, "hidden": 10, "inner": 7}
    assert evaluate(derived.cost.flops, dims) == 2 * 6 * 10 * 7
    assert evaluate(derived.cost.link_bytes, dims) == 3 * 10 * 2


def test_sim_dims_keep_the_gemms_tiles(derived):
    assert (derived.sim_dims["tokens"], derived.sim_dims["inner"]) == (8192 // 16, 3584 // 16)
    assert derived.sim_dims["hidden"] < 64


def test_the_workspace_holds_three_times_what_a_rank_receives(derived):
    assert derived.limits.workspace_mb == 16 + 3 * 32
    with_strategies = replace(WRITTEN, strategies={"mine": ""})
    assert with_derived_defaults(with_strategies, TOPOLOGY).limits == Limits()


def test_what_the_user_gives_is_kept():
    given = replace(WRITTEN, cost=Cost("7"), limits=Limits(workspace_mb=3), omitted=("link_bytes",))
    found = with_derived_defaults(given, TOPOLOGY)
    assert (found.cost.flops, found.limits, found.sim_dims) == ("7", given.limits, given.sim_dims)
    assert found.cost.link_bytes


def test_a_runs_digest_leaves_out_what_was_derived(derived):
    manifest = RunManifest.gather(FOLDER, replace(WRITTEN, omitted=()), SearchSettings())
    assert manifest.is_of(derived)
    assert not manifest.is_of(replace(derived, omitted=()))


def test_the_judges_time_is_that_of_the_timed_shape(time_of):
    assert time_of() == pytest.approx(record_step(WRITTEN, TOPOLOGY).host_ms, rel=0.02)


def test_vectors_are_no_slower_although_they_leave_blocks_idle_at_sim_dims(time_of):
    assert time_of() <= time_of("kWidth = 8", "kWidth = 1") < 1.15 * time_of()


def test_a_grid_that_leaves_sms_idle_at_the_timed_shape_is_slow(time_of):
    gate_ms = record_step(WRITTEN, TOPOLOGY).ops[0][-1].ms
    assert time_of("kBlocks = 512", "kBlocks = 4") > time_of() + 5 * gate_ms


def test_pieces_cost_their_share_and_their_part_filled_waves(time_of):
    whole, halves, many = (time_of("kPieces = 1", f"kPieces = {n}") for n in (1, 2, 32))
    assert whole < halves < 1.05 * whole
    assert many > 1.2 * whole


def test_a_kernel_whose_work_outgrows_its_buffers_gets_small_sim_dims(tmp_path):
    (tmp_path / "workload.yaml").write_text(
        "dims: {n: 16384}\ncheck_dims: [{n: 64}]\nbuffers:\n"
        "  x: {role: input, dtype: float32, shape: [n]}\n"
        "  y: {role: output, dtype: float32, shape: [n]}\n"
    )
    (tmp_path / "host.cu").write_text("""#include <cuco/step.cuh>
    __global__ void pairs(const float* x, float* y, int n) {
      float sum = 0;
      for (int j = 0; j < n; ++j) sum += fabsf(x[j] - x[blockIdx.x]);
      y[blockIdx.x] = sum;
    }
    extern "C" void cuco_step(cuco::Rank& r) {
      pairs<<<r.dim("n"), 1, 0, r.stream>>>(r.buffer<float>("x"), r.buffer<float>("y"), r.dim("n"));
    }""")
    assert with_derived_defaults(load_workload(tmp_path, TOPOLOGY), TOPOLOGY).sim_dims["n"] == 1024


def test_late_turns_of_a_loop_cost_what_the_first_does():
    layers = load_workload(FOLDER.parents[1] / "schedules/steps/reused_buffer", TOPOLOGY)
    cost = with_derived_defaults(layers, TOPOLOGY).cost
    dims = {**layers.dims, "tokens": 6, "shard": 10}
    assert evaluate(cost.flops, dims) == 4 * 2 * 6 * 10 * 20
    assert evaluate(cost.link_bytes, dims) == 4 * 10 * 20 * 2


def test_made_up_shapes_keep_the_formulas_between_dims():
    written = load_workload(FOLDER.parents[1] / "schedules/steps/packed_heads", TOPOLOGY)
    workload = with_derived_defaults(written, TOPOLOGY)
    implied = ImpliedShapes(workload).below(workload.dims)
    large = [*stretched_shapes(workload), *ragged_shapes(workload)]
    assert any(dims["heads"] != 24 for dims in implied)
    assert any(dims["head_dim"] == 128 for dims in large)
    for dims in (workload.sim_dims, *implied, *large):
        assert dims["width"] == 2 * dims["share"] == 2 * dims["heads"] * dims["head_dim"]
    dims = workload.resized(workload.dims, {"tokens": 5, "heads": 3, "head_dim": 7})
    assert evaluate(workload.cost.link_bytes, dims) == 5 * 3 * 7 * 2
    assert RunManifest.gather(FOLDER, replace(written, formulas=()), SearchSettings()).is_of(
        written
    )


def test_a_size_that_is_no_power_of_a_dim_is_timed_at_its_own_length(tmp_path):
    (tmp_path / "workload.yaml").write_text(
        "dims: {bits: 22}\ncheck_dims: [{bits: 1}, {bits: 9}]\nbuffers:\n"
        "  x: {role: input, dtype: float32, shape: [2 ** bits]}\n"
        "  y: {role: output, dtype: float32, shape: [world, 2 ** bits]}\n"
    )
    (tmp_path / "host.cu").write_text(
        '#include <cuco/step.cuh>\nextern "C" void cuco_step(cuco::Rank& r) {\n'
        '  ncclAllGather(r.buffer<float>("x"), r.buffer<float>("y"), 1 << r.dim("bits"),\n'
        "                ncclFloat, r.comm, r.stream);\n}\n"
    )
    workload = with_derived_defaults(load_workload(tmp_path, TOPOLOGY), TOPOLOGY)
    for dims in (workload.dims, workload.sim_dims):
        assert evaluate(workload.cost.link_bytes, dims) == 4 << dims["bits"]


def test_sim_dims_keep_the_factors_of_two_that_rounding_can(tmp_path):
    (tmp_path / "workload.yaml").write_text(
        "dims: {height: 1080, width: 1920}\ncheck_dims: [{height: 7, width: 11}]\nbuffers:\n"
        "  x: {role: input, dtype: float32, shape: [height, width]}\n"
        "  y: {role: output, dtype: float32, shape: [height, width]}\n"
    )
    (tmp_path / "host.cu").write_text("""#include <cuco/step.cuh>
    extern "C" void cuco_step(cuco::Rank& r) {
      ncclAllReduce(r.buffer<float>("x"), r.buffer<float>("y"), r.dim("height") * r.dim("width"),
                    ncclFloat, ncclSum, r.comm, r.stream);
    }""")
    dims = with_derived_defaults(load_workload(tmp_path, TOPOLOGY), TOPOLOGY).sim_dims
    assert (dims["height"], dims["width"]) == (136, 256)  # halving alone gives 135 and 240

"""Every legal pair of values of every shipped workload passes the judge's check, with no GPU."""

from dataclasses import replace
from functools import cache

import pytest

from cuco_ray.judge import LocalJudge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.source import knob_settings, with_directive
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.workloads.cover import HAND_WRITTEN, allowing_loss, cover, pairs, rounding, sites

pytestmark = pytest.mark.slow

LAYOUTS = {
    "gemm_allgather": [(2, 1), (1, 3), (2, 2)],
    "kv_transfer": [(1, 2), (4, 1), (2, 2)],
    "moe_dispatch_combine": [(2, 1), (1, 3), (2, 2)],
    "ring_attention": [(2, 1), (1, 3), (2, 2)],
}
# In place of sim_dims, which are sized for timing. These are ragged, and span several chunks.
SHAPES = {
    "gemm_allgather": {"m": 75, "k": 16, "n": 40},
    "kv_transfer": {"tokens": 75, "hidden": 16, "width": 40},
    "moe_dispatch_combine": {"tokens": 27, "hidden": 40, "inner": 40},
    "ring_attention": {"tokens": 19, "heads": 5, "head_dim": 8},
}
SMALLER_CHECKS = {
    "moe_dispatch_combine": [{"tokens": 1, "skew": 1}, {"tokens": 5, "hidden": 136, "idle": 1}],
    "ring_attention": [{"tokens": 1, "heads": 1}, {"tokens": 13, "heads": 3, "causal": 1}],
}
EVERYWHERE = [
    pytest.param(name, (nodes, ranks), id=f"{name}-{nodes}x{ranks}")
    for name, layouts in LAYOUTS.items()
    for nodes, ranks in layouts
]


@cache
def cases_of(name):
    return cover(sites(name, LAYOUTS[name]), pairs, seed=0)


def small(name, topology):
    workload = load_workload(name, topology)
    shape = {**workload.sim_dims, **SHAPES[name]}
    checks = tuple(shape | changes for changes in SMALLER_CHECKS.get(name, ()))
    few_sms = replace(workload.limits, sms=6)  # several waves of tiles, and few fibers
    checks = checks or workload.check_dims[:1]
    return replace(workload, sim_dims=shape, check_dims=checks, limits=few_sms)


def with_few_copy_blocks(case):
    """That knob is only a grid's size, and each of its threads would cost a fiber."""
    blocks = min(case.directive.genes.get("copy_blocks", 1), 3)
    return with_directive(case.site.text, case.directive.with_genes({"copy_blocks": blocks}))


def failures(workload, topology, sources):
    with LocalJudge(workload, topology, JudgeSettings()) as judge:
        verdicts = {name: judge.check(source, seed=1) for name, source in sources.items()}
    return {name: verdict.message for name, verdict in verdicts.items() if not verdict.verified}


def test_every_workload_with_strategies_is_covered():
    assert list(LAYOUTS) == HAND_WRITTEN


@pytest.mark.parametrize(("name", "layout"), EVERYWHERE)
def test_a_pairwise_cover_of_the_directives_is_verified(name, layout):
    topology = Topology("sim", *layout)
    sources = {
        str(case): with_few_copy_blocks(case)
        for case in cases_of(name)
        if case.site.layout == layout
    }
    assert sources
    assert failures(small(name, topology), topology, sources) == {}


@pytest.mark.parametrize("name", list(LAYOUTS)[1:])  # gemm_allgather's output is replicated
def test_fp8_is_verified_only_where_loss_is_allowed(name):
    topology, fp8 = Topology("sim", 2, 1), {"fp8": rounding(name, (2, 1)).source}
    assert failures(allowing_loss(small(name, topology)), topology, fp8) == {}
    assert "is wrong" in failures(small(name, topology), topology, fp8)["fp8"]


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_overlapped_baseline_is_verified_at_the_shipped_shapes(name):
    topology = Topology("sim", 2, 2)
    workload = replace(load_workload(name, topology), graph=False)  # a baseline may block the host
    _, most_chunks = knob_settings(workload.overlapped)[-1]
    assert failures(workload, topology, {"overlapped.cu": most_chunks}) == {}


@pytest.mark.parametrize("name", ["kv_transfer", "moe_dispatch_combine"])
def test_the_baselines_are_right_where_cublas_is_faster_than_tiles(name):
    topology = Topology("sim", 2, 1)
    workload = small(name, topology)
    host, overlapped = (
        f"#define CUCO_PREFER_CUBLAS 1\n{source}" for source in (workload.host, workload.overlapped)
    )
    workload = replace(workload, host=host, overlapped=overlapped)
    with LocalJudge(workload, topology, JudgeSettings()) as judge:
        verdict = judge.judge(overlapped)
    assert verdict.verified, verdict.message
    assert any("cuBLAS" in span.what for span in verdict.spans)


@pytest.mark.parametrize(
    ("name", "strategy", "right", "wrong"),
    [
        ("kv_transfer", "tile_fused", "put_rows, keys.tallies()}", "put_rows}"),
        ("moe_dispatch_combine", "per_expert", "passing_tokens(), c,", "passing_tokens(), 0,"),
        ("ring_attention", "tile_fused", "if (needed <= seen)", "if (needed <= seen + 1)"),
    ],
)
def test_the_small_shapes_expose_a_miscount(name, strategy, right, wrong):
    topology = Topology("sim", 2, 1)
    workload = small(name, topology)
    source = workload.strategies[strategy]
    assert source.count(right) == 1
    found = failures(workload, topology, {"mutant": source.replace(right, wrong)})
    assert "is wrong" in found["mutant"]

"""Every value of every dimension, and every strategy file, passes the judge's check on a GPU."""

import pytest

from cuco_ray.build import Compiler
from cuco_ray.judge import LocalJudge, target_for
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.space import DIMENSIONS
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.workloads.cover import allowing_loss, cover, rounding, sites, values

# Each start of a runner takes seconds, so only one workload goes to a second layout, for `lsa`.
RUNS = [
    ("gemm_allgather", (2, 2)),
    ("kv_transfer", (2, 2)),
    ("moe_dispatch_combine", (2, 2)),
    ("ring_attention", (2, 2)),
    ("ring_attention", (1, 3)),
]
# Still several waves of tiles on a rank's SMs, but with references that take no time.
SHAPES = {
    "gemm_allgather": {"m": 2000, "k": 1024, "n": 2048},
    "kv_transfer": {"tokens": 2000, "hidden": 1024},
    "moe_dispatch_combine": {"tokens": 1000, "hidden": 2048, "inner": 1024},
    "ring_attention": {"tokens": 1000},
}


@pytest.fixture(scope="module")
def cases():
    exact = cover([site for name, at in RUNS for site in sites(name, [at])], values, seed=0)
    return [*exact, rounding("kv_transfer", (2, 2))]


@pytest.fixture(scope="module")
def sources(cases):
    """By run, and all built at once."""
    found = {run: {} for run in RUNS}
    for case in cases:
        found[case.site.workload, case.site.layout][str(case)] = case.source
    for name in ("moe_dispatch_combine", "ring_attention"):  # their tiles' bodies for Ampere
        fused = load_workload(name, Topology("shared", 2, 2)).strategies["tile_fused"]
        found[name, (2, 2)]["tile_fused.cu by mma.sync"] = f"#undef CUCO_WGMMA\n{fused}"

    topology = Topology("shared", 2, 2)
    texts = [text for run in found.values() for text in run.values()]
    texts += [load_workload(name, topology).host for name in SHAPES]
    Compiler(target_for(topology)).prebuild(texts)
    return found


def test_the_cases_hold_every_value_of_every_dimension(cases):
    for name, expected in DIMENSIONS.items():
        assert {case.directive.dimensions[name] for case in cases} == set(expected)
    assert len(cases) <= 24


@pytest.mark.gpu
@pytest.mark.parametrize(("name", "layout"), RUNS, ids=str)
def test_they_are_verified(sources, name, layout):
    topology = Topology("shared", *layout)
    workload = allowing_loss(load_workload(name, topology, SHAPES[name]))
    with LocalJudge(workload, topology, JudgeSettings(simulate_first=False)) as judge:
        verdicts = {case: judge.check(text, 1) for case, text in sources[name, layout].items()}
    assert verdicts
    assert {case: v.message for case, v in verdicts.items() if not v.verified} == {}

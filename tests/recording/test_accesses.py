"""A kernel that does much with each byte, in a step whose ranks have unequal work."""

import re
from pathlib import Path

import pytest

from cuco_ray.judge import LocalJudge
from cuco_ray.judge.recording import record_step, with_derived_defaults
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.lowering.schedules.choice import PRODUCER_CHUNKS
from cuco_ray.lowering.schedules.generate import generate
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload

TOPOLOGY = Topology("sim")
PADDED = load_workload(Path(__file__).with_name("padded"), TOPOLOGY)
# A tile takes a load, a store and 64 loads in each thread; 64 SMs serve 32 threads in a cycle.
ROW_MS = 32768 * 66 / (64 * 32 * 1.75e6)


@pytest.fixture(scope="module")
def graph():
    return record_step(PADDED, TOPOLOGY)


def test_its_time_is_that_of_its_loads_although_no_sample_finishes(graph):
    assert [ops[0].ms for ops in graph.ops] == pytest.approx([8192 * ROW_MS, 2048 * ROW_MS], 0.01)
    assert graph.compute_ms == pytest.approx(graph.ops[0][0].ms)


def test_the_judge_charges_them_at_sim_dims_that_shrink_with_the_capacity(graph):
    derived = with_derived_defaults(PADDED, TOPOLOGY)
    assert 4 * derived.sim_dims["second"] == derived.sim_dims["first"] <= 512
    with LocalJudge(derived, TOPOLOGY, JudgeSettings()) as judge:
        assert judge.time(derived.host) == pytest.approx(graph.host_ms, rel=0.05)


def test_a_schedule_is_planned_for_the_busiest_rank(graph):
    (source,) = generate(PADDED, TOPOLOGY, graph, [PRODUCER_CHUNKS]).strategies.values()
    assert int(re.search(r"f\.us = (\d+);", source)[1]) == round(1000 * graph.ops[0][0].ms)

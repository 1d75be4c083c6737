"""Short steps are timed from CUDA graphs, unless that would slow or break a baseline."""

from dataclasses import replace

import pytest

from cuco_ray.errors import UserError
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.graph_replay import HostTimes
from cuco_ray.judge.runner.sim_profile import read_profile
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import LaunchMode, Stage, Status, Verdict
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.sim.steps import SHIFT, assert_verified, step

SIM = Topology("sim")
IDLE = "__global__ void idle() {}"
LAUNCHES = step("for (int i = 0; i < 10; ++i) idle<<<1, 32, 0, s>>>();", IDLE)
WAITS = step("cudaStreamSynchronize(s);")


def judged(source, topology=SIM, n=1024, graph_replay=None, **changes):
    workload = replace(load_workload(SHIFT, topology, {"n": n}), **{"graph": True, **changes})
    settings = JudgeSettings(graph_replay=graph_replay, simulate_first=False)
    with LocalJudge(workload, topology, settings) as judge:
        assert_verified(verdict := judge.judge(source))
    return verdict


def test_both_sides_of_a_short_step_are_replayed():
    replayed, plain = (judged(LAUNCHES, host=LAUNCHES, graph_replay=each) for each in (None, False))
    assert (replayed.launch_mode, plain.launch_mode) == (LaunchMode.REPLAYED, LaunchMode.PLAIN)
    profile = read_profile(SIM.profile)
    saved_us = 11 * (profile["launch_us"] - profile["graph_launch_us"])  # all but the first
    assert 1e3 * (plain.ms - replayed.ms) == pytest.approx(saved_us)
    assert replayed.baseline_ms == pytest.approx(replayed.ms)


@pytest.mark.parametrize(("asked", "mode"), [(None, LaunchMode.PLAIN), (True, LaunchMode.REPLAYED)])
def test_a_long_step_is_replayed_only_on_request(asked, mode):
    assert judged(LAUNCHES, n=1 << 24, graph_replay=asked).launch_mode is mode


def test_replay_takes_graph_true():
    assert judged(LAUNCHES, graph=False).launch_mode is LaunchMode.PLAIN
    with pytest.raises(UserError, match="needs `graph: true`"):
        judged(LAUNCHES, graph=False, graph_replay=True)


def test_a_host_that_cannot_be_captured_is_launched_plainly():
    mixed, plain = (judged(LAUNCHES, host=WAITS, graph_replay=each) for each in (None, False))
    assert mixed.launch_mode is LaunchMode.MIXED
    assert mixed.baseline_ms == pytest.approx(plain.baseline_ms)
    assert mixed.ms < plain.ms


def test_an_overlapped_baseline_need_not_replay():
    assert judged(WAITS, overlapped=WAITS).launch_mode is LaunchMode.PLAIN


@pytest.mark.parametrize(
    ("replayed_ms", "mode"),
    [(0.9, LaunchMode.REPLAYED), (1.02, LaunchMode.REPLAYED), (1.1, LaunchMode.MIXED)],
)
def test_a_graph_may_not_slow_the_baseline(replayed_ms, mode):
    times = (Verdict(Status.VERIFIED, Stage.TIME, False, ms=ms) for ms in (1.0, replayed_ms))
    assert HostTimes(*times).mode is mode


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [(1, 2), (2, 1)])
def test_a_short_step_is_replayed_on_a_gpu(layout):
    verdict = judged(LAUNCHES, Topology("shared", *layout), graph_replay=True)
    assert verdict.launch_mode is not LaunchMode.PLAIN

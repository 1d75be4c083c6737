"""The judge as a whole, on the simulator and on a GPU. tests/faults has the wrong candidates."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest

from cuco_ray.errors import UserError
from cuco_ray.judge import Judge, LocalJudge, SimPrecheck
from cuco_ray.judge.multinode.consensus import RunnerLost
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Build, Calibration, Stage, Status, Verdict
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.faults.catalogue import END, FAULTS, KERNELS, RIGHT
from tests.sim.steps import SHIFT, assert_verified, step

SETTINGS = JudgeSettings(simulate_first=False)
SIM = Topology("sim")


def gemm_allgather(topology):
    return load_workload("gemm_allgather", topology, {})


def right_then(statement):
    return RIGHT.replace(KERNELS, "#include <cstdlib>").replace(END, END + statement)


@pytest.mark.parametrize("kind", ["sim", pytest.param("shared", marks=pytest.mark.gpu)])
def test_nothing_arrives_before_the_wire_has_carried_it(kind):
    topology = Topology(kind, link_gbps=20)
    wire_ms = 2 * 4096 * 4096 / topology.link_bytes_per_ms
    workload = gemm_allgather(topology)
    with LocalJudge(workload, topology, SETTINGS) as judge:
        verdict = judge.judge(workload.strategies["deferred"])
    assert min(map(min, verdict.rounds)) > wire_ms  # by GIN
    assert verdict.baseline_ms > wire_ms  # by ncclAllGather

    arrivals = [wait for wait in verdict.waits if wait.what == "a peer's data to arrive"]
    assert [(wait.rank, wait.peer, wait.count) for wait in arrivals] == [(0, 1, 1), (1, 0, 1)]
    assert all(0 < wait.start_ms < wire_ms < wait.end_ms for wait in arrivals)


def test_a_step_that_never_returns_is_stopped_and_the_next_is_judged():
    with LocalJudge(gemm_allgather(SIM), SIM, replace(SETTINGS, timeout_s=6)) as judge:
        verdict = judge.judge(right_then('for (;;) asm("");'))
        assert (verdict.status, verdict.ms) == (Status.TIMEOUT, None)
        assert judge.judge(RIGHT).verified


def test_a_runner_is_replaced_when_candidates_have_leaked_too_much():
    leaks = """#include <cstdlib>
#include <cstring>
extern "C" void cuco_setup(cuco::Rank&) {
  static void* volatile kept = std::malloc(600 << 20);
  std::memset(kept, 1, 600 << 20);
}"""
    workload = load_workload(SHIFT, SIM, {})
    before = set(psutil.Process().children())
    with LocalJudge(workload, SIM, SETTINGS) as judge:
        runners = []
        for source in (workload.host, workload.host, step("", leaks), workload.host):
            assert_verified(judge.judge(source))
            runners.append(set(psutil.Process().children()) - before)
    assert runners[0] == runners[1] != runners[3]


@pytest.mark.parametrize(
    ("in_first_round", "deadlocks", "status", "tries"),
    [(True, 1, Status.VERIFIED, 2), (True, 9, Status.DEADLOCK, 2), (False, 1, Status.DEADLOCK, 1)],
)
def test_only_a_first_rounds_deadlock_on_a_shared_gpu_is_tried_again(
    in_first_round, deadlocks, status, tries
):
    calls = []

    class Stalling:
        def __init__(self, *_, **__): ...

        def close(self): ...

        def call(self, method, *_, **__):
            calls.append(method)
            if method == "examine" and calls.count(method) <= deadlocks:
                raise RunnerLost(Status.DEADLOCK, "it waits", in_first_round)
            verdict = Verdict(Status.VERIFIED, Stage.CHECK, False)
            calibration = Calibration("", 1, verdict, None, 0)
            return {"examine": verdict, "calibrate": calibration}.get(method)

    with Judge(
        gemm_allgather(SIM), Topology("shared"), JudgeSettings(), 0, None, Stalling
    ) as judge:
        judge.calibrate(build := Build("", b""), None)
        verdict = judge.check(build, 0)
    assert (verdict.status, calls.count("examine")) == (status, tries)
    assert ("first try deadlocked" in verdict.message) == verdict.verified


def test_a_candidate_sees_no_secret(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "dummy")
    monkeypatch.setenv("SOME_SETTING", "1")
    with LocalJudge(gemm_allgather(SIM), SIM, SETTINGS) as judge:
        source = right_then('if (getenv("SOME_API_KEY") || !getenv("SOME_SETTING")) exit(3);')
        assert judge.judge(source).verified


def test_a_workload_that_checks_nothing_is_refused():
    nothing = "def reference(xp, inputs, dims):\n    return [{} for _ in inputs]\n"
    workload = replace(gemm_allgather(SIM), reference=nothing)
    with LocalJudge(workload, SIM, SETTINGS) as judge, pytest.raises(UserError, match="zeros"):
        judge.judge(RIGHT)


def test_the_screen_stops_a_race_and_passes_on_what_it_cannot_run():
    gpu = Topology("shared")
    screen = SimPrecheck(gemm_allgather(gpu), gpu, SETTINGS)
    try:
        verdict = screen.reject(FAULTS["takes flush for arrival"].source, seed=0)
        assert (verdict.status, verdict.stage) == (Status.WRONG_RESULT, Stage.SIMULATE)
        assert verdict.simulated
        assert screen.reject(RIGHT, seed=0) is None
        with_ptx = RIGHT.replace("++*rounds;", '++*rounds; asm volatile("membar.gl;");')
        assert screen.reject(with_ptx, seed=0) is None
    finally:
        screen.close()


UNRULY = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    time.sleep(600)
"""


def unruly(workload):
    """Its runner ignores SIGTERM, and forks a child that holds all its files open."""
    return replace(workload, reference=UNRULY + workload.reference)


def assert_gone(processes):
    assert len(processes) == 2
    deadline = time.monotonic() + 5
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)


def test_a_runner_that_forks_leaves_nothing_when_it_crashes():
    before = set(psutil.Process().children(recursive=True))
    with LocalJudge(unruly(gemm_allgather(SIM)), SIM, SETTINGS) as judge:
        assert judge.judge(RIGHT).verified
        family = set(psutil.Process().children(recursive=True)) - before
        assert "exit status 3" in judge.judge(right_then("exit(3);")).message
        assert_gone(family)


HOLDS_A_JUDGE = """
from tests.judge.test_judge import *
judge = LocalJudge(unruly(gemm_allgather(SIM)), SIM, SETTINGS)
print(judge.judge(RIGHT).status, flush=True)
input()
"""


def test_the_runner_ends_when_its_holder_is_killed(pytestconfig):
    with subprocess.Popen(
        [sys.executable, "-c", HOLDS_A_JUDGE],
        env={**os.environ, "PYTHONPATH": str(pytestconfig.rootpath)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as holder:
        assert holder.stdout.readline() == "verified\n"
        (runner,) = psutil.Process(holder.pid).children()
        family = [runner, *runner.children()]
        runner.suspend()  # so none of its own threads can be what ends it
        holder.kill()
    assert_gone(family)

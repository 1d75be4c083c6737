"""One judge serves a run's other shapes."""

from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cuco_ray.build import Compiler, Target
from cuco_ray.judge import Judge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Status
from cuco_ray.topology import Topology
from cuco_ray.worker.evaluator import Depth, LocalEvaluators
from cuco_ray.workload import load_workload
from tests.fakes.context import FakeContext, FakeJudge
from tests.fakes.landscape import rejected
from tests.lowering.lowered import ROOT

EXAMPLE = ROOT / "examples/scale_and_gather"
SETTINGS = JudgeSettings(soak_rounds=4, long_soak_rounds=0, graph_replay=False)


def test_a_moved_judge_checks_and_times_at_the_new_shape_and_so_does_its_next_runner():
    workload = load_workload(EXAMPLE, topology := Topology("sim", 2, 1, 0.1), {"n": 4096})
    compiler = Compiler(Target.simulator(), workload.own_code)
    host = compiler.compile(workload.host)
    wrong = compiler.compile(workload.host.replace("ncclAllG", "if (n != 2048) ncclAllG"))
    with Judge(workload, topology, SETTINGS, 0) as judge:
        whole_ms = judge.calibrate(host, None).baseline.ms
        assert judge.evaluate(wrong, 1).verified
        half_ms = judge.move_to(half := {**workload.dims, "n": 2048}).ms
        assert whole_ms - half_ms == pytest.approx(2048 * 4 / topology.link_bytes_per_ms, rel=0.15)
        assert judge.evaluate(wrong, 1).status is Status.WRONG_RESULT
        assert judge.skim(wrong, 1).status is Status.WRONG_RESULT
        assert judge.skim(host, 1).ms == pytest.approx(half_ms, rel=0.01)
        judge.close()
        verdict = judge.evaluate(replace(host, baseline=True), 1)
    assert half in verdict.shapes
    assert verdict.ms == pytest.approx(half_ms, rel=0.01)


@pytest.fixture
def watched():
    """Evaluators of a GPU, and what they have asked of their judges and of the simulator."""
    calls = []

    class Moving(FakeJudge):
        def move_to(self, dims):
            calls.append(("move", dims["n"]))

    class Context(FakeContext):
        def open_judge(self):
            calls.append(("open", self.workload.dims["n"]))
            return Moving()

        def open_precheck(self):
            def reject(source, seed):
                calls.append(("simulate", source))
                return rejected() if "races" in source else None

            return SimpleNamespace(reject=reject, warm_up=list, close=list)

    workload = load_workload(EXAMPLE, topology := Topology("shared"), {"n": 50_000})
    with closing(LocalEvaluators(Context(workload, topology, SETTINGS, 0))) as evaluators:
        yield (lambda n: evaluators.at({**workload.dims, "n": n})), calls


def test_only_a_shape_that_does_not_fit_takes_a_new_runner(watched):
    at, calls = watched
    for n in (9000, 10, 60_000):
        with at(n):
            pass
    assert calls == [("open", 50_000), ("move", 9000), ("move", 10), ("open", 60_000)]


def test_a_confirmation_takes_the_simulators_word_too_once_for_each_source(watched):
    at, calls = watched
    for n in (9000, 8000):
        with at(n) as (_, evaluate):
            assert evaluate("// fast, races", Depth.CHECK).verified
            assert not evaluate("// fast, races", Depth.CONFIRM).verified
            assert evaluate("// fast", Depth.CONFIRM).confirmed
    assert [what for call, what in calls if call == "simulate"] == ["// fast, races", "// fast"]

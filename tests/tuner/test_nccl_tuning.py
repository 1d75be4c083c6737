"""judge.tune_nccl changes a run only if a setting wins its trial."""

from dataclasses import replace

import pytest
import yaml

from cuco_ray.config import load_config
from cuco_ray.errors import UserError
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.topology import Topology
from cuco_ray.tuner.nccl_tuning import tuned_environment
from cuco_ray.tuner.resolve import resolve_config
from cuco_ray.tuner.run import resume
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import load_workload
from tests.fakes.context import FakeContext, FakeJudge
from tests.fakes.inline import inline
from tests.sim.steps import SHIFT

COPY_ENGINES = {"NCCL_CTA_POLICY": "2"}
SHORT = "search.generations=1", "search.population=2"


@pytest.mark.parametrize(
    ("first", "with_copy_engines", "last", "chosen"),
    [
        (2.0, 1.5, 2.0, COPY_ENGINES),
        (2.0, 1.96, 2.0, {}),
        (2.0, 1.5, 1.5, {}),  # the machine has become faster
        (2.0, None, 2.0, {}),
        (None, 1.5, 2.0, {}),
    ],
)
def test_a_setting_must_clearly_beat_both_usual_runs(first, with_copy_engines, last, chosen):
    def time_host(environments):
        trials = (with_copy_engines if env == COPY_ENGINES else 3.0 for env in environments[1:-1])
        return [first, *trials, last]

    assert tuned_environment(Topology("cluster"), time_host)[0] == chosen


def test_what_the_user_has_set_is_not_tried(monkeypatch):
    tried = []
    monkeypatch.setenv("NCCL_SYM_GIN_KERNELS_ENABLE", "1")
    topology = Topology("cluster", env={"NCCL_MAX_CTAS": "4"})
    tuned_environment(topology, lambda each: tried.extend(each) or [1.0] * len(each))
    assert tried == [{}, COPY_ENGINES, {}]


def test_the_winner_is_recorded_and_every_later_judge_has_it(search):
    opened = []

    class Tunable(FakeContext):
        needs_preflight = False

        def open_judge(self):
            opened.append(env := dict(self.topology.env))

            class Judge(FakeJudge):
                def calibrate(self, baseline, compute, mode=None):
                    if "NCCL_MAX_CTAS" in env:
                        raise UserError("host.cu does not run")
                    found = super().calibrate(baseline, compute)
                    slow = replace(found, baseline=replace(found.baseline, ms=9.0))
                    return found if env == COPY_ENGINES else slow

            return Judge()

    summary, _ = search(*SHORT, "judge.tune_nccl=true", context=Tunable)
    config = yaml.safe_load((summary.folder / "config.yaml").read_text())
    assert config["topology"]["env"] == opened[-1] == COPY_ENGINES
    assert summary.as_json()["topology"]["nccl_settings"] == COPY_ENGINES
    opened.clear()
    resume(summary.folder, ["search.generations=2"], backend=inline(Tunable))
    assert opened
    assert all(env == COPY_ENGINES for env in opened)
    opened.clear()
    search(*SHORT, context=Tunable)
    assert not any(opened)


@pytest.mark.parametrize(
    ("topology", "tunes"),
    [
        (Topology("cluster"), True),
        (Topology("cluster", time_sliced=True), False),
        (Topology("shared"), False),
        (Topology("sim"), False),
    ],
)
def test_it_is_the_default_with_a_gpu_per_rank(topology, tunes):
    context = EvalContext(load_workload(SHIFT, topology), topology, JudgeSettings(), 0)
    config, _, _ = resolve_config(load_config(overrides=["proposer=template"]), context)
    assert config.judge.tune_nccl is tunes


@pytest.mark.slow
def test_each_trial_has_a_runner_with_its_own_environment():
    topology = Topology("sim")
    context = EvalContext(load_workload(SHIFT, topology), topology, JudgeSettings(), 0)
    broken, usual = context.time_host([{"NCCL_WIN_ENABLE": "0"}, {}])
    assert broken is None
    assert usual > 0

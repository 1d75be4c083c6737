"""A run times all its candidates in one launch mode, and says which."""

from itertools import chain, repeat

from cuco_ray.records import LaunchMode
from cuco_ray.results.reader import load_run
from cuco_ray.tuner.run import resume
from tests.fakes.context import FakeContext, FakeJudge
from tests.fakes.inline import inline


def test_other_groups_and_a_resume_keep_the_first_choice(search):
    choices, judged = chain([LaunchMode.REPLAYED], repeat(LaunchMode.PLAIN)), set()

    class Undecided(FakeJudge):
        def calibrate(self, baseline, compute, mode=None):
            self.mode = mode or next(choices)
            return super().calibrate(baseline, compute, self.mode)

        def evaluate(self, *arguments):
            judged.add((id(self), self.mode))
            return super().evaluate(*arguments)

    class Context(FakeContext):
        def open_judge(self):
            return Undecided()

    summary, _ = search("search.generations=2", "workers.evaluators=3", context=Context)
    assert len(judged) > 1
    first = summary.calibration.baseline.launch_mode
    choices = repeat(LaunchMode.MIXED)
    resume(summary.folder, ["search.generations=3"], backend=inline(Context))
    assert {mode for _, mode in judged} == {first}
    assert load_run(summary.folder).summary["launch_mode"] == first

"""A step that makes dozens of different NCCL calls back to back, each for the first time."""

from dataclasses import replace

import pytest

from cuco_ray.build import Compiler
from cuco_ray.judge import target_for
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.judge.watchdog import Runner
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.fastpath.lowered import EVERY_CALL
from tests.sim.steps import assert_verified


@pytest.mark.gpu
@pytest.mark.parametrize("layout", [(2, 1), (1, 3), (2, 2)], ids=str)
def test_they_do_not_stall_a_shared_gpu(layout):
    """On a bare runner, because a Judge would try again."""
    topology = Topology("shared", *layout)
    workload = load_workload(EVERY_CALL, topology)
    source = workload.host.replace("kOnCopies = false", "kOnCopies = true")
    compiler = Compiler(target_for(topology))
    compiler.prebuild([source])
    host = replace(compiler.compile(source), baseline=True)
    runner = Runner({}, workload, topology, JudgeSettings(wait_deadline_s=1), 0)
    try:
        runner.call("calibrate", host, timeout_s=25)
        assert_verified(runner.call("examine", host, 1, False, None, timeout_s=25))
    finally:
        runner.close()

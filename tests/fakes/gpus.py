"""The fake context for Ray nodes that claim GPUs. Each node's environment says what it is like.

FAKE_ARCH and FAKE_NCCL are its GPUs and its NCCL, and the file FAKE_BROKEN breaks it by existing.
"""

import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path

import ray
from ray import cloudpickle

from cuco_ray.build import Target
from cuco_ray.errors import NodeError, UserError
from cuco_ray.judge import Fabric
from cuco_ray.records import Build
from tests.fakes.context import FakeCompiler, FakeContext, FakeJudge

cloudpickle.register_pickle_by_value(sys.modules[__name__])


class NodeJudge(FakeJudge):
    """Its verdicts tell who sat where. A slow node takes longer for host.cu and candidate alike."""

    def __init__(self, slot):
        self._slot = slot
        self._gather = slot.gather if slot else lambda value: [value]

    def _muster(self):
        node = ray.get_runtime_context().get_node_id()
        mine = {"node": node, "gpus": os.environ["CUDA_VISIBLE_DEVICES"]}
        mine["broken"] = Path(os.environ.get("FAKE_BROKEN", "/dev/null/never")).exists()
        if self._slot:
            mine |= {"slot": self._slot.node, "given": self._slot.gpus}
        return self._gather(mine)

    def _require_healthy(self):
        if any(each["broken"] for each in self._muster()):
            raise NodeError("host.cu, which ran on these nodes before, now fails")

    def calibrate(self, baseline, compute, mode=None):
        self._require_healthy()
        return super().calibrate(baseline, compute, mode)

    def evaluate(self, build, seed, confirm_above=None):
        assert build.key == os.environ["FAKE_ARCH"]
        for line in build.library.decode().splitlines():
            if line.startswith("// waits for "):
                gate = Path(line.removeprefix("// waits for "))
                gate.with_suffix(".held").write_text(json.dumps(self._muster()))
                while not all(self._gather(gate.exists())):
                    time.sleep(0.1)
        self._require_healthy()
        verdict = super().evaluate(build, seed, confirm_above)
        return replace(verdict, message=json.dumps(self._muster()))


class CrossCompiler(FakeCompiler):
    def __init__(self, arch):
        self._arch = arch

    def compile(self, source):
        return Build(self._arch, super().compile(source).library)


class GpuContext(FakeContext):
    def target(self):
        if "FAKE_ARCH" not in os.environ:
            raise UserError("there is no GPU here")
        return Target(os.environ["FAKE_ARCH"])

    def versions(self):
        return f"nvcc 13.0, NCCL {os.environ.get('FAKE_NCCL', '2.32.7')}"

    def compiler(self, target):
        return CrossCompiler(target.arch)

    def preflight(self, warm=None):
        return Fabric(self.topology, (), (), "proxy", self.topology.ranks_per_node, 900.0, 390.0)

    def open_precheck(self):
        return None

    def open_judge(self):
        return NodeJudge(self.slot)

"""Builds an export's own sources for the simulator, and runs them there."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from cuco_ray.build.gxx import Gxx
from cuco_ray.export import judging
from cuco_ray.judge import Judge
from cuco_ray.judge.runner import sim
from cuco_ray.judge.runner.abi import RankGroup, RanksAborted
from cuco_ray.judge.runner.other_shapes import MultiShapeRunner
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Build
from cuco_ray.util.files import write_folder
from cuco_ray.workload.model import GroupLayout, Limits
from tests.export.building import succeed

_HERE = Path(__file__).parent
_POOLS, _POOL_BYTES = 8, 5 << 20
# The user is the judge's adapter, unless caller.cu's $LOG is set.
_USERS = """\
#define cuco_setup adapter_setup
#include "adapter.cc"
#undef cuco_setup
extern "C" void cuco_setup(cuco::Rank& r) {
  stand_in::rank = &r;
  std::getenv("LOG") ? call_export(r) : adapter_setup(r);
}
"""


def build_for_simulator(files, folder, adapter, caller=_HERE / "caller.cu"):
    """The sources and steps that its CMakeLists.txt names."""
    write_folder(folder, {Path(p).name: f for p, f in files.items() if "/cuco/" not in p})
    (folder / "adapter.cc").write_text(re.sub(r'#include ".*/(.*)"', r'#include "\1"', adapter))
    gxx, cmake, objects = Gxx(), files["CMakeLists.txt"], []

    def compiled(name, text):
        (source := folder / f"{name}.cu").write_text(text)
        gxx.compile(source, source.with_suffix(".o"))
        return source.with_suffix(".o")

    for number, file in re.findall(r"^add_program\((\d+) (.*)\)", cmake, re.MULTILINE):
        module = compiled(f"m{number}", f'#define CUCO_SOURCE "{file}"\n#include "module.cu"\n')
        for copy in (number, f"{number}_trial"):
            objects.append(f"{folder}/p{copy}.o")
            given = "LINKER=ld", "OBJCOPY=objcopy", f"FROM={module}", f"TO={objects[-1]}"
            options = (f"-D{option}" for option in (*given, f"SUFFIX={copy}"))
            succeed("cmake", *options, "-P", "isolate.cmake", cwd=folder)
    runtime = re.findall(r"runtime/(\S+?)\b[ )]", re.search(r"SHARED\n.*", cmake)[0])
    units = _HERE / "stand_ins.h", *runtime, caller
    whole = compiled("whole", "".join(f'#include "{unit}"\n' for unit in units) + _USERS)
    succeed("ld", "-r", whole, *objects, "-o", "all.o", cwd=folder)
    gxx.link(folder / "all.o", folder / "all.so")
    return (folder / "all.so").read_bytes()


class Ranks:
    """It lives in a ForkServer."""

    def run(self, library, topology, environment):
        os.environ.update(environment)
        group = RankGroup(sim.unscaled_platform(topology), topology, Limits(workspace_mb=1), 1)
        group.add_process_groups([GroupLayout("all", "world")], {"world": topology.world})
        add_pools(group)
        group.load(library, {})

    def judge(self, library, workload, topology, folder, with_check_stage, environment):
        """The export's verdict, from the real judge with its runner in this process."""
        os.environ.update(environment)
        judging.Judge = partial(Judge, runner_type=RunnerWithPools)
        judging.build_adapter = lambda *_: Build("adapter", library)
        with judging.ExportJudge(workload, topology, JudgeSettings(), [folder]) as judge:
            with ThreadPoolExecutor(1) as pool:
                judge.build(pool)
            return judge.judge(folder, with_check_stage)


class RunnerWithPools:
    def __init__(self, env, workload, topology, settings, seed, slot):
        os.environ.update(env)
        platform = sim.platform(workload, topology)
        self._stages = MultiShapeRunner(
            workload, topology, settings, platform, seed, lambda _: None
        )
        add_pools(self._stages._harness.group)

    def call(self, method, *arguments, timeout_s):
        try:
            return getattr(self._stages, method)(*arguments)
        except RanksAborted as lost:
            raise AssertionError(f"{lost.status}: {lost}") from None

    def close(self):
        pass


def add_pools(group):
    for index in range(_POOLS):
        group.add_buffer(f"pool{index}", _POOL_BYTES, symmetric=True)

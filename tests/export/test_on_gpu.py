"""Built exports: as two processes that share a GPU, and under the judge, over the emulated link."""

import json
import os
import sys

import pytest

from cuco_ray.export.bundle import bundle
from cuco_ray.export.manifest import ExportManifest
from cuco_ray.judge import target_for
from cuco_ray.util.files import write_folder
from tests.export.building import build, succeed, summary_on
from tests.export.three_programs import export_of_three
from tests.schedules.generated import scheduled, schedules_of

pytestmark = pytest.mark.gpu

ONE_MACHINE = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_RAS_ENABLE": "0"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    write_folder(folder := tmp_path_factory.mktemp("export") / "three", export_of_three())
    build(folder)
    return folder


@pytest.mark.parametrize("fault", ["", "wrong"])
def test_a_planted_fault_is_named_and_the_outputs_stay_right(built, fault):
    environment = os.environ | ONE_MACHINE | {"FAULT": fault}
    shown = succeed("build/example", cwd=built, env=environment, timeout=25)
    assert shown.count("right at 2 shapes, also from a graph") == 2
    assert ("#1 winner is not used: at n=1000, its outputs differ" in shown) == bool(fault)
    assert shown.count("is not used") == bool(fault)


def test_an_export_that_uses_gin_is_right_and_gains_over_the_link(tmp_path):
    context = scheduled("gemm_rs", "2x1", "shared")
    record = ExportManifest.of(context.workload, target_for(context.topology))
    sources = {1: schedules_of(context)["producer_chunks"]}
    write_folder(tmp_path / "gin", bundle(record, sources, summary_on(context.topology))[0])
    command = "check", "gemm_rs", "gin", "--json", "topology.kind=shared", "dims.tokens=64"
    shown = succeed(sys.executable, "-m", "cuco_ray", *command, cwd=tmp_path, timeout=150)
    found = json.loads(shown.splitlines()[-1])
    small, timed = found["sizes"]
    assert (found["status"], small["program"], timed["program"]) == (
        "verified",
        "host.cu",
        "#1 winner",
    )
    assert timed["speedup_low"] > 1.02
    assert "at tokens=8192 hidden=4096 ffn=14336, #1 winner is right" in found["report"][0]

"""Real nvcc builds, which need no GPU. tests/workloads builds the strategies."""

import io
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from cuco_ray.build import Compiler, Target, cuda_target_if_installed
from cuco_ray.records import Rejection, Status

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(cuda_target_if_installed() is None, reason="needs nvcc"),
]

TARGET = Target("90a", proxy_gin_only=True)
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def exports(library):
    symbols = ELFFile(io.BytesIO(library)).get_section_by_name(".dynsym").iter_symbols()
    return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def test_the_runner_builds_with_both_plugins():
    assert exports(Compiler(TARGET).runtime().read_bytes()) >= {
        "cuco_open",
        "cuco_run",
        "ncclNetPlugin_v12",
        "ncclRmaPlugin_v14",
    }


@pytest.mark.parametrize("name", ["link.cu", "small_messages.cu", "tile_gemm.cu"])
def test_a_benchmark_builds(name):
    build = Compiler(TARGET).compile((BENCHMARKS / name).read_text())
    assert "cuco_step" in exports(build.library)
    assert build.notes == ()


def test_a_notice_that_wgmma_is_serialised_stays_with_the_build():
    source = (BENCHMARKS / "tile_gemm.cu").read_text()
    calling = source.replace("[](auto, cuco::Tile) {}", "[](auto, cuco::Tile t) { assert(t.row); }")
    for _ in ("compiled", "from the cache"):
        (note,) = Compiler(TARGET).compile("#include <cassert>\n" + calling).notes
        assert note.startswith("ptxas: wgmma.mma_async instructions are serialized")


def test_an_error_keeps_the_candidates_line():
    with pytest.raises(Rejection, match=r"candidate\.cu\(2\): error.*undeclared_name") as caught:
        Compiler(TARGET).compile('\nextern "C" void cuco_step() { undeclared_name(); }')
    assert caught.value.status is Status.COMPILE_ERROR


def test_the_architecture_is_part_of_the_key():
    source = 'extern "C" void cuco_step() {}'
    keys = [Compiler(Target(arch)).compile(source).key for arch in ("80", "90a", "80")]
    assert keys[0] == keys[2] != keys[1]

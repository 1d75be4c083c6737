"""An export of three programs, whose winner has the fault that $FAULT names."""

from dataclasses import replace

from cuco_ray.export.bundle import bundle
from cuco_ray.export.manifest import ExportManifest
from cuco_ray.topology import Topology
from cuco_ray.workload import Buffer, GroupLayout, Role, load_workload
from cuco_ray.workload.model import Limits
from tests.export.building import summary_on
from tests.lowering.lowered import ROOT, lowered

NODE, TWO_NODES = Topology("sim", 1, 2), Topology("sim", 2, 1)
HOST, LSA, CHUNKED = "host.cu", "#1 winner", "#2 overlapped.cu pauses=2"

PAUSE = "__global__ void pause_for(int us) { while (us--) __nanosleep(1000); }\n"
PAUSING = "  pause_for<<<1, 1, 0, r.stream>>>({});"
FAULTS = """
  const std::string fault = std::getenv("FAULT");
  if (fault == "wrong" && r.rank == 1 && n >= 1000) cudaMemsetAsync(y + 7, 0x7f, 4, r.stream);
  if (fault == "announces") setenv("ANNOUNCED", "the winner runs", 1);
  if (fault == "slow" && r.rank == 1 && n < 500) pause_for<<<1, 1, 0, r.stream>>>(900);
  if (fault == "throws" && r.rank == 1 && n > 2000) throw std::length_error("no room");
"""
WAITS = """
  const bool is_aside = std::string("host launches slowly") == std::getenv("FAULT");
  const cudaStream_t waited = is_aside ? r.side_stream(0) : r.stream;
  pause_for<<<1, 1, 0, waited>>>(400);
  cudaStreamSynchronize(waited);
"""
AT_ONE = """
  const bool is_faulty = std::string("at one") == std::getenv("FAULT");
  if (is_faulty && n == 1) cudaMemsetAsync(y, 0x7f, 4, r.stream);
"""
KEPT = """\
static float* kept_if(const char* fault, float* now) {
  static float* const first = now;
  return std::string(fault) == std::getenv("FAULT") ? first : now;
}
"""
SETUP = 'extern "C" void cuco_setup(cuco::Rank&) {}\n'


def keeping(source, fault):
    """With that fault, it reads x where it was in its first step."""
    found = 'r.buffer<float>("x")'
    return source.replace(found, f'kept_if("{fault}", {found})')


def ending_with(source, statements, before=""):
    body = source[: source.rindex("}")].replace('extern "C"', f'{PAUSE}{before}extern "C"')
    return f"#include <stdexcept>\n#include <string>\n{body}{statements}\n}}\n"


def plain_workload():
    return load_workload(ROOT / "examples/scale_and_gather", NODE, {"n": 1000})


def workload_of_three():
    plain = plain_workload()
    in_group = keeping(plain.host.replace("r.comm", 'r.group("all").comm'), "host keeps")
    return replace(
        plain,
        groups=(GroupLayout("all", "world"),),
        host=ending_with(in_group, WAITS, KEPT),
        buffers=(*plain.buffers, Buffer("spare", Role.SCRATCH, "float32", ("n",))),
        limits=Limits(sms=4, workspace_mb=1),
    )


def export_of_three():
    """host.cu is slow and cannot be captured, the winner is fast, and overlapped.cu is between.

    overlapped.cu has a cuco_setup, so it is never given the caller's memory.
    """
    plain = plain_workload()
    knobs = "struct Knobs {\n  static inline int pauses = 9;  // one of: 2 9\n};\n"
    sources = {
        1: ending_with(keeping(lowered(plain, NODE), "keeps"), FAULTS, KEPT),
        2: ending_with(plain.host, PAUSING.format("100 * Knobs::pauses") + AT_ONE, knobs) + SETUP,
    }
    summary = summary_on(NODE)
    summary["topology"] |= {"kind": "cluster", "sms_per_rank": 4}
    winner = {"id": 1, "name": "winner", "knobs": {}, "gains": True, "speedup": 2}
    other = winner | {"id": 2, "name": "overlapped.cu", "knobs": {"pauses": 2}}
    summary["extra_shapes"] = [
        {"dims": {**plain.dims, "n": n}, "error": "", "chosen": chosen, "trials": trials}
        for n, chosen, trials in ((10, None, []), (100, other, []), (3000, other, [winner]))
    ]
    return bundle(ExportManifest(workload_of_three(), "90a", ""), sources, summary)[0]

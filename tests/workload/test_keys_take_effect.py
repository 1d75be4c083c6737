"""Each role and optional key of workload.yaml changes what the judge does, on the simulator."""

from contextlib import contextmanager

import pytest

from cuco_ray.build import Compiler, Target
from cuco_ray.errors import UserError
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.workload import load_workload
from tests.workload.test_loader import PAIR, write

MANIFEST = """\
dims: {n: 64, half: cdiv(n, world)}
check_dims: [{n: 5}]
sim_dims: {n: 32}
graph: true
limits: {sms: 4, workspace_mb: 3}
reference_at: check_dims
build: {include_dirs: [../library], sources: [gain.cu], flags: [-DGAIN=3]}
buffers:
  x: {role: input, dtype: float32, shape: [n], symmetric: false}
  w: {role: weight, dtype: float32, shape: [n]}
  t: {role: scratch, dtype: float32, shape: [n]}
  total: {role: inout, dtype: float32, shape: [n]}
  loose: {role: output, dtype: float32, shape: [n], tolerance: 1e-2}
  exact: {role: output, dtype: float32, shape: [half], exact: true}
  same: {role: output, dtype: float32, shape: [n], replicated: true}
  root: {role: output, dtype: float32, shape: [n]}
"""
REFERENCE = """\
def reference(xp, inputs, dims):
    assert dims["n"] == 5, "too big for the reference"
    same, half = sum(3 * r["x"] * r["w"] for r in inputs), dims["half"]
    found = [
        {"total": r["total"] + r["x"], "loose": r["x"], "exact": r["x"][:half], "same": same}
        for r in inputs
    ]
    found[0]["root"] = inputs[0]["w"]
    return found
"""
HOST = """\
#include <cuco/step.cuh>
#include <mine/gain.h>

__global__ void work(float* x, float* w, float* t, float* total, float* loose, float* exact,
                     float* root, int half, int rank, float gain) {
  const int i = threadIdx.x;
  t[i] = gain * x[i] * w[i];
  total[i] += x[i];
  loose[i] = x[i];
  if (i < half) exact[i] = x[i];
  if (rank == 0) root[i] = w[i];
  // in the kernel
}

__global__ void nudge(float* y) { y[0] *= 1.000001f; }

extern "C" void cuco_step(cuco::Rank& r) {
  auto b = [&](const char* name) { return r.buffer<float>(name); };
  const int n = r.dim("n");
  work<<<1, n, 0, r.stream>>>(b("x"), b("w"), b("t"), b("total"), b("loose"), b("exact"),
                              b("root"), r.dim("half"), r.rank, gain());
  ncclAllReduce(b("t"), b("same"), n, ncclFloat, ncclSum, r.comm, r.stream);
  // on the host
}
"""
FILES = {
    "workload.yaml": MANIFEST,
    "reference.py": REFERENCE,
    "host.cu": HOST,
    "../library/mine/gain.h": "float gain();\n",
    "gain.cu": "#include <mine/gain.h>\nfloat gain() { return GAIN; }\n",
}
WRONG = 'nudge<<<1, 1, 0, r.stream>>>(b("exact"));'


def in_kernel(code):
    return HOST.replace("// in the kernel", code)


def on_host(code):
    return HOST.replace("// on the host", code)


def load(tmp_path_factory, changes=()):
    return load_workload(write(tmp_path_factory.mktemp("keys") / "it", FILES | dict(changes)), PAIR)


@contextmanager
def judge_with(tmp_path_factory, changes=()):
    with LocalJudge(load(tmp_path_factory, changes), PAIR, JudgeSettings()) as local:
        yield local.judge


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with judge_with(tmp_path_factory) as judge:
        yield judge


ALLOWED = {
    "everything at once": HOST,
    "an error within the tolerance, and anything where the reference is silent": in_kernel(
        "loose[i] *= 1.005f; if (rank == 1) root[i] = 7;"
    ),
    "limits and symmetry as declared": on_host(
        'if (r.sm_count != 4 || r.workspace.bytes != 3 << 20 || r.memory("x").window ||'
        f'r.memory("w").window || !r.memory("t").window) {WRONG}'
    ),
}
REFUSED = {
    "changed rank 0's input 'x'": in_kernel("x[i] = 0;"),
    "changed rank 0's weight 'w'": in_kernel("w[i] = 0;"),
    "'total' is wrong": HOST.replace("total[i] +=", "total[i] ="),
    "'same' is wrong": HOST.replace("t[i] = gain", "t[i] += gain"),  # scratch keeps nothing
    "'loose' is wrong": in_kernel("loose[i] *= 1.05f;"),
    "'exact' is wrong": on_host(WRONG),
    "'same' is replicated": on_host('if (r.rank) nudge<<<1, 1, 0, r.stream>>>(b("same"));'),
    "rank 0's output 'root' is wrong": HOST.replace("rank == 0", "rank == 1"),
    "n=32": in_kernel("if (blockDim.x == 32) total[i] = 0;"),  # host.cu stands in at sim_dims
}
WRONG_IN_A_GRAPH = """
__device__ unsigned long last = -1;
__global__ void spoil_if_frozen(float* y, unsigned long round) {
  if (round == last) y[0] = 0;
  last = round;
}
""" + on_host('spoil_if_frozen<<<1, 1, 0, r.stream>>>(b("exact"), r.round);')


@pytest.mark.parametrize("what", ALLOWED)
def test_allowed(judge, what):
    verdict = judge(ALLOWED[what])
    assert verdict.verified, verdict.message


@pytest.mark.parametrize("saying", REFUSED)
def test_refused(judge, saying):
    verdict = judge(REFUSED[saying])
    assert verdict.status == "wrong_result"
    assert saying in verdict.message


def test_graph_replay_is_asked_for_by_its_key(judge, tmp_path_factory):
    assert "graph" in judge(WRONG_IN_A_GRAPH).message
    manifest = MANIFEST.replace("graph: true\n", "").replace("reference_at: check_dims\n", "")
    no_reference = {"workload.yaml": manifest, "reference.py": None}
    with judge_with(tmp_path_factory, no_reference) as lenient:
        assert lenient(WRONG_IN_A_GRAPH).verified
        assert not lenient(REFUSED["'total' is wrong"]).verified


def test_without_reference_at_the_reference_runs_at_every_shape(tmp_path_factory):
    everywhere = {"workload.yaml": MANIFEST.replace("reference_at: check_dims\n", "")}
    with (
        judge_with(tmp_path_factory, everywhere) as judge,
        pytest.raises(UserError, match="too big"),
    ):
        judge(HOST)


def test_make_inputs_chooses_the_values(tmp_path_factory):
    positive = """
def make_inputs(xp, rng, dims):
    return [{"x": 1 + rng.random(dims["n"])} for _ in range(dims["world"])]
"""
    with judge_with(tmp_path_factory, {"reference.py": REFERENCE + positive}) as judge:
        assert judge(in_kernel("loose[i] = fabsf(x[i]);")).verified


def test_what_the_reference_masks_goes_unchecked(judge, tmp_path_factory):
    masked = REFERENCE.replace('r["x"], "exact"', 'xp.ma.masked_less(r["x"], 0), "exact"')
    spoilt = in_kernel("if (blockDim.x == 5 && x[i] < 0) loose[i] = 7;")
    assert not judge(spoilt).verified
    with judge_with(tmp_path_factory, {"reference.py": masked}) as lenient:
        assert lenient(spoilt).verified


def test_an_edit_of_the_users_own_code_is_built_afresh(tmp_path_factory):
    edits = ({}, {}, {"gain.cu": "float gain() { return 4; }"})
    first, again, edited = (
        Compiler(Target.simulator(), load(tmp_path_factory, edit).own_code).compile(HOST).library
        for edit in edits
    )
    assert first == again != edited

"""The virtual clock: it repeats, it is fitted to a GPU, and it reads its profile strictly."""

from dataclasses import replace

import pytest

from cuco_ray.errors import UserError
from cuco_ray.judge import LocalJudge
from cuco_ray.judge.recording import record_step
from cuco_ray.judge.runner.sim import platform, read_profile, scales
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.source import read_directive, with_directive
from cuco_ray.topology import Topology
from cuco_ray.util.paths import CONFIGS
from cuco_ray.workload import load_workload
from tests.sim.steps import assert_verified, kernel

TOPOLOGY = Topology("sim")
GEMM = load_workload("gemm_allgather", TOPOLOGY, {})
H100 = (CONFIGS / "hardware/h100.yaml").read_text()


def fused(**genes):
    source = GEMM.strategies["tile_fused"]
    return with_directive(source, read_directive(source).with_genes(genes))


# Milliseconds on an H200 shared by two ranks, as two nodes at 200 Gb/s or as one.
TWO_NODES, ONE_NODE = (2, 1, "gemm_allgather", 200), (1, 2, "gemm_allgather")
MEASURED = {
    "host": (TWO_NODES, GEMM.host, 2.24),
    "overlapped": (TWO_NODES, GEMM.overlapped.replace("growth = 100", "growth = 150"), 1.82),
    "deferred": (TWO_NODES, GEMM.strategies["deferred"], 2.24),
    "stream_split": (TWO_NODES, GEMM.strategies["stream_split"], 1.74),
    "tile_fused": (TWO_NODES, fused(), 1.50),
    "narrow tiles": (TWO_NODES, fused(tile_n=64), 1.87),
    "host on one node": (ONE_NODE, GEMM.host, 0.91),
    "tile_fused by LSA": (ONE_NODE, fused(backend="lsa", scope="local"), 0.76),
}


@pytest.mark.parametrize("name", MEASURED)
def test_its_times_are_near_the_gpus(judge_on, name):
    layout, source, measured = MEASURED[name]
    verdict = judge_on(*layout).judge(source)
    assert verdict.simulated
    assert verdict.ms == pytest.approx(measured, rel=0.1)


def test_a_seed_gives_the_same_verdicts_in_any_process_and_after_anything():
    right = fused()
    racy = right.replace("exchange.close(r.stream);", "")
    assert racy != right

    def verdicts(sources):
        with LocalJudge(GEMM, TOPOLOGY, JudgeSettings()) as judge:
            return {source: judge.judge(source, seed=5) for source in sources}

    first = verdicts([right, racy])
    assert [verdict.verified for verdict in first.values()] == [True, False]
    assert first == verdicts([racy, right])
    assert len(set(first[right].rounds)) == 1


def test_arithmetic_on_the_cuda_cores_is_not_free(judge_on):
    naive = """#include <cuco/step.cuh>
    using cuco::bf16;
    __global__ void gemm(const bf16* a, const bf16* b, bf16* c, int n, int k) {
      extern __shared__ bf16 row[];
      for (int i = threadIdx.x; i < k; i += 32) row[i] = a[blockIdx.x * k + i];
      __syncthreads();
      for (int col = threadIdx.x; col < n; col += 32) {
        float sum = 0;
        for (int i = 0; i < k; ++i) sum += float(row[i]) * float(b[col * k + i]);
        c[blockIdx.x * n + col] = sum;
      }
    }
    extern "C" void cuco_step(cuco::Rank& r) {
      const int m = r.dim("m"), n = r.dim("n"), k = r.dim("k");
      bf16 *c = r.buffer<bf16>("c"), *mine = c + r.rank * m * n;
      gemm<<<m, 32, 2 * k, r.stream>>>(r.buffer<bf16>("a"), r.buffer<bf16>("b"), mine, n, k);
      ncclAllGather(mine, c, m * n, ncclBfloat16, r.comm, r.stream);
    }"""
    small = {**GEMM.sim_dims, "m": 32, "n": 32, "k": 8}
    workload = replace(GEMM, sim_dims=small, check_dims=GEMM.check_dims[:1])
    with LocalJudge(workload, TOPOLOGY, JudgeSettings()) as judge:
        verdict = judge.judge(naive)
    assert_verified(verdict)
    at_the_cores_rate_ms = 2 * 4096 * 4096 * 8192 / (64 * 0.25e12) * 1e3
    assert verdict.ms > at_the_cores_rate_ms


def test_a_gemm_with_few_tiles_splits_its_depth_among_the_sms():
    def compute_ms(m, k):
        workload = load_workload("gemm_allgather", TOPOLOGY, {"m": m, "n": 256, "k": k})
        return record_step(workload, TOPOLOGY).ops[0][0].ms

    assert compute_ms(256, 16384) < 2.5 * compute_ms(256, 2048)
    assert compute_ms(8192, 16384) > 6 * compute_ms(8192, 2048)


def test_a_sleep_adds_its_own_length(judge):
    awake, asleep = (judge.judge(kernel(f"__nanosleep({ns});")).ms for ns in (0, 300_000))
    assert asleep - awake == pytest.approx(0.3, abs=1e-3)


def test_costs_scale_from_sim_dims_to_dims():
    assert scales(GEMM) == (16 * 16, 16 * 16 * 128)
    assert scales(load_workload("gemm_allgather", TOPOLOGY, {"k": 64})) == (256, 256)
    assert scales(load_workload("gemm_allgather", Topology("sim", 1, 2), {}))[0] == 256


def test_another_profile_gives_other_times(judge_on):
    with LocalJudge(GEMM, replace(TOPOLOGY, profile="a100"), JudgeSettings()) as a100:
        assert a100.judge(GEMM.host).ms > 1.1 * judge_on(*TWO_NODES).judge(GEMM.host).ms


@pytest.mark.parametrize(
    ("base", "derived", "keys"),
    [
        ("h100_whole", "h100_node", {"node_gbytes", "collective_node_gbytes", "collective_blocks"}),
        ("h100", "h200", {"memory_gib", "memory_gbytes"}),
    ],
)
def test_a_derived_profile_differs_only_where_it_says(base, derived, keys):
    theirs, own = read_profile(base), read_profile(derived)
    assert {key for key in theirs if theirs[key] != own[key]} == {"name", *keys}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "is empty"),
        (
            H100.replace("sm_count: 64", "sm_count: 6.5"),
            r"mine.yaml:\d+: sm_count: .* whole number",
        ),
        (H100.replace("node_gbytes: 400", "node_gbytes: 0"), "node_gbytes: must be a number from"),
        (H100.replace("launch_us: 3", "launch_us: nan"), "launch_us: must be a number"),
        (H100.replace("proxy_us", "proxy_ms"), "unknown key 'proxy_ms'.*proxy_us"),
        (H100.replace("name: H100", ""), "'name' is missing"),
    ],
    ids=["empty", "fraction", "zero", "nan", "misspelt", "missing"],
)
def test_a_bad_profile_is_refused_with_its_cause(tmp_path, text, says):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=says):
        read_profile(str(tmp_path / "mine.yaml"))


def test_a_shape_that_the_modelled_gpu_cannot_hold_is_refused():
    huge = load_workload("gemm_allgather", TOPOLOGY, {"m": 2**40})
    with pytest.raises(UserError, match=r"does not fit in memory.* H100 has 80"):
        platform(huge, TOPOLOGY)


def test_an_unknown_profile_suggests_one():
    with pytest.raises(UserError, match=r"'h10' is neither a profile nor a file.*h100"):
        read_profile("h10")


@pytest.mark.parametrize("name", ["~no_such_user/mine.yaml", "x" * 300])
def test_a_profile_that_can_be_no_file_is_refused(name):
    with pytest.raises(UserError, match="is neither a profile nor a file"):
        read_profile(name)

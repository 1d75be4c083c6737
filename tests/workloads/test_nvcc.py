"""A sample of the strategies is real CUDA. Each architecture gets every tile primitive."""

import pytest

from cuco_ray.build import Compiler, Target
from cuco_ray.judge.recording import record_step
from cuco_ray.lowering.schedules import generate, schedules_for
from cuco_ray.records import OLD_TILES
from cuco_ray.source import strategy_space, with_directive
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.schedules.generated import decoding
from tests.workloads.cover import Site

pytestmark = pytest.mark.slow

SAMPLE = [
    ("90a", "kv_transfer", "tile_fused", {"backend": "gin", "sync": "counter"}),
    ("90a", "moe_dispatch_combine", "tile_fused", {"backend": "lsa", "sync": "barrier"}),
    ("80", "moe_dispatch_combine", "per_expert", {"backend": "hybrid", "contexts": 4}),
    ("90a", "ring_attention", "tile_fused", {"backend": "hybrid", "issuer": "warp_span"}),
    ("80", "ring_attention", "tile_fused", {"backend": "gin", "sync": "signal_shadow"}),
    ("80", "kv_transfer", "tile_packed", {"backend": "hybrid", "compression": "fp8"}),
    ("90a", "gemm_allgather", "tile_packed", {"backend": "hybrid"}),
    ("90a", "moe_dispatch_combine", "packed", {"backend": "gin", "compression": "lossless"}),
]
TENSOR_CORE_KERNEL = {
    "gemm_allgather": b"gemm_ship_and_share",
    "kv_transfer": b"gemm_and_s",
    "moe_dispatch_combine": b"multiply_groups",
    "ring_attention": b"attend_and_relay",
}


def ptxas_notes(build):
    return [note for note in build.notes if note.startswith("ptxas")]


@pytest.mark.parametrize(("arch", "workload", "strategy", "genes"), SAMPLE)
def test_it_builds(arch, workload, strategy, genes):
    site = Site(workload, (1, 2) if genes["backend"] == "lsa" else (2, 2), strategy)
    space = strategy_space(strategy, site.text, site.census.space.layout, allows_loss=True)
    source = with_directive(site.text, next(space.around(space.default.genes, keep=genes)))
    build = Compiler(Target(arch, proxy_gin_only=True)).compile(source)
    assert TENSOR_CORE_KERNEL[workload] in build.library
    assert ptxas_notes(build) == []


@pytest.mark.parametrize(
    ("workload", "strategy"),
    [
        ("gemm_allgather", "tile_fused"),
        ("gemm_allgather", "tile_packed"),
        ("moe_dispatch_combine", "tile_fused"),
        ("ring_attention", "tile_fused"),
    ],
)
def test_a_build_for_a_cluster_keeps_wgmma_asynchronous(workload, strategy):
    build = Compiler(Target("90a")).compile(Site(workload, (2, 1), strategy).text)
    assert ptxas_notes(build) == []


@pytest.mark.parametrize(
    ("workload", "by_cublas"), [("moe_dispatch_combine", True), ("ring_attention", False)]
)
def test_on_blackwell_a_baseline_calls_cublas_or_says_that_its_tiles_are_slow(workload, by_cublas):
    build = Compiler(Target("100")).compile(load_workload(workload, Topology("cluster")).host)
    assert (b"cublasGemmEx" in build.library) is by_cublas
    assert any(OLD_TILES in note for note in build.notes) is not by_cublas


def test_a_sum_inside_the_users_kernel_builds():
    workload = decoding(2).workload
    build = Compiler(Target("90a"), workload.own_code).compile(workload.strategies["low_latency"])
    assert b"sum_in_one_shot" in build.library
    assert ptxas_notes(build) == []


def test_a_generated_tile_fused_schedule_keeps_it_asynchronous_too():
    topology = Topology("sim", 2, 1)
    workload = load_workload("gemm_rs", topology)
    graph = record_step(workload, topology)
    source = generate(workload, topology, graph, schedules_for(graph)).strategies["tile_fused"]
    build = Compiler(Target("90a"), workload.own_code).compile(source)
    assert b"fused_gemm" in build.library
    assert ptxas_notes(build) == []

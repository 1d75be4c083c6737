"""A sample of the strategies is real CUDA. Each architecture gets every tile primitive."""

import pytest

from cuco_ray.build import Compiler, Target
from cuco_ray.source import strategy_space, with_directive
from tests.workloads.cover import Site

SAMPLE = [
    ("90a", "kv_transfer", "tile_fused", {"backend": "gin", "sync": "counter"}),
    ("90a", "moe_dispatch_combine", "tile_fused", {"backend": "lsa", "sync": "barrier"}),
    ("80", "moe_dispatch_combine", "per_expert", {"backend": "hybrid", "contexts": 4}),
    ("90a", "ring_attention", "tile_fused", {"backend": "hybrid", "issuer": "warp_span"}),
    ("80", "ring_attention", "tile_fused", {"backend": "gin", "sync": "signal_shadow"}),
    ("80", "kv_transfer", "tile_packed", {"backend": "hybrid", "compression": "fp8"}),
    ("90a", "moe_dispatch_combine", "packed", {"backend": "gin", "compression": "lossless"}),
]
TENSOR_CORE_KERNEL = {
    "kv_transfer": b"project_and_s",
    "moe_dispatch_combine": b"multiply_groups",
    "ring_attention": b"attend_and_relay",
}


@pytest.mark.parametrize(("arch", "workload", "strategy", "genes"), SAMPLE)
def test_it_builds(arch, workload, strategy, genes):
    site = Site(workload, (1, 2) if genes["backend"] == "lsa" else (2, 2), strategy)
    space = strategy_space(strategy, site.text, site.census.space.layout, allows_loss=True)
    source = with_directive(site.text, next(space.around(space.default.genes, keep=genes)))
    library = Compiler(Target(arch, proxy_gin_only=True)).compile(source).library
    assert TENSOR_CORE_KERNEL[workload] in library

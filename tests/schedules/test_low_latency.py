"""A small all-reduce in one shot, inside the kernel that follows it."""

from dataclasses import replace

import pytest

from cuco_ray.build import cuda_target_if_installed
from cuco_ray.build.nvcc import Nvcc
from cuco_ray.workload import Buffer, Role
from tests.schedules.generated import decoding
from tests.sim.steps import assert_verified

pytestmark = pytest.mark.slow


def restricted(host):
    return host.replace("const bf16* update", "const bf16* __restrict__ update")


@pytest.mark.parametrize(
    ("ranks", "kind"), [(3, "sim"), pytest.param(2, "shared", marks=pytest.mark.gpu)]
)
def test_the_next_kernel_does_the_sum(ranks, kind):
    context = decoding(ranks, kind, restricted)
    source = context.workload.strategies["low_latency"]
    assert "__restrict__" not in source
    with context.open_local_judge() as judge:
        assert_verified(verdict := judge.judge(source, confirm=True))
    launches = [span.what for span in verdict.spans if span.rank == 0]
    assert "add_and_normalise" in launches[-1]
    assert not any("sum" in name or "pieces" in name for name in launches), launches


@pytest.mark.skipif(cuda_target_if_installed() is None, reason="needs nvcc")
def test_the_sum_fits_in_the_registers_of_a_block_of_1024_threads(tmp_path):
    (source := tmp_path / "step.cu").write_text(decoding(2).workload.strategies["low_latency"])
    assert "sum.run()" in source.read_text()
    no_spills = ["--maxrregcount=64", "-Xptxas=--warn-on-spills,--warning-as-error"]
    Nvcc(cuda_target_if_installed()).compile(source, tmp_path / "step.o", no_spills)


def test_a_kernel_that_reads_other_rows_follows_a_sum_of_its_own():
    def reversed_rows(host):
        other = "update[size_t(gridDim.x - 1 - blockIdx.x) * hidden + column]"
        return host.replace("update[token + column]", other)

    context = decoding(2, change=reversed_rows)
    inputs_only = f"{context.workload.reference}\ndel reference\n"
    context = replace(context, workload=replace(context.workload, reference=inputs_only))
    with context.open_local_judge() as judge:
        assert_verified(verdict := judge.judge(context.workload.strategies["low_latency"]))
    assert any("sum_in_one_shot" in span.what for span in verdict.spans)


def test_what_other_blocks_write_is_not_prefetched():
    def counting(host):
        host = host.replace(
            "int hidden) {\n", "int hidden, int* count) {\n  atomicAdd(count, 1);\n"
        )
        return host.replace('("y"), hidden);', '("y"), hidden, r.buffer<int>("count"));')

    context = decoding(2, change=counting, more=(Buffer("count", Role.SCRATCH, "int32", ("1",)),))
    with context.open_local_judge() as judge:
        assert_verified(verdict := judge.judge(context.workload.strategies["low_latency"]))
    assert not any("sum_in_one_shot" in span.what for span in verdict.spans)


def test_a_kernel_that_reads_through_the_read_only_cache_is_left_alone():
    context = decoding(
        2, change=lambda host: host.replace("gamma[column]", "__ldg(gamma + column)")
    )
    assert "OneShotSum" not in context.workload.strategies["low_latency"]

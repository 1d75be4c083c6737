"""The schedules that the rules write for whole steps, in the simulator."""

from dataclasses import replace

import pytest

from tests.schedules.generated import scheduled, schedules_of, with_knobs

pytestmark = pytest.mark.slow

CHUNKED = ["pipeline", "producer_chunks", "consumer_chunks"]
SCHEDULES = {
    "gemm_ar_norm": ["tile_fused", *CHUNKED],
    "solver": ["boundary_first", "reorder"],
    "sharded_weights": ["consumer_chunks", "split_k"],
    "ag_gemm": ["tile_fused", "consumer_chunks"],
    "gemm_rs": ["tile_fused", "producer_chunks"],
    "ulysses": ["tile_fused", "producer_chunks"],
    "embedding_exchange": CHUNKED,
    "pipeline_stage": ["tile_fused", *CHUNKED],
    "mixed_streams": [*CHUNKED, "split_k", "reorder"],
}
# The first three steps have every schedule between them.
EVERY_LAYOUT = [(step, layout) for step in list(SCHEDULES)[:3] for layout in ("1x2", "3x1", "2x2")]
ONE_LAYOUT = list(zip(list(SCHEDULES)[3:], ["2x2", "3x1", "2x1", "1x2", "3x1", "2x2"], strict=True))


@pytest.mark.parametrize(("step", "layout"), EVERY_LAYOUT + ONE_LAYOUT)
def test_every_schedule_is_verified(step, layout):
    context = scheduled(step, layout)
    schedules = schedules_of(context)
    assert set(schedules) >= set(SCHEDULES[step]) - ({"reorder"} if layout == "1x2" else set())
    assert context.workload.graph
    few_sms = replace(context.workload.limits, sms=8)  # several waves of tiles, and few fibers
    context = replace(context, workload=replace(context.workload, limits=few_sms))
    with context.open_local_judge() as judge:
        for name, source in schedules.items():
            verdict = judge.check(source, seed=0)
            assert verdict.verified, f"{name}: {verdict.message}"


def checked_on_few_sms(context, source):
    few_sms = replace(context.workload.limits, sms=8)
    context = replace(context, workload=replace(context.workload, limits=few_sms))
    with context.open_local_judge() as judge:
        return judge.check(source, seed=0)


def test_copies_to_many_node_mates_run_side_by_side():
    context = scheduled("gemm_rs", "2x5")
    verdict = checked_on_few_sms(context, schedules_of(context)["tile_fused"])
    assert verdict.verified, verdict.message


def test_node_mates_bundle_an_all_to_all():
    context = scheduled("ulysses", "2x2")
    source = with_knobs(schedules_of(context)["producer_chunks"], chunks=0)
    assert "_chunks = 0;" in source
    verdict = checked_on_few_sms(context, source)
    assert verdict.verified, verdict.message


def test_roots_that_take_turns_send_to_every_rank():
    context = scheduled("reused_buffer", "3x1")
    source = schedules_of(context)["reorder"]
    assert "_chunks = 0;" in source
    verdict = checked_on_few_sms(context, source)
    assert verdict.verified, verdict.message


def test_compression_composes_with_a_fused_gemm_and_a_kernel_beside_it():
    context = scheduled("ulysses", "3x1")
    source = with_knobs(schedules_of(context)["tile_fused"], compression="lossless", spare_sms=8)
    with context.open_local_judge() as judge:
        verdict = judge.check(source, seed=0)
    assert verdict.verified, verdict.message


@pytest.mark.parametrize(
    ("step", "layout", "schedule"),
    [
        ("ulysses", "2x1", "tile_fused"),
        ("ag_gemm", "2x2", "tile_fused"),
        ("gemm_ar_norm", "3x1", "tile_fused"),
        ("batched_chain", "2x1", "pipeline"),
        ("reused_buffer", "2x1", "reorder"),
        ("packed_heads", "2x1", "tile_fused"),
    ],
)
def test_a_schedule_hides_most_of_what_can_be_hidden(step, layout, schedule):
    context = scheduled(step, layout)
    with context.open_local_judge() as judge:
        verdict = judge.judge(schedules_of(context)[schedule])
    floor_ms = context.step_graph().floor_ms
    assert verdict.ms - floor_ms < 0.5 * (verdict.baseline_ms - floor_ms)

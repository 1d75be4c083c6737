"""What record_step makes of a step with one kernel of each kind."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from cuco_ray import ir
from cuco_ray.ir.fitting import variables_of
from cuco_ray.judge.recording import record_step
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.cli.command import cuco_ray

FOLDER = Path(__file__).with_name("zoo")
TOPOLOGY = Topology("shared")  # it is recorded in the simulator all the same
ZOO = load_workload(FOLDER, TOPOLOGY)
ROWS, COLS = ZOO.dims["rows"], ZOO.dims["cols"]
ROW = 4 * COLS


@pytest.fixture(scope="module")
def graph():
    return record_step(ZOO, TOPOLOGY)


def op_of(graph, name):
    return next(op for op in graph.ops[0] if op.site.name == name)


def footprint_of(graph, name):
    return graph.kernels[op_of(graph, name).site]


def numbers(graph, name, axis):
    """Each access at the timed shape, as (offset, stride, bytes, pitch), by pointer and verb."""
    variables = variables_of(op_of(graph, name).launch, 0, ZOO.dims)
    (split,) = (split for split in footprint_of(graph, name).splits if split.axis == axis)
    found = {}
    for a in split.accesses:
        texts = () if a.is_anywhere else (a.offset, a.stride, a.bytes, a.pitch)
        values = tuple(ir.evaluate(text, variables) for text in texts)
        found.setdefault((a.pointer, "writes" if a.writes else "reads"), values)
    return found


def test_ops_come_in_order_with_the_users_lines(graph):
    lines = ZOO.host.splitlines()
    assert len(graph.ops) == 2
    assert [op.kind for op in graph.ops[1][:4]] == ["fill", "event_record", "event_wait", "kernel"]
    for op in graph.ops[1]:
        called = "r.order" if "event" in op.kind else op.site.name
        assert op.site.file == "host.cu"
        assert called in lines[op.site.line - 1]
    assert (graph.ops[0][2].event, op_of(graph, "histogram").stream) == (1, 1)


def test_a_collective_has_its_size_at_the_timed_shape(graph):
    op = op_of(graph, "ncclAllReduce")
    assert (op.reads, op.writes) == tuple((ir.ByteRange(name, 0, ROWS * ROW),) for name in "uy")
    call = op.collective
    assert (call.dtype, call.reduction, call.in_place) == ("float32", "sum", False)
    assert graph.link_ms == pytest.approx(ROWS * ROW / TOPOLOGY.link_bytes_per_ms)
    assert graph.floor_ms == graph.link_ms < graph.host_ms


@pytest.mark.slow
def test_the_ceiling_of_a_ring_allows_for_the_wires_that_it_leaves_idle():
    topology = Topology("sim", 2, 2, link_gbps=25)
    ring = record_step(load_workload("ring_attention", topology), topology)
    block_ms = 2 * 8 * 4096 * 128 * 2 / topology.link_bytes_per_ms  # a rank's keys and values
    assert ring.link_ms == pytest.approx(3 * block_ms)
    assert ring.floor_ms == pytest.approx(block_ms)
    assert f"({block_ms:.3g} ms by the best route)" in ir.ceiling_line(ring)


def test_a_stencil_has_its_halo(graph):
    assert numbers(graph, "blur", "x") == {
        (0, "reads"): (-ROW, ROW, 3 * ROW, 0),
        (1, "writes"): (0, ROW, ROW, 0),
    }


def test_a_transpose_splits_along_either_axis(graph):
    assert numbers(graph, "transpose", "y")[1, "writes"] == (0, 32, 32, 4 * ROWS)
    assert numbers(graph, "transpose", "x")[1, "writes"] == (0, 64 * ROWS, 64 * ROWS, 0)


def test_a_pointer_inside_a_struct_goes_by_its_buffers_name(graph):
    assert numbers(graph, "spread", "z")["v", "writes"] == (0, ROWS * ROW, ROWS * ROW, 0)


def test_only_a_grid_stride_kernel_is_resizable(graph):
    assert [site.name for site, kernel in graph.kernels.items() if kernel.resizable] == ["twice"]
    loop, *_ = footprint_of(graph, "twice").splits[0].accesses
    assert ir.evaluate(loop.pitch, {"grid.x": 1001}) == 1001 * 64 * 16


def test_gathers_atomics_and_unused_pointers_may_touch_anything(graph):
    gather, histogram = numbers(graph, "gather", "x"), numbers(graph, "histogram", "x")
    assert gather[0, "reads"] == histogram[1, "writes"] == histogram[3, "writes"] == ()
    assert gather[2, "writes"] == (0, ROW, ROW, 0)


def test_blocks_that_read_each_others_results_stay_together(graph):
    assert not footprint_of(graph, "total").splits
    assert "cannot be split: a block reads a part of sums that another" in ir.describe(graph)


def test_a_step_outside_the_simulator_is_not_recorded():
    host = ZOO.host.replace("__threadfence();", 'asm volatile("membar.gl;");')
    with pytest.raises(ir.NotRecorded, match=r"host\.cu:\d+.*inline PTX"):
        record_step(replace(ZOO, host=host), TOPOLOGY)


def test_analyze_shows_the_graph(graph, tmp_path):
    shown = cuco_ray("analyze", FOLDER, "topology.kind=sim", cwd=tmp_path).stdout
    assert ir.ceiling_line(graph) in shown
    assert "is independent of 1. cudaMemsetAsync, 4. histogram, 12. gather, 13. total," in shown
    assert "follows 7. blur to 10. twice, which can be cut into chunks" in shown
    found = json.loads(cuco_ray("analyze", FOLDER, "--json", cwd=tmp_path).stdout)
    assert found["graph"]["ceiling"] == pytest.approx(graph.ceiling)
    assert [call["name"] for call in found["collectives"]] == ["ncclAllReduce"]


def test_a_step_that_starts_its_own_transfers_is_said_to(tmp_path):
    sender = record_step(load_workload(FOLDER.with_name("sender"), TOPOLOGY), TOPOLOGY)
    assert [op.starts_transfers for op in sender.ops[1]] == [False, True]
    shown = ir.describe(sender)
    assert "2. pass_on (host.cu:20) already starts its own transfers" in shown
    assert "nothing is sent" not in shown
    assert "Perfect overlap" not in shown
    printed = cuco_ray("analyze", FOLDER.with_name("sender"), "--json", cwd=tmp_path).stdout
    assert json.loads(printed)["graph"]["ceiling"] is None

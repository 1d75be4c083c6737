"""A matmul whose weight is a part of a gathered flat parameter, as under FSDP."""

import pytest

from cuco_ray.export.python_package import op_spec
from cuco_ray.judge.recording import with_derived_defaults
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from cuco_ray.workload.expressions import evaluate

torch = pytest.importorskip("torch")

from cuco_ray.torch import import_step  # noqa: E402
from cuco_ray.torch.ranks import run_ranks  # noqa: E402
from cuco_ray.torch.runtime.op import ExportedOp  # noqa: E402
from cuco_ray.torch.runtime.swap import swap  # noqa: E402

pytestmark = pytest.mark.slow

TOPOLOGY = Topology("sim", 2, 1)


def layer(shard, x):
    ops, group = torch.ops._c10d_functional, torch.distributed.group.WORLD.group_name
    flat = ops.wait_tensor(ops.all_gather_into_tensor(shard, 2, group))
    weight, bias = flat[40:424].view(24, 16), flat[424:448]
    return torch.nn.functional.linear(x, weight, bias).relu(), weight


def make_inputs(rank, world):
    return torch.randn(448 // world), torch.randn(5, 16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (region,) = import_step(layer, make_inputs, tmp_path_factory.mktemp("flat") / "out").workloads
    return region


def test_the_simulator_sends_the_right_bytes_with_each_part_in_its_place(folder):
    sizes = {"tokens": 2048, "features": 1024, "features2": 512, "unread": 1 << 19}
    workload = with_derived_defaults(load_workload(folder, TOPOLOGY, sizes), TOPOLOGY)

    def weight(dims):
        return dims["features"] * dims["features2"]

    for dims in (workload.dims, workload.sim_dims):
        elements = dims["unread"] + weight(dims) + dims["features2"]
        assert evaluate(workload.cost.link_bytes, dims) == 4 * elements / 2
        assert weight(dims) / elements == pytest.approx(0.5, abs=0.2)


def test_the_op_takes_its_place_in_a_graph_and_is_told_the_parts_sizes(folder):
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._python_dispatch import _disable_current_modes

    spec = op_spec(load_workload(folder, TOPOLOGY), "flat_layer")

    def compare(shard, x):
        with _disable_current_modes():
            op = ExportedOp(spec, folder)
            swapped = swap(make_fx(layer, tracing_mode="fake")(shard, x), [op])
            assert op.swapped == 1
            torch.testing.assert_close(swapped(shard, x), layer(shard, x))

    with run_ranks(compare, make_inputs, 2) as ranks:
        assert len(ranks.recordings) == 2

"""The judge's memory: its plan for full nodes, and the paged path held against that plan."""

import weakref
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuco_ray.build import Compiler, Target
from cuco_ray.errors import UserError
from cuco_ray.judge.runner import sim
from cuco_ray.judge.runner.fork_server import ForkServer
from cuco_ray.judge.runner.memory_plan import MOST_ROUNDS, JudgeMemory
from cuco_ray.judge.runner.stages import StageRunner
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Status
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.fakes.cluster import ROOT
from tests.judge.flaws import HERE
from tests.judge.nodes import in_mood

GIB = 1 << 30
H100, HOST = 78 * GIB, 256 * GIB  # what is free
SHIPPED = sorted(file.parent.name for file in ROOT.glob("workloads/*/workload.yaml"))


def on_full_nodes(name, nodes):
    """Also a rank's own bytes: in all, those that it reads, and its results."""
    workload = load_workload(name, topology := Topology("cluster", nodes, 8))
    sizes = {buffer: buffer.bytes_at(workload.dims) for buffer in workload.buffers}
    read, results = (
        [s for b, s in sizes.items() if getattr(b, k)] for k in ("is_read", "is_result")
    )
    own = sum(sizes.values()), sum(read), sum(results)
    return JudgeMemory.of(workload, topology, workload.dims, judged=8, hosted=8), np.array(own)


@pytest.mark.parametrize("name", SHIPPED)
def test_it_fits_on_four_full_nodes_and_grows_no_faster_than_a_ranks_own_buffers(name):
    memories, owns = zip(*(on_full_nodes(name, nodes) for nodes in (1, 2, 4)), strict=True)
    assert all(memory.plan(H100, HOST).rounds >= 4 for memory in memories)
    for memory, own in zip(memories[1:], owns[1:], strict=True):
        assert memory.on_each_gpu.least / memories[0].on_each_gpu.least <= max(1, *own / owns[0])


@pytest.mark.parametrize("name", SHIPPED)
def test_the_hosts_share_grows_no_faster_than_the_arguments_and_results_of_the_reference(name):
    (one, own_on_one), (four, own_on_four) = (on_full_nodes(name, nodes) for nodes in (1, 4))
    growth = max(4 * own_on_four[1:] / own_on_one[1:])
    assert four.on_host.least <= min(growth * one.on_host.least, 104.5 * GIB)


def test_only_what_one_gpu_cannot_hold_is_paged():
    memory, _ = on_full_nodes("gemm_allgather", 2)
    assert memory.plan(H100, HOST).is_paged
    assert not memory.plan(memory.on_one_gpu.least, HOST).is_paged
    for free, says in [
        ((H100, None), r"takes 1\d\d\.\d GiB, and 78.0 GiB are free"),
        ((4 * GIB, HOST), "GiB of each GPU, and 4.0 GiB are free"),
        ((H100, 8 * GIB), "GiB of each host, and 8.0 GiB are free"),
    ]:
        with pytest.raises(UserError, match=says):
            memory.plan(*free)


LARGEST, _ = on_full_nodes("gemm_allgather", 4)


@given(st.integers(0, 1000), st.integers(0, 1000))
def test_a_plan_never_takes_more_than_is_free(gpu_gib, host_gib):
    gpu, host = gpu_gib * GIB, host_gib * GIB
    try:
        plan = LARGEST.plan(gpu, host)
    except UserError:
        assert gpu < LARGEST.on_each_gpu.least or host < LARGEST.on_host.least
        return
    paged = [(LARGEST.on_each_gpu, gpu), (LARGEST.on_host, host)]
    assert 2 <= plan.rounds <= MOST_ROUNDS
    for demand, free in paged if plan.is_paged else [(LARGEST.on_one_gpu, gpu)]:
        assert demand.fixed + plan.rounds * demand.per_round <= free


class CountedPaging:
    """NumPy's arrays in place of the GPUs'. It counts what each rank's would hold."""

    host_bytes = HOST

    def __init__(self):
        self.held, self.most, self.addresses = Counter(), 0, set()

    def begin(self):
        pass

    def empty(self, rank, size):
        array = np.empty(size, np.uint8)
        self.held[rank] += size
        self.most = max(self.most, self.held[rank])
        self.addresses.add(array.ctypes.data)
        weakref.finalize(array, self._free, rank, size, array.ctypes.data)
        return array

    def address(self, array):
        assert array.ctypes.data in self.addresses, "a rank was given memory that may be paged out"
        return array.ctypes.data

    def _free(self, rank, size, address):
        self.held[rank] -= size
        self.addresses.remove(address)


class PagedRunner:
    def __init__(self, workload, topology):
        self._workload, self._topology = workload, topology
        self._platform = sim.platform(workload, topology)

    def judge(self, host, build, is_paged):
        """A batch has two rounds either way. Gives the most that a GPU held, and its plan."""
        workload, world, paging = self._workload, self._topology.world, CountedPaging()
        memory = JudgeMemory.of(workload, self._topology, workload.sim_dims, world, world)
        platform = replace(self._platform, free_bytes=memory.on_one_gpu.least)
        if is_paged:
            platform = replace(platform, free_bytes=memory.on_each_gpu.least)
            platform = replace(platform, paging=paging, address=paging.address)
        settings = JudgeSettings(soak_rounds=8)
        runner = StageRunner(workload, self._topology, settings, platform, 0, lambda _: None)
        runner.calibrate(host)
        verdict = runner.examine(build, 0, timed=True, confirm_above=0.01)
        return verdict, paging.most, memory.on_each_gpu.least


@pytest.mark.slow
@pytest.mark.parametrize(("mood", "status"), [("-", Status.VERIFIED), ("o", Status.WRONG_RESULT)])
def test_the_paged_path_gives_the_same_verdict_within_its_plan(mood, status):
    topology = Topology("sim", nodes=1, ranks_per_node=2)
    workload = load_workload(HERE / "training_step", topology)
    compiler = Compiler(Target.simulator(), workload.own_code)
    host, flawed = map(compiler.compile, (workload.host, (HERE / "flawed.cu").read_text()))
    with ForkServer(PagedRunner, workload, topology, env={}) as server:
        plain, *_ = server.call("judge", host, in_mood(flawed, mood), False)
        paged, held, planned = server.call("judge", host, in_mood(flawed, mood), True)
    assert paged == plain
    assert paged.status is status
    assert 0 < held <= planned

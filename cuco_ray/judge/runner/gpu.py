"""The platform of real GPUs.

`cluster` has a GPU for each rank and NCCL as it is. `shared` has one GPU, a copy of NCCL for each
node, and the emulated link.
"""

import ctypes
import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from cuco_ray.build import Compiler
from cuco_ray.build.cache import cached, digest
from cuco_ray.build.cuda_install import find_cuda
from cuco_ray.errors import UserError
from cuco_ray.judge.multinode.node_slot import NodeSlot
from cuco_ray.judge.multinode.process_group import ProcessGroup
from cuco_ray.judge.preflight.device_query import devices_for, target_for
from cuco_ray.judge.runner.gpu_paging import GpuPaging
from cuco_ray.judge.runner.platform import Platform, resident_bytes
from cuco_ray.topology import Topology
from cuco_ray.workload import Workload

_EVERYWHERE = {
    "CUDA_MODULE_LOADING": "EAGER",  # a lazy load can wait for ever behind a spinning kernel
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",  # streams that share a queue block each other
    "CUPY_NVRTC_USE_PCH": "1",  # a first run compiles the checks' kernels three times as fast
    "CUPY_TF32": "0",  # the reference must be more precise than what it judges
}
_ON_ONE_GPU = {
    "NCCL_CGA_CLUSTER_SIZE": "0",  # a cluster cannot start on the scattered SMs that a GEMM leaves
    "NCCL_GRAPH_REGISTER": "0",  # undoing it after a capture may wait for an idle GPU
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_MAX_CTAS": "8",
    "NCCL_RAS_ENABLE": "0",
    "NCCL_SOCKET_IFNAME": "lo",
}
_ON_THE_LINK = {
    "NCCL_NET": "cuco-link",
    "NCCL_NET_GDR_LEVEL": "SYS",
    # Their many small puts would make a baseline's ReduceScatter 2.6 times slower on this link.
    "NCCL_SYM_GIN_KERNELS_ENABLE": "0",
}
_CALLS_CUBLAS = re.compile(rb"libcublas|__wrap_cublas")
_WAITS_ON_HOST = re.compile(rb"cuda(\w+Synchronize|\w+Query|Memcpy|HostAlloc|MallocHost)\0")
_SONAME = b"libnccl.so.2\0"
_UNIQUE_ID_BYTES = 128


def set_environment(topology: Topology) -> None:
    """Call it before the driver reads any of it."""
    os.environ.update(_EVERYWHERE)
    if topology.kind == "shared" or topology.time_sliced:
        os.environ.update(_ON_ONE_GPU)
    if topology.kind == "shared":
        os.environ.update(_ON_THE_LINK)
    os.environ.update(topology.env)


def platform(workload: Workload, topology: Topology, slot: NodeSlot | None = None) -> Platform:
    set_environment(topology)
    runtime = Compiler(target_for(topology)).runtime()
    cuda, processes = find_cuda(), ProcessGroup(topology, slot)
    for library in (cuda.cudart, cuda.cublas):  # the wheels' folders are on no search path
        ctypes.CDLL(str(library))

    devices = devices_for(topology, slot)
    options = {
        "first_rank": str(processes.ranks.start),
        "devices": ",".join(map(str, devices)),
        "gin": str(int(topology.gin)),
        "rails_only": str(int(topology.rails_only)),
    }
    if topology.kind == "shared":
        os.environ["NCCL_NET_PLUGIN"] = os.environ["NCCL_RMA_PLUGIN"] = str(runtime)
        options |= {f"nccl{n}": str(_nccl_copy(cuda.nccl, n)) for n in range(topology.nodes)}
    else:
        options |= {"nccl0": str(cuda.nccl), "id": _unique_id(cuda.nccl, processes).hex()}

    import cupy

    paging = GpuPaging(cupy, dict(zip(processes.ranks, devices, strict=True)))

    def bytes_taken() -> int:
        pooled = cupy.get_default_memory_pool().total_bytes() + paging.bytes_held()
        free, total = cupy.cuda.runtime.memGetInfo()
        return int(total - free - pooled) + resident_bytes()

    sharers = processes.size if topology.time_sliced else 1
    found = Platform(
        xp=cupy,
        runtime=runtime,
        options=options,
        timed_dims=workload.dims,
        free_bytes=cupy.cuda.runtime.memGetInfo()[0] // sharers,
        address=lambda array: array.data.ptr,
        needs_dry_run=partial(_needs_dry_run, has_own_gpu=topology.has_gpu_per_rank),
        stalls_at_new_shapes=lambda library: not topology.has_gpu_per_rank and may_stall(library),
        waits_on_host=lambda library: bool(_WAITS_ON_HOST.search(library)),
        hosted=processes.ranks,
        paging=paging if topology.has_gpu_per_rank else None,
        nccl=cuda.nccl_version,
        bytes_taken=bytes_taken,
    )
    return replace(found, bind=bound_to_node) if topology.kind == "shared" else found


def _unique_id(library: Path, processes: ProcessGroup) -> bytes:
    """The first node's. The process that makes it is the one that the others dial."""
    nccl, made = ctypes.CDLL(str(library)), ctypes.create_string_buffer(_UNIQUE_ID_BYTES)
    if processes.node == 0 and nccl.ncclGetUniqueId(made):
        raise UserError(
            "NCCL finds no network interface. Name one with topology.env.NCCL_SOCKET_IFNAME=NAME."
        )
    return processes.gather(made.raw)[0]


def _needs_dry_run(library: bytes, has_own_gpu: bool = False) -> bool:
    """At a call's first use, cuBLAS loads a kernel, and NCCL connects, which stalls a shared GPU.

    A step that waits on the host can have no dry run.
    """
    stalls = _CALLS_CUBLAS.search(library) or (b"__wrap_nccl" in library and not has_own_gpu)
    return bool(stalls) and not _WAITS_ON_HOST.search(library)


def may_stall(library: bytes) -> bool:
    """It calls cuBLAS and can have no dry run, so it is safe only where cuco_setup has been."""
    return bool(_CALLS_CUBLAS.search(library) and _WAITS_ON_HOST.search(library))


def bound_to_node(library: bytes, node: int) -> bytes:
    """Renames NCCL in a library's string table, to a name of the same length.

    In NCCL that changes what it is called, and in a candidate what it asks for. The loader then
    joins each rank's candidate to its own node's copy.
    """
    return library.replace(_SONAME, b"libnccl%02d.so\0" % node, 1)


def _nccl_copy(original: Path, node: int) -> Path:
    def write(path: Path) -> None:
        path.write_bytes(bound_to_node(original.read_bytes(), node))

    status = original.stat()
    key = digest(f"{original} {status.st_size} {status.st_mtime_ns}")
    return cached(key, f"libnccl{node:02d}.so", write)

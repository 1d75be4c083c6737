"""The platform of the `sim` topology: fibers on the CPU, and a virtual clock."""

import os
from collections.abc import Mapping

import numpy as np

from cuco_ray.build import Compiler, Target
from cuco_ray.errors import UserError
from cuco_ray.judge.check.schedule import describe_dims
from cuco_ray.judge.runner.memory_plan import JudgeMemory
from cuco_ray.judge.runner.platform import Platform
from cuco_ray.judge.runner.sim_profile import read_profile
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Workload
from cuco_ray.workload.expressions import evaluate

_MOST_BYTES = 3 << 30  # for the judge's arrays, however much the machine has


def platform(workload: Workload, topology: Topology) -> Platform:
    profile = read_profile(topology.profile)
    needed = sum(b.bytes_at(workload.dims) for b in workload.buffers) / 2**30
    if needed > float(profile["memory_gib"]):
        raise UserError(
            f"the shape {describe_dims(workload.dims)} does not fit in memory: a rank's buffers "
            f"take {needed:,.1f} GiB, and the modelled {profile['name']} has "
            f"{profile['memory_gib']:g}. Make it smaller with dims.NAME=SIZE."
        )
    byte_scale, flop_scale = scales(workload)
    flops = evaluate(workload.cost.flops, workload.sim_dims) if workload.cost.flops else 0
    options = {**profile, "byte_scale": byte_scale, "flop_scale": flop_scale, "step_flops": flops}
    options |= _fabric(topology)
    small, full = (
        {b.name: b.bytes_at(dims) for b in workload.buffers}
        for dims in (workload.sim_dims, workload.dims)
    )
    for table in workload.cost.tables:
        if full[table] > byte_scale * small[table]:  # it grows faster than the part that is used
            del small[table]
    options |= {"sim_dims": _listed(workload.sim_dims), "timed_dims": _listed(workload.dims)}
    options |= {"sim_bytes": _listed(small), "timed_bytes": _listed(full)}
    options |= {"access_scales": _listed(dict(workload.cost.access_scales))}
    return _platform(options, workload.sim_dims, byte_scale)


def require_small_checks(workload: Workload, topology: Topology) -> None:
    """Before host.cu is recorded, which takes minutes at a shape that is too large to judge."""
    ranks = topology.ranks_per_node  # the fewest that a runner can have
    JudgeMemory.of(workload, topology, workload.check_dims[0], ranks, ranks).plan(_MOST_BYTES)


def unscaled_platform(topology: Topology) -> Platform:
    """Each shape that it runs stands only for itself."""
    options = {**read_profile(topology.profile), **_fabric(topology)}
    options |= {"byte_scale": 1, "flop_scale": 1, "step_flops": 0}
    options |= dict.fromkeys(("sim_dims", "timed_dims", "sim_bytes", "timed_bytes"), "")
    options |= {"access_scales": ""}
    return _platform(options, {}, 1)


def _platform(options: Mapping[str, object], timed_dims: Dims, byte_scale: float) -> Platform:
    return Platform(
        xp=np,
        runtime=Compiler(Target.simulator()).runtime(),
        options={key: str(value) for key, value in options.items()},
        timed_dims=timed_dims,
        # Not what is free: that would let the machine's load change the batches, and so the rounds.
        free_bytes=min(_MOST_BYTES, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")),
        address=lambda array: array.ctypes.data,
        byte_scale=byte_scale,
        noisy=False,
    )


def _listed(sizes: Dims) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())


def _fabric(topology: Topology) -> dict[str, int]:
    """Four of NCCL's switches work here too. A fifth cuts the rails apart, unknown to NCCL."""
    cross_nic = topology.runner_env.get("NCCL_CROSS_NIC") != "0"
    is_cut = topology.rails_only or topology.env.get("CUCO_SIM_RAILS_ONLY") == "1"
    return {
        "lsa_ranks": max(topology.lsa_team, 1),
        "windows": int(topology.env.get("NCCL_WIN_ENABLE") != "0"),
        "gin": int(topology.gin and topology.env.get("NCCL_GIN_ENABLE") != "0"),
        "rails_only": int(is_cut or not cross_nic),
        "cross_nic": int(cross_nic),
        "multimem": int(topology.env.get("NCCL_NVLS_ENABLE") == "1" and topology.lsa_team > 1),
    }


def scales(workload: Workload) -> tuple[float, float]:
    """How many bytes and how many flops at `dims` one of each at `sim_dims` stands for."""

    def ratio(amount: str | None) -> float | None:
        small = evaluate(amount, workload.sim_dims) if amount else 0
        return evaluate(amount, workload.dims) / small if amount and small else None

    def results(dims: Dims) -> int:
        return max(1, sum(b.bytes_at(dims) for b in workload.buffers if b.is_result))

    by_size = results(workload.dims) / results(workload.sim_dims)
    byte_scale = ratio(workload.cost.link_bytes) or ratio(workload.cost.exchanged_bytes) or by_size
    return byte_scale, ratio(workload.cost.flops) or byte_scale

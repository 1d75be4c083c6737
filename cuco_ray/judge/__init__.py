"""The judge: it owns the inputs, the clock and the verdict. A candidate never reports on itself."""

from cuco_ray.judge.driver import gpu_count, target_for
from cuco_ray.judge.fabric import Fabric
from cuco_ray.judge.inventory import Problem
from cuco_ray.judge.judge import Judge, compute_alone, preflight
from cuco_ray.judge.local import LocalJudge, Screen
from cuco_ray.judge.seat import Seat

__all__ = [
    "Fabric",
    "Judge",
    "LocalJudge",
    "Problem",
    "Screen",
    "Seat",
    "compute_alone",
    "gpu_count",
    "preflight",
    "target_for",
]

"""What a run keeps beside its winner, so that an export needs nothing but the run folder."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from cuco_ray.build import Target
from cuco_ray.build.cuda_install import find_cuda
from cuco_ray.errors import UserError
from cuco_ray.results.storage import replace_file
from cuco_ray.workload import Buffer, Cost, Library, Limits, OwnCode, Role, Workload

RECORD = "best/workload.json"
_ARCH_WITHOUT_A_GPU = "90a"


@dataclass(frozen=True)
class Record:
    workload: Workload
    arch: str
    tools: str

    @classmethod
    def of(cls, workload: Workload, target: Target, tools: str = "") -> Self:
        """`tools` are the versions on the nodes that judged, if those are not this one."""
        workload = replace(workload, strategies={}, overlapped=None)
        if target.simulated:
            return cls(workload, _ARCH_WITHOUT_A_GPU, "the simulator, with no NCCL")
        return cls(workload, target.arch, tools or find_cuda().versions)

    def write(self, run: Path) -> None:
        replace_file(run, run / RECORD, json.dumps(asdict(self), indent=2).encode())

    @classmethod
    def read(cls, run: Path) -> Self:
        try:
            found = json.loads((run / RECORD).read_bytes())
            return cls(_workload(found["workload"]), found["arch"], found["tools"])
        except OSError as error:
            raise UserError(f"{run / RECORD}: {error.strerror}") from error
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise UserError(f"{run / RECORD} is damaged: {error!r}") from error


def _workload(found: dict[str, Any]) -> Workload:
    own = found["own_code"]
    own["files"], own["flags"] = tuple(map(tuple, own["files"])), tuple(own.get("flags", ()))
    own["libraries"] = tuple(Library(**library) for library in own.get("libraries", ()))
    typed: dict[str, Any] = {
        "buffers": tuple(
            Buffer(**b | {"role": Role(b["role"]), "shape": tuple(b["shape"])})
            for b in found["buffers"]
        ),
        "cost": Cost(**found["cost"]),
        "limits": Limits(**found["limits"]),
        "own_code": OwnCode(**own),
    }
    lists: dict[str, Any] = {
        name: tuple(value) for name, value in found.items() if isinstance(value, list)
    }
    return Workload(**found | lists | typed)

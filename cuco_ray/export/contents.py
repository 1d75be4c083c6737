"""An export's `export.json`: what `cuco-ray check` must know of it."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from cuco_ray.errors import UserError
from cuco_ray.export import codegen
from cuco_ray.export.programs import ExportedProgram, JudgedShape
from cuco_ray.source import is_lossy
from cuco_ray.util.decoding import decode
from cuco_ray.workload import Buffer, Dims, Workload

CONTENTS = "export.json"


@dataclass(frozen=True)
class ProgramSummary:
    source: str
    gin: bool
    one_node: bool
    borrows: tuple[str, ...]


@dataclass(frozen=True)
class ExportContents:
    name: str
    buffers: tuple[Buffer, ...]
    programs: tuple[ProgramSummary, ...]  # host.cu is the first
    shapes: tuple[Dims, ...]  # that the run judged; the timed shape is the first
    workspace_mb: int
    workspace_grows: bool
    splits_comm: bool

    @classmethod
    def of(
        cls,
        workload: Workload,
        programs: Sequence[ExportedProgram],
        points: Sequence[JudgedShape],
        uses_node_comm: bool,
    ) -> Self:
        return cls(
            codegen.identifier(workload.name),
            workload.buffers,
            tuple(
                ProgramSummary(p.source, p.gin, p.one_node, tuple(sorted(p.borrows)))
                for p in programs
            ),
            tuple(point.dims for point in points),
            workload.limits.workspace_mb,
            "workspace_mb" in workload.omitted,
            uses_node_comm or bool(workload.groups),
        )

    @property
    def lossy(self) -> bool:
        return any(is_lossy(program.source) for program in self.programs)

    def as_text(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            return decode(json.loads((folder / CONTENTS).read_bytes()), cls)
        except OSError as error:
            raise UserError(
                f"{folder / CONTENTS}: {error.strerror}. Give a .cu file, or a folder that "
                "`cuco-ray export` of this release wrote."
            ) from None
        except (ValueError, RecursionError) as error:
            raise UserError(f"{folder / CONTENTS} is damaged: {error!r}") from None

    def shapes_in(self, workload: Workload) -> list[Dims]:
        """The judged shapes in the workload's layout, whether or not they are legal there."""
        return [{**workload.dims, **codegen.own_dims(dims)} for dims in self.shapes]

    def workspace_mb_at(self, workload: Workload) -> int:
        """As the library's Dispatcher::grown_workspace makes it, for `dims` as the largest."""
        timed = self.shapes_in(workload)[0]
        growths = (
            math.ceil(buffer.bytes_at(workload.dims) / size)
            for buffer in self.buffers
            if self.workspace_grows and buffer.symmetric and (size := buffer.bytes_at(timed))
        )
        return max([1, *growths]) * self.workspace_mb

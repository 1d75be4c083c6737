"""What an import took from a step, and what it left to PyTorch."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class OpReport:
    name: str
    where: str
    reason: str = ""  # why it stays PyTorch's


@dataclass
class RegionReport:
    name: str
    dims: dict[str, int]
    ops: list[OpReport]
    files: dict[str, str] = field(repr=False)
    group: tuple[int, ...]  # rank 0's; the workload has as many ranks
    count: int = 1  # how often the step runs it


@dataclass
class Report:
    world: int
    regions: list[RegionReport]
    refused: list[OpReport]  # collectives that are in no region
    left: list[OpReport]  # other ops that border a region
    data_reads: list[str]
    folder: Path | None = None

    @property
    def is_complete(self) -> bool:
        return bool(self.regions) and not self.refused

    @property
    def workloads(self) -> list[Path]:
        return [self.folder / region.name for region in self.regions] if self.folder else []

    def __str__(self) -> str:
        lines = []
        for region in self.regions:
            dims = " ".join(f"{name}={size}" for name, size in region.dims.items())
            times = "once" if region.count == 1 else f"{region.count} times"
            lines += [f"{region.name}: runs {times}, at world={len(region.group)} {dims}".rstrip()]
            by_line: dict[str, list[str]] = {}
            for op in region.ops:
                by_line.setdefault(op.where, []).append(op.name)
            lines += [*_table([(where, ", ".join(ops)) for where, ops in by_line.items()]), ""]
        for title, ops in (
            ("Collectives that stay PyTorch's", self.refused),
            ("Beside the regions, these stay PyTorch's", self.left),
        ):
            counted = Counter(ops).items()
            rows = [(op.where, op.name + f" ({n} times)" * (n > 1), op.reason) for op, n in counted]
            lines += [title, *_table(rows), ""] if rows else []
        if not lines:
            return "The step calls no collective of torch.distributed."
        if self.data_reads:
            lines.append("The step's course may follow its data, and one course was recorded:")
            lines += [f"  {read}" for read in dict.fromkeys(self.data_reads)]
        return "\n".join(lines).rstrip()


def _table(rows: Sequence[Sequence[str]]) -> Iterable[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

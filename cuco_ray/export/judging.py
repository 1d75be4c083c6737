"""Checks and times exports' built libraries, as a caller with ordinary pointers uses them."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from cuco_ray.build import Compiler
from cuco_ray.errors import UserError
from cuco_ray.export import codegen
from cuco_ray.export.adapter import LOG_VARIABLE, build_adapter
from cuco_ray.export.contents import ExportContents
from cuco_ray.judge import Judge, target_for
from cuco_ray.judge.recording.shapes import ShapeSpace
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Rejection, Verdict
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, Workload
from cuco_ray.workload.model import largest_shape


@dataclass(frozen=True)
class SizeVerdict:
    dims: Dims
    program: str  # that the library runs there
    verdict: Verdict


@dataclass(frozen=True)
class ExportVerdict:
    report: tuple[str, ...]  # what `create` found
    sizes: tuple[SizeVerdict, ...]
    rejection: Verdict | None


class ExportJudge:
    """For exports of one workload, at its `dims` and `extra_dims` and at the sizes that they list.

    Call build() and start() in either order, and then judge().
    """

    def __init__(
        self,
        workload: Workload,
        topology: Topology,
        settings: JudgeSettings,
        folders: Sequence[Path],
        seed: int = 0,
    ) -> None:
        self._contents = {folder: _contents_for(workload, folder) for folder in folders}
        exports = list(self._contents.values())
        self.shapes = _shapes(workload, exports)
        self._workload = _as_a_caller_has_it(workload, self.shapes, exports)
        self._scratch = tempfile.TemporaryDirectory(prefix="cuco-ray-export-")
        self._log = Path(self._scratch.name, "log")
        env = {LOG_VARIABLE: str(self._log)}
        if topology.kind == "shared" and any(export.splits_comm for export in exports):
            env["NCCL_RUNTIME_CONNECT"] = "0"  # no dry run reaches the library's own communicators
        self._topology = replace(topology, env={**env, **topology.env})
        self._settings, self._seed = replace(settings, simulate_first=False), seed
        self._judge: Judge | None = None
        self._is_ready = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._judge is not None:
            self._judge.close()
        self._scratch.cleanup()

    def build(self, pool: Executor) -> None:
        """Starts the builds: each library, and each of its programs as a plain candidate."""
        target = target_for(self._topology)
        self._adapters = {
            folder: pool.submit(build_adapter, folder, self.shapes, self._topology, target)
            for folder in self._contents
        }
        compiler = Compiler(target, self._workload.own_code)
        sources = [
            program.source
            for export in self._contents.values()
            for program in export.programs[1:]
            if (self._topology.nodes == 1 or not program.one_node)
            and (self._topology.gin or not program.gin)
        ]
        sources = list(dict.fromkeys([self._workload.host, *sources]))
        self._plain = [pool.submit(compiler.compile, source) for source in sources]

    def start(self) -> Judge:
        """Starts the runner, and does not wait for it."""
        if self._judge is None:
            self._judge = Judge(self._workload, self._topology, self._settings, self._seed)
        return self._judge

    def judge(self, folder: Path, with_check_stage: bool = True) -> ExportVerdict:
        """Without the check stage, it gets only a few checked rounds at each shape."""
        judge, adapter = self.start(), self._adapters[folder].result()
        try:
            host, *programs = (job.result() for job in self._plain)
        except Rejection as refusal:
            raise UserError(f"a program does not compile:\n{refusal.message}") from None
        if not self._is_ready:
            judge.calibrate(host, None)
            self._is_ready = True
        self._log.write_text("")
        verdicts = judge.sweep(adapter, self._seed, self.shapes, programs)
        lines = self._log.read_text("utf-8", "replace").splitlines()
        sizes = tuple(map(SizeVerdict, self.shapes, lines, verdicts))
        if with_check_stage and all(verdict.verified for verdict in verdicts):
            verdicts.append(judge.check(adapter, self._seed))
        rejection = next((verdict for verdict in verdicts if not verdict.verified), None)
        return ExportVerdict(tuple(lines[len(self.shapes) :]), sizes, rejection)


def _contents_for(workload: Workload, folder: Path) -> ExportContents:
    contents = ExportContents.read(folder)
    theirs, own = (
        ([(b.name, b.role, b.dtype, b.shape) for b in buffers], list(codegen.own_dims(dims)))
        for buffers, dims in (
            (contents.buffers, contents.shapes[0]),
            (workload.buffers, workload.dims),
        )
    )
    if theirs != own:
        raise UserError(
            f"{folder} is an export of {contents.name}, whose buffers or dims are not those of "
            f"the workload {workload.name}"
        )
    return contents


def _shapes(workload: Workload, exports: Sequence[ExportContents]) -> list[Dims]:
    """The smallest first. The last holds all the others: `create` allocates for that one."""
    space = ShapeSpace(workload)
    listed = [dims for export in exports for dims in export.shapes_in(workload)]
    every = [workload.dims, *workload.extra_dims, *filter(space.allows, listed)]
    largest = largest_shape(every, workload.buffers)
    fitting = {
        tuple(dims.values()): dims
        for dims in every
        if all(b.bytes_at(dims) <= b.bytes_at(largest) for b in workload.buffers)
    }
    return sorted(fitting.values(), key=space.bytes_at)


def _as_a_caller_has_it(
    workload: Workload, shapes: Sequence[Dims], exports: Sequence[ExportContents]
) -> Workload:
    """A buffer stays symmetric only where a program's plain build, for a dry run, needs it so."""
    borrowed = set.intersection(*(set(p.borrows) for e in exports for p in e.programs))
    buffers = (replace(b, symmetric=False) if b.name in borrowed else b for b in workload.buffers)
    workload = replace(workload, dims=shapes[-1], buffers=tuple(buffers))
    workspace_mb = max(export.workspace_mb_at(workload) for export in exports)
    return replace(workload, limits=replace(workload.limits, workspace_mb=workspace_mb))

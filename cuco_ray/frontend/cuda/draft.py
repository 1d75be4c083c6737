"""A workload's files for the step that was recorded, and the questions that remain."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from cuco_ray.errors import UserError
from cuco_ray.frontend.cuda import lt_matmul
from cuco_ray.frontend.cuda.buffers import find_buffers
from cuco_ray.frontend.cuda.formulas import FormulaFitter
from cuco_ray.frontend.cuda.kernels import KernelExtractor
from cuco_ray.frontend.cuda.program import SourceLine
from cuco_ray.frontend.cuda.program_run import ProgramRunner
from cuco_ray.frontend.cuda.region import leaves, lines_of
from cuco_ray.frontend.cuda.samples import Shape, ShapeSample, ShapeSampler
from cuco_ray.frontend.cuda.spelling import cuda_name, kernel_name
from cuco_ray.frontend.cuda.state import ask_about_host_code, write_setup
from cuco_ray.frontend.cuda.step import StepWriter
from cuco_ray.source.query import words
from cuco_ray.topology import Topology
from cuco_ray.util.files import write_folder
from cuco_ray.workload import Role, Workload, load_workload
from cuco_ray.workload.todo_markers import MARK

_STANDARD = {"std::min": "algorithm", "std::max": "algorithm", "std::data": "iterator"}
_STANDARD |= dict.fromkeys(("std::sqrt", "std::ceil", "std::floor"), "cmath")
_STANDARD |= {"memcpy(": "cstring", "r.cublas()": "cublas_v2.h", "cublasLtMatmul(": "cublasLt.h"}


class WorkloadDraft:
    def __init__(
        self, runner: ProgramRunner, sampler: ShapeSampler, samples: Sequence[ShapeSample]
    ) -> None:
        self._runner, self._sampler = runner, sampler
        self.regions = [sample.region for sample in samples]
        self.is_one_world = all(region.run.world == sampler.world for region in self.regions)
        self.lines = lines_of(runner, self.regions[0])
        self._questions: dict[tuple[SourceLine, str], None] = {}

        formulas = FormulaFitter(runner, sampler, samples)
        kernels = KernelExtractor(runner.program, self._named_in_calls())
        taken = {*kernels.defined, *sampler.dims.values(), *lt_matmul.IDENTIFIERS, "r"}
        self.buffers = find_buffers(runner, formulas, taken, self.ask)
        has_shapes = not any("size of" in text for _, text in self._questions)
        writer = StepWriter(runner, formulas, self.buffers, kernels.defined, self.ask)
        step, self.groups = writer.write(), writer.groups
        self.has_formulas = has_shapes and writer.is_complete
        asked = len(self._questions)
        self._uses_lt = bool(writer.lt_streams)
        matmul = lt_matmul.definition(len(writer.lt_streams)) if self._uses_lt else ""
        start = lt_matmul.SETUP if self._uses_lt else ()
        setup = write_setup(runner, formulas, kernels.defined, self.ask, start)
        self.has_formulas &= asked == len(self._questions)
        ask_about_host_code(runner, self.regions[0], self.ask)

        headers = {header for use, header in _STANDARD.items() if use in matmul + step}
        includes = [f"#include <{name}>" for name in ("cuco/step.cuh", *sorted(headers))]
        includes = [line for line in includes if matmul or line not in kernels.text]
        parts = ("\n".join(includes), matmul.rstrip(), kernels.text, setup.rstrip(), step)
        self._host = "\n\n".join(filter(None, parts))
        self.roles = {buffer.name: Role.INOUT for buffer in self.buffers.values()}
        self.check_shapes: list[Shape] = [sampler.own_shape]
        self.capacities: list[tuple[int, int]] = []  # a dim, and one that it may not exceed
        self.reference = ""

    @property
    def questions(self) -> list[str]:
        """Each starts with a file and a line of the program."""
        return [f"{line}: {text}" for line, text in sorted(self._questions)]

    def ask(self, line: SourceLine | None, text: str) -> None:
        self._questions[line or SourceLine(*self.lines[:2]), " ".join(text.split())] = None

    def files(self, marked: bool = True) -> dict[str, str]:
        file = "".join(c if c.isprintable() else "?" for c in self.lines.file)
        top = [f"// The step is lines {self.lines.first} to {self.lines.last} of {file}."]
        top += (f"// {MARK} {question}" for question in self.questions if marked)
        files = {"workload.yaml": self._manifest(), "host.cu": "\n".join([*top, self._host])}
        return files | ({"reference.py": self.reference} if self.reference else {})

    def _named_in_calls(self) -> set[str]:
        found: set[str] = set()
        launches = (e for calls in self.regions[0].calls for e in calls if "launch" in e)
        for event in launches:
            found |= words(kernel_name(self._runner.symbol_at(event["stack"][0])[0]))
            given = [*filter(None, event["arguments"]), *leaves(event["arguments"])]
            found |= {word for each in given for word in words(cuda_name(each["type"]))}
        return found

    def _manifest(self) -> str:
        sampler, names = self._sampler, self._sampler.dims

        def listed(shape: Shape) -> str:
            return "{" + ", ".join(f"{name}: {shape[i]}" for i, name in names.items()) + "}"

        def quoted(extent: str) -> str:
            return json.dumps(extent) if re.search(r"[,!]", extent) else extent

        require = [f"world == {sampler.world}"] if self.is_one_world else []
        if sampler.is_regular:
            require += (
                f"{names[i]} % {grain} == 0" for i, grain in sampler.grain.items() if grain > 1
            )
            require += (f"{names[count]} <= {names[most]}" for count, most in self.capacities)
        elif names:  # the program makes other calls at other sizes
            shapes = (sampler.own_shape, *self.check_shapes)
            tests = (" and ".join(f"{n} == {s[i]}" for i, n in names.items()) for s in shapes)
            require.append(" or ".join(tests))
        standard = self._runner.program.standard
        build = [f"flags: [-std={standard}]"] if standard else []
        build += ["libs: [cublasLt]"] if self._uses_lt else []
        lines = [
            f"dims: {listed(sampler.full_shape)}",
            f"check_dims: [{', '.join(map(listed, self.check_shapes))}]",
            *([f"require: [{', '.join(require)}]"] if require else []),
            *(["groups:"] if self.groups else []),
            *(
                f"  {n}: {{size: {size}, stride: {apart}}}"
                for (size, apart), n in self.groups.items()
            ),
            "graph: true",
            *([f"build: {{{', '.join(build)}}}"] if build else []),
            "buffers:",
        ]
        for buffer in self.buffers.values():
            keys = f"role: {self.roles[buffer.name]}, dtype: {buffer.dtype}"
            shape = ", ".join(map(quoted, buffer.shape))
            if self.roles[buffer.name] is Role.WEIGHT:
                lines.append("  # A guess: if this changes between steps, its role is input.")
            lines.append(f"  {buffer.name}: {{{keys}, shape: [{shape}]}}")
        return "\n".join(lines) + "\n"


def as_workload(files: Mapping[str, str], topology: Topology) -> Workload:
    with TemporaryDirectory(prefix="cuco-ray-") as temporary:
        write_folder(folder := Path(temporary, "workload"), files)
        try:
            return load_workload(folder, topology)
        except UserError as error:
            raise UserError(str(error).replace(f"{folder}/", "")) from None

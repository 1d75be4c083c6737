"""`cuco-ray export` as a function."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from cuco_ray.build.nvcc import CODE_FLAGS, flags_needed_by, gin_defines
from cuco_ray.errors import UserError
from cuco_ray.export import codegen
from cuco_ray.export.codegen import own_dims
from cuco_ray.export.contents import CONTENTS, ExportContents
from cuco_ray.export.manifest import ExportManifest
from cuco_ray.export.programs import (
    ExportedProgram,
    choice_at_dims,
    library_headers,
    programs_and_points,
)
from cuco_ray.export.python_package import op_spec, package_files
from cuco_ray.export.samples import DRAWS, sample_shapes, samples
from cuco_ray.export.trial_data import trial_data
from cuco_ray.records import LaunchMode
from cuco_ray.results.folder import BEST_SOURCE
from cuco_ray.results.reader import load_run
from cuco_ray.results.summary import HOST_ID, is_of_earlier_judge
from cuco_ray.source import is_lossy, stated_directive
from cuco_ray.util.files import read_text, require_new, write_folder
from cuco_ray.util.templating import text_templates
from cuco_ray.workload import Buffer, Dims, Role, Workload

_HERE = Path(__file__).parent


def export(run: Path, out: Path) -> list[str]:
    """Writes the folder whole or not at all, and returns the warnings that its README has too."""
    require_new(out)
    loaded = load_run(run)
    summary, run = loaded.summary, loaded.path
    has_gain = summary["best"] or any(row["id"] != HOST_ID for row in summary.get("dispatch", ()))
    if not has_gain and summary["state"] != "finished":
        raise UserError(f"{run} is {summary['state']}, and has confirmed no winner yet; resume it")
    if not has_gain:
        raise UserError(f"{run} has no winner: nothing beat host.cu, so keep your baseline")
    record = ExportManifest.read(run)
    sources = dict(zip(loaded.candidates["id"], loaded.candidates["source"], strict=True))
    if best := summary["best"]:
        judged, source = sources.get(best["id"]), read_text(run / BEST_SOURCE)
        if judged is None or judged.split() != source.split():
            raise UserError(
                f"{run / BEST_SOURCE} is not the source that was verified; undo the edit"
            )
    files, warnings = bundle(record, sources, summary)
    write_folder(out, files)
    return warnings


def bundle(
    record: ExportManifest, sources: Mapping[int, str], summary: Mapping[str, Any]
) -> tuple[dict[str, str | bytes], list[str]]:
    """The files by their paths, and the warnings. `sources` are by candidate id."""
    workload, own = record.workload, record.workload.own_code
    name = codegen.identifier(workload.name)
    users = {f"src/{path}": text for path, text in own.files}
    programs, points = programs_and_points(workload, summary, sources)
    users |= {f"src/{program.file}": own.unit(program.source) for program in programs}
    headers = library_headers(users.values())
    runtime = {f"runtime/{p.name}": p.read_text("utf-8") for p in (_HERE / "runtime").iterdir()}
    shapes = sample_shapes(workload)
    drawn = dict(samples(workload, shapes))
    data = {f"examples/samples/{path}": raw for path, raw in drawn.items()}
    checked = any(path.endswith(".out") for path in data)
    lossy = any(is_lossy(program.source) for program in programs)
    best, where = choice_at_dims(summary), summary["topology"]
    warnings = _warnings(summary, best, lossy, checked)

    lent = [buffer for buffer in workload.buffers if buffer.is_lent]
    timed = workload.sim_dims if summary["simulated"] else workload.dims
    declared = list({str(d): d for d in (*workload.check_dims, timed)}.values())
    ran = (best or {}).get("shapes") or declared  # an earlier release's runs do not list them
    facts = {
        "best_uncompressed": None,
        **summary,
        **_needs(programs, "\n".join(users.values()), "\n".join(headers.values())),
        "best": best,
        "timing": _timing(summary),
        "directive": stated_directive(programs[points[0].fastest].source),
        "programs": programs,
        "points": points,
        "trial_data": lambda buffer: trial_data(buffer, drawn, workload.dims["world"]),
        "users": lambda buffer: {n for n, p in enumerate(programs) if buffer.name in p.buffers},
        "borrowers": lambda b: {n for n, p in enumerate(programs) if b.name in p.borrows},
        "name": name,
        "lossy": lossy,
        "workload": workload,
        "arch": record.arch,
        "code_flags": [*CODE_FLAGS, *flags_needed_by(users.values())],
        "gin_defines": gin_defines,
        "proxy_gin_only": record.proxy_gin_only,
        "rails": where["ranks_per_node"] if where.get("rails_only") else 0,
        "tools": record.tools,
        "shapes": shapes,
        "draws": DRAWS,
        "checked": checked,
        "warnings": warnings,
        "world": workload.dims["world"],
        "dims": own_dims(workload.dims),
        "largest": _largest(workload, shapes),
        "verified": ran,
        "lent": lent,
        "op": op_spec(workload, name),
        "shared": [b for b in workload.buffers if b.symmetric and b.role is not Role.SCRATCH],
        "address": lambda b: (
            f"pointers.{codegen.member(b.name)}" if b in lent else f"{name}_buffer_{b.name}(handle)"
        ),
    }
    generated = {
        f"include/{name}.h": "api.h",
        "runtime/api.cc": "api.cc",
        "examples/main.cc": "main.cc",
        "examples/torch_op.py": "torch_op.py",
        "CMakeLists.txt": "CMakeLists.txt",
        "README.md": "README.md",
        "pyproject.toml": "pyproject.toml",
        "setup.py": "setup.py",
        f"python/cuco_{name}/__init__.py": "package_init.py",
    }
    files: dict[str, str | bytes] = {**users, **headers, **data, **runtime}
    files |= {f"lib/{lib.name}": lib.data for lib in own.libraries if not lib.installed}
    files |= library_headers(runtime.values()) | package_files(workload, name)
    files |= {path: template(file).render(facts) for path, file in generated.items()}
    contents = ExportContents.of(workload, programs, points, facts["uses_node_comm"])
    return files | {CONTENTS: contents.as_text()}, warnings


def template(name: str) -> jinja2.Template:
    return _environment().get_template(f"{name}.jinja")


def _needs(programs: Sequence[ExportedProgram], users: str, headers: str) -> dict[str, object]:
    return {
        # A call that a replayed program has too is evidently outside the step.
        "host_waits": programs[0].waits_on_host and not programs[1].waits_on_host,
        "one_node": any(program.one_node for program in programs),
        "uses_gin": any(program.gin for program in programs),
        "uses_node_comm": "node_comm" in users,
        "uses_cublas": "cublas_v2.h" in users + headers or "cublas()" in users,
    }


def _timing(summary: Mapping[str, Any]) -> str:
    """An earlier release's runs had only plain launches."""
    usual = LaunchMode(summary.get("launch_mode", LaunchMode.PLAIN))
    others: dict[LaunchMode, list[str]] = {}
    for shape in summary.get("extra_shapes", ()):
        if (mode := LaunchMode(shape.get("launch_mode", usual))) != usual and not shape["error"]:
            changed = (f"{k}={v}" for k, v in shape["dims"].items() if v != summary["dims"][k])
            others.setdefault(mode, []).append(" ".join(changed))
    rest = (f"At {', '.join(sizes)}: {mode.description}" for mode, sizes in others.items())
    return ". ".join([usual.description, *rest])


def _warnings(
    summary: Mapping[str, Any], best: Mapping[str, Any] | None, lossy: bool, checked: bool
) -> list[str]:
    warnings = []
    if best and is_of_earlier_judge(best):
        warnings.append(
            "this step was confirmed by an earlier release's judge, which passed some wrong "
            "programs. Run `cuco-ray resume` on its run to judge it again, and then export again."
        )
    if summary["simulated"]:
        warnings.append(
            "this step was verified only in the simulator. It has never run on a GPU, and its "
            "times are a model's. Before you rely on it, run `cuco-ray check WORKLOAD "
            "RUN/best/step.cu --confirm` on GPUs."
        )
    if (summary.get("nvcc") or {}).get("status") == "failed":
        warnings.append("nvcc refused this step at the end of its run.")
    if lossy:
        warnings.append(
            "this step is LOSSY: it sends fp8, so its results are coarser than host.cu's."
        )
    if best and (notes := best.get("notes")):
        warnings.append(f"its verdict notes: {notes}.")
    if not checked:
        warnings.append("the examples check no output; that takes a reference.py.")
    return warnings


def _largest(workload: Workload, shapes: list[Dims]) -> Dims:
    """A shape that the workload allows, and at which every buffer holds every sample."""

    def holds_all(dims: Dims) -> bool:
        return all(b.bytes_at(dims) >= b.bytes_at(s) for b in workload.buffers for s in shapes)

    widest = {name: max(dims[name] for dims in shapes) for name in workload.dims}
    return next(filter(holds_all, [*shapes, workload.dims]), widest)


def _describe(buffer: Buffer) -> str:
    shape = ", ".join(" ".join(extent.split()) for extent in buffer.shape)
    return f"{buffer.role}: {buffer.dtype}[{shape}]"


@cache
def _environment() -> jinja2.Environment:
    environment = text_templates(_HERE / "templates")
    environment.keep_trailing_newline = True
    named = ("member", "cpp", "cpp_bytes", "cpp_type", "python", "torch_type", "tolerance")
    environment.filters |= {name: getattr(codegen, name) for name in named} | {
        "describe": _describe,
        "bits": lambda numbers: hex(sum(1 << number for number in numbers)),
        "quoted": json.dumps,
        "listed": lambda dims: str(list(own_dims(dims).values())),
        "initializer": lambda dims: "{" + ", ".join(map(str, own_dims(dims).values())) + "}",
        "spelt": lambda dims: " ".join(f"{name}={size}" for name, size in own_dims(dims).items()),
    }
    return environment

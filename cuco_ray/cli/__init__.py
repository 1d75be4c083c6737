"""The `cuco-ray` command. Each command imports what it needs, so that --help answers at once."""

import gc
import io
import os
import re
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cuco_ray.cli.text import printable
from cuco_ray.errors import UserError

if TYPE_CHECKING:
    from cuco_ray.cluster import OpenBackend

REJECTED, BAD_INPUT, OUR_FAULT = 1, 2, 70
_YOUNG_OBJECTS = 20_000  # at Python's 700, collections take a tenth of the time that imports do

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Workload = Annotated[
    str, typer.Argument(metavar="WORKLOAD", help="A shipped name, or a folder with workload.yaml.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="KEY=VALUE", help="Such as topology.nodes=2 or dims.m=2048."),
]
ConfigFile = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="YAML, read before KEY=VALUE.")
]
NewFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="A new or empty folder.")]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import distributions

        installed = next(iter(distributions(name="cuco-ray")), None)  # a job runs from a clone
        print(f"cuco-ray {installed.version if installed else '(not installed)'}")
        raise typer.Exit


@app.callback()
def _root(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Fuse a CUDA + NCCL step into a kernel that starts its own transfers.

    Exit status: 0 done or verified; 1 candidate rejected; 2 bad usage, input or environment.
    """


@app.command()
def run(
    ctx: typer.Context,
    workload: Workload,
    overrides: Overrides = None,
    config: ConfigFile = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="DIR",
            help="A new or empty folder, or a URI such as s3://bucket/run. "
            "Default: runs/WORKLOAD-TIME; in a Ray job, under ~/cuco-ray.",
        ),
    ] = None,
) -> None:
    """Search for the fastest verified kernel, and write a run folder."""
    from cuco_ray.cli.run import run_command

    run_command(workload, config, overrides or [], out, ctx.obj)


@app.command()
def resume(
    ctx: typer.Context,
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A run's folder or URI.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Such as search.generations=12."),
    ] = None,
) -> None:
    """Go on with a stopped run, or extend a finished one."""
    from cuco_ray.cli.run import resume_command

    resume_command(folder, overrides or [], ctx.obj)


@app.command()
def check(
    workload: Workload,
    file: Annotated[
        Path,
        typer.Argument(metavar="FILE.cu|EXPORT", help="It defines cuco_step, or is an export."),
    ],
    overrides: Overrides = None,
    config: ConfigFile = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Also soak it, and try more shapes and inputs.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Judge one candidate or export: lint, compile, check and time it."""
    if file.is_dir():
        from cuco_ray.cli.check_export import check_export as command
    else:
        from cuco_ray.cli.check import check_command as command

    if not command(workload, file, config, overrides or [], confirm, as_json):
        raise typer.Exit(REJECTED)


@app.command()
def doctor(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORKLOAD] KEY=VALUE", help="With a workload, says whether it fits in memory."
        ),
    ] = None,
    config: ConfigFile = None,
    full: Annotated[
        bool,
        typer.Option("--full", help="Also try every transfer and a search, and write a report."),
    ] = False,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE", help="A new file, for the report.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Check this machine or the cluster, with real transfers."""
    from cuco_ray.cli.doctor import doctor_command

    overrides = list(words or ())
    workload = overrides.pop(0) if overrides and "=" not in overrides[0] else None
    if not doctor_command(workload, config, overrides, full, out, as_json):
        raise typer.Exit(BAD_INPUT)


@app.command()
def space(workload: Workload, overrides: Overrides = None, config: ConfigFile = None) -> None:
    """Show the legal directives, the rules and the presets."""
    from cuco_ray.cli.space import space_command

    space_command(workload, config, overrides or [])


@app.command()
def report(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="Finished, killed or still going.")],
) -> None:
    """Write a run's report.html afresh, and print its path."""
    from cuco_ray.cli.report import report_command

    report_command(folder)


@app.command()
def new(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
) -> None:
    """Write a small workload that runs as it is."""
    from cuco_ray.cli.new import new_command

    new_command(folder)


@app.command()
def analyze(
    target: Annotated[
        str,
        typer.Argument(
            metavar="WORKLOAD|FILE", help="A workload, any CUDA + NCCL source, or a PyTorch step."
        ),
    ],
    overrides: Overrides = None,
    config: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show a step's ops, what can overlap, and the possible gain."""
    if target.lower().endswith(".py"):
        from cuco_ray.cli.pytorch import analyze_python

        analyze_python(Path(target), config, overrides or [], as_json)
        return
    from cuco_ray.cli.analyze import analyze_command

    analyze_command(target, config, overrides or [], as_json)


@app.command("import")
def import_(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE... [KEY=VALUE]...",
            help="The sources of a program with a main(), or one .py file; then any settings.",
        ),
    ],
    out: NewFolder,
    config: ConfigFile = None,
    include_dirs: Annotated[
        list[Path] | None, typer.Option("-I", metavar="DIR", help="A folder of its headers.")
    ] = None,
    defines: Annotated[
        list[str] | None, typer.Option("-D", metavar="NAME[=VALUE]", help="A macro to define.")
    ] = None,
    standard: Annotated[
        str | None, typer.Option("--std", metavar="c++20", help="If it needs more than C++17.")
    ] = None,
    arguments: Annotated[
        str, typer.Option("--args", metavar="'ARG...'", help="The program's own arguments.")
    ] = "",
    step: Annotated[
        str | None,
        typer.Option("--step", metavar="[FILE:]FIRST-LAST", help="The lines of its step."),
    ] = None,
    samples: Annotated[
        bool, typer.Option("--samples", help="Keep rows of a PyTorch step's tensors as inputs.")
    ] = False,
) -> None:
    """Turn a CUDA + NCCL program or a PyTorch step into workloads."""
    overrides = [w for w in words if re.match(r"[\w.]+=", w) and not os.path.isfile(w)]  # noqa: PTH113
    if not (files := [Path(word) for word in words if word not in overrides]):
        raise UserError("give the files to import")
    if any(file.suffix.lower() == ".py" for file in files):
        if files[1:] or include_dirs or defines or standard or arguments or step:
            raise UserError("a PyTorch step is one .py file, without a CUDA program's options")
        from cuco_ray.cli.pytorch import import_python

        is_complete = import_python(files[0], out, config, overrides, samples)
        raise typer.Exit(0 if is_complete else REJECTED)
    if samples:
        raise UserError("--samples is for a PyTorch step, in a .py file")
    from cuco_ray.cli.import_ import import_command
    from cuco_ray.frontend.cuda.program import UserProgram

    program = UserProgram.read(files, include_dirs or [], defines or [], arguments, standard, step)
    import_command(program, out, config, overrides)


@app.command()
def export(
    folder: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's folder or URI.")],
    out: NewFolder,
) -> None:
    """Write a run's winner as a library that builds on its own."""
    from cuco_ray.cli.export import export_command

    export_command(folder, out)


def main(backend: "OpenBackend | None" = None) -> None:
    """`backend` is where `run` and `resume` judge, if not where RAY_ADDRESS says."""
    gc.set_threshold(_YOUNG_OBJECTS)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small; its threads spin
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a compiler's message can hold anything
    try:
        app(prog_name="cuco-ray", obj=backend)
    except UserError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except Exception:  # noqa: BLE001
        traceback.print_exc()
        sys.exit(OUR_FAULT)  # Python's own status would say that a candidate was rejected
    finally:
        gc.freeze()  # or Python goes through every module's objects once more as it exits

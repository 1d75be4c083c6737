"""A workload's `build.libs`, as arguments of a link."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from cuco_ray.build.cuda_install import find_cuda, find_gxx
from cuco_ray.build.toolchain import run_tool
from cuco_ray.errors import UserError
from cuco_ray.workload import Library


def link_arguments(libraries: Sequence[Library], folder: Path) -> list[str]:
    """Writes the files into `folder`. A shared one must lie beside the build when it is loaded."""
    arguments = []
    for library in libraries:
        if not library.installed:
            (folder / library.name).write_bytes(library.data)
            arguments += [f"-L{folder}", f"-l:{library.name}"]
        elif path := find_installed(library.name):
            arguments += [str(path), f"-Wl,-rpath,{path.parent}"]
        else:
            raise UserError(
                f"build.libs: lib{library.name}.so was not found. Install it, add its folder to "
                "LIBRARY_PATH, or give the path of its file."
            )
    return arguments and ["-Wl,--start-group", *arguments, "-Wl,--end-group,-rpath,$ORIGIN"]


def versions(libraries: Sequence[Library]) -> str:
    """Changes when one of the installed ones does."""
    found = (find_installed(library.name) for library in libraries if library.installed)
    return " ".join(f"{p} {p.stat().st_size} {p.stat().st_mtime_ns}" for p in found if p)


@cache
def find_installed(name: str) -> Path | None:
    """Where g++ finds it, or beside CUDA's libraries. NVIDIA's wheels have only libNAME.so.N."""
    for file in (f"lib{name}.so", f"lib{name}.a"):
        if (path := Path(run_tool([find_gxx(), f"-print-file-name={file}"]).strip())).is_absolute():
            return Path(os.path.normpath(path))
    folders = [folder for entry in sys.path for folder in sorted(Path(entry).glob("nvidia/*/lib"))]
    with suppress(UserError):
        folders.insert(0, find_cuda().cudart.parent)
    wanted = re.compile(rf"lib{re.escape(name)}\.so(\.\d+)?")
    return next((p for f in folders for p in sorted(f.iterdir()) if wanted.fullmatch(p.name)), None)

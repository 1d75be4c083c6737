"""The step through which the judge's runner calls an export's built library."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cuco_ray.build import Target
from cuco_ray.build.cache import cached, digest
from cuco_ray.build.nvcc import Nvcc
from cuco_ray.build.toolchain import ToolError
from cuco_ray.errors import UserError
from cuco_ray.export import codegen
from cuco_ray.export.bundle import template
from cuco_ray.export.cmake_build import build_export
from cuco_ray.export.contents import ExportContents
from cuco_ray.judge.runner.gpu import bound_to_node
from cuco_ray.records import Build
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims

LOG_VARIABLE = "CUCO_EXPORT_LOG"
_DEADLINE_S = 10  # longer than the judge holds a rank or the link back


def adapter_source(folder: Path, shapes: Sequence[Dims], libraries: Sequence[Path] = ()) -> str:
    """`libraries` has one for each node, unless the export is to be linked in."""
    contents = ExportContents.read(folder)
    return template("adapter.cc").render(
        name=contents.name,
        header=str(folder.absolute() / f"include/{contents.name}.h"),
        buffers=contents.buffers,
        dims=codegen.own_dims(contents.shapes[0]),
        shapes=shapes,
        libraries=list(map(str, libraries)),
        log_variable=LOG_VARIABLE,
        deadline_s=_DEADLINE_S,
    )


def build_adapter(
    folder: Path, shapes: Sequence[Dims], topology: Topology, target: Target
) -> Build:
    """It builds the export first."""
    contents, nvcc = ExportContents.read(folder), Nvcc(target)
    library = (build_export(folder, contents.name) / f"lib{contents.name}.so").read_bytes()

    def write_copy(node: int, path: Path) -> None:
        path.write_bytes(bound_to_node(library, node) if topology.kind == "shared" else library)

    key = digest(library, topology.kind)
    copies = [cached(key, f"node{n}.so", partial(write_copy, n)) for n in range(topology.nodes)]
    source = adapter_source(folder, shapes, copies)

    def link(path: Path) -> None:
        (unit := path.with_suffix(".cc")).write_text(source, encoding="utf-8")
        nvcc.compile(unit, path.with_suffix(".o"))
        nvcc.link(path.with_suffix(".o"), path, ["-ldl"])

    key = digest(nvcc.fingerprint, source)
    try:
        adapter = cached(key, "adapter.so", link).read_bytes()
    except ToolError as error:
        cause = error.rejection().message
        raise UserError(f"a caller of {folder} does not compile:\n{cause}") from None
    return Build(key, adapter, lossy=contents.lossy, nccl=nvcc.nccl)

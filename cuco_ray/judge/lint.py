"""The judge's first stage: what can be held against a source without compiling it."""

from cuco_ray.records import Rejection, Stage, Status
from cuco_ray.source import SourceError, evolve_blocks, read_directive, require_same_frame
from cuco_ray.topology import Topology


def lint(
    source: str, topology: Topology, parent: str | None = None, allows_loss: bool = False
) -> None:
    """Raises Rejection. `parent` is the source that this one is an edit of."""
    if not source.strip():
        raise Rejection(Status.LINT_ERROR, Stage.LINT, "the file is empty")
    try:
        evolve_blocks(source)
        if parent is not None:
            require_same_frame(source, parent)
        read_directive(source, topology, allows_loss)
    except SourceError as error:
        raise Rejection(Status.LINT_ERROR, Stage.LINT, str(error)) from error

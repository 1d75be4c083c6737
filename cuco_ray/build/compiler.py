"""The judge's second stage: compile, audit, link."""

import os
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from cuco_ray.build import libraries
from cuco_ray.build.audit import audit
from cuco_ray.build.cache import cached, digest
from cuco_ray.build.cuda_install import find_cuda
from cuco_ray.build.gin_use import signal_contexts
from cuco_ray.build.nvcc import Nvcc
from cuco_ray.build.toolchain import SOURCE_NAME, Target, Toolchain, ToolError
from cuco_ray.errors import UserError
from cuco_ray.records import OLD_TILES, ORDERING_UNCHECKED, Build, Rejection, Stage, Status
from cuco_ray.source import is_lossy, runtime_knobs_on_device, split_runtime_knobs
from cuco_ray.source.query import COMMENT, without_comments
from cuco_ray.workload import BuildSpec

# A GPU rarely shows a missing fence; only the simulator finds one. The device library passes it.
# These words mean that a candidate may reach its peers, or order its own blocks, without it.
_BY_HAND = re.compile(
    r"\b(nccl(Gin\w*|Get(Lsa|Peer|Multimem)\w*Pointer|(Lsa|Multimem)(Reduce|Copy)\w*"
    r"|\w*Barrier\w*|SymPtr)|volatile|atomic\w*|__threadfence\w*|__ldcv|(__)?asm(__)?)\b"
)
_GIN_USE = 'extern "C" [[gnu::visibility("default")]] const int cuco_signal_contexts = {};\n'
_TILE_KERNEL = re.compile(rb"4cuco\d+(TileGemm|GroupedGemm|TileAttention)")  # in a mangled name


class Compiler:
    def __init__(self, target: Target, own: BuildSpec | None = None) -> None:
        self._own = own or BuildSpec()
        self._toolchain, self._simulated = _toolchain(target), target.simulated
        self._outruns_tiles = target.has_tcgen05

    def compile(self, source: str) -> Build:
        """Raises Rejection if the source does not build, or calls what a step may not."""
        key = self._key(source)
        try:
            library = cached(key, "candidate.so", partial(self._link, source))
        except ToolError as error:
            raise error.rejection() from None
        code = "\n".join([source, *(text for _, text in self._own.files)])
        by_hand = not self._simulated and synchronises_by_hand(code)
        notes: tuple[str, ...] = (ORDERING_UNCHECKED,) if by_hand else ()
        notes += self._notices(split_runtime_knobs(source)[0])
        built = library.read_bytes()
        if self._outruns_tiles and _TILE_KERNEL.search(built):
            notes += (f"it has {OLD_TILES}",)
        return Build(key, built, notes, lossy=is_lossy(source), nccl=self._toolchain.nccl)

    def runtime(self) -> Path:
        """The library that hosts the ranks for this target."""
        try:
            return cached(self._toolchain.fingerprint, "runtime.so", self._toolchain.build_runtime)
        except ToolError as error:
            message = error.rejection().message
            raise UserError(f"this compiler cannot build the runner:\n{message}") from None

    def prebuild(self, sources: Iterable[str]) -> None:
        """Fills the cache with these and the runtime, on every core."""

        def build(source: str) -> None:
            with suppress(Rejection):  # whoever needs that build gets it again
                self.compile(source)

        # One of each compilation goes first, or threads would sit waiting for each other.
        sources = list(sources)
        first = {self._object_key(split_runtime_knobs(s)[0]): s for s in sources}.values()
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            runtime = pool.submit(self.runtime)
            list(pool.map(build, dict.fromkeys([*first, *sources])))
            runtime.result()

    def _key(self, source: str) -> str:
        return digest(self._toolchain.fingerprint, self._own_digest, source)

    def _object_key(self, code: str) -> str:
        return self._key(without_comments(code))

    @cached_property
    def _own_digest(self) -> str:
        return digest(repr(self._own), libraries.versions(self._own.libraries))

    def _link(self, source: str, library: Path) -> None:
        """Sources that differ only in run-time knobs and comments share one object file."""
        if self._simulated:
            _require_simulable(source, self._own)
        code, knobs = split_runtime_knobs(source)
        object_file = cached(self._object_key(code), "candidate.o", partial(self._compile, code))
        others = libraries.link_arguments(self._own.libraries, library.parent)
        uses = _GIN_USE.format(signal_contexts(source, self._own))
        (definitions := library.with_name("knobs.cc")).write_text(uses + knobs, encoding="utf-8")
        others.append(str(definitions))
        self._toolchain.link(object_file, library, others)

    def _compile(self, source: str, object_file: Path) -> None:
        source_file = object_file.with_name(SOURCE_NAME)
        source_file.write_text(self._own.lay_out(object_file.parent, source), encoding="utf-8")
        notices = self._toolchain.compile(source_file, object_file, self._own.flags)
        audit(object_file)
        self._notices(source, notices)

    def _notices(self, code: str, printed: Iterable[str] = ()) -> tuple[str, ...]:
        """The compiler's notices, which are cached beside the object file that they are about."""

        def keep(path: Path) -> None:
            path.write_text("\n".join(printed), encoding="utf-8")

        return tuple(
            cached(self._object_key(code), "notices.txt", keep).read_text("utf-8").splitlines()
        )


def synchronises_by_hand(code: str) -> bool:
    return bool(_BY_HAND.search(COMMENT.sub("", code)))


def cuda_target_if_installed() -> Target | None:
    """A target for proving that a simulated winner is real CUDA, if this machine can build one."""
    try:
        find_cuda()
    except UserError:
        return None
    return Target("90a")


def _require_simulable(source: str, own: BuildSpec) -> None:
    """The simulator compiles host and device code alike, so g++ would let both of these pass."""
    for line, knob in runtime_knobs_on_device(source):
        cause = f"device code cannot read {knob}; make it constexpr, or pass it as an argument"
        raise Rejection(
            Status.COMPILE_ERROR, Stage.COMPILE, f"{SOURCE_NAME}:{line}: error: {cause}"
        )
    for library in own.libraries:
        if b".nv_fatbin" in library.data:
            cause = f"{library.name} holds compiled kernels, which only a GPU topology can run."
            raise Rejection(Status.UNSUPPORTED, Stage.COMPILE, cause)


def _toolchain(target: Target) -> Toolchain:
    if target.simulated:
        from cuco_ray.build.gxx import Gxx

        return Gxx()
    return Nvcc(target)

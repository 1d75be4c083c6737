"""The toolchain for the simulator: g++, and stand-ins for NVIDIA's headers."""

import platform
import re
import shutil
from collections.abc import Container, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from cuco_ray.build import subset
from cuco_ray.build.arch_guards import DEVICE_PASS, has_guards, merge_passes
from cuco_ray.build.cache import cached, digest, digest_tree
from cuco_ray.build.cuda_install import find_gxx
from cuco_ray.build.symbols import global_symbols
from cuco_ray.build.toolchain import RECORDED, ToolError, run_tool
from cuco_ray.build.translate import translate
from cuco_ray.errors import UserError
from cuco_ray.util.paths import NATIVE

_OLDEST_GXX = 11  # the first to tell its instrumentation which accesses are volatile
_SIM = NATIVE / "sim"
# The stand-ins come first: they shadow the device library's tile primitives and its clock.
INCLUDES = (f"-I{_SIM / 'include'}", f"-I{NATIVE / 'include'}")
COMMON_FLAGS = (
    *("-std=gnu++17", "-fPIC", "-fno-plt", "-fno-semantic-interposition", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-pipe"),
    "-fno-omit-frame-pointer",  # a report names the calls that led to an access
    # Distributions' hardening does not expect stacks to be switched.
    *("-U_FORTIFY_SOURCE", "-fno-stack-protector", "-fno-stack-clash-protection"),
    "-mtls-dialect=trad" if platform.machine() == "aarch64" else "-fcf-protection=none",
)
_CANDIDATE = (
    *COMMON_FLAGS,
    *("-O1", "-w", "-fmax-errors=8", "-ftrack-macro-expansion=0", "-D__CUDACC__", "-DCUCO_SIM"),
    "-g1",  # for the source lines of calls and accesses
    *("-fno-gnu-unique", "-fno-extern-tls-init", "-fno-threadsafe-statics"),
    "-fno-delete-null-pointer-checks",
    # Only for its calls before each access, which native/sim/runtime/access.cc answers.
    *("-fsanitize=thread", "--param=tsan-distinguish-volatile=1"),
    "--param=tsan-instrument-func-entry-exit=0",
)
_WRAPPED = (
    "__tls_get_addr",
    "memcpy",
    "memmove",
    "memset",
    "__assert_fail",
    "malloc",
    "_Znwm",
    "_Znam",
)
_FROM_RUNTIME = re.compile(r"__tsan_|cuda|nccl|cublas|_Z\d+nccl|_ZN4cuco3sim|\w+(Idx|Dim)$")
_RUNTIME = (
    *COMMON_FLAGS,
    "-DCUCO_SIM_RUNTIME",
    "-fvisibility-inlines-hidden",
    *INCLUDES,
    f"-I{NATIVE}",
)
# The runtime's files that are worth optimising.
_HOT = (
    *("access", "block", "clock", "fiber", "formats", "matrix", "polls", "blas", "device"),
    "observed_grid",
)
_HOT_IN_CHECKER = (
    "accesses",
    "actors",
    "call_stack",
    "messages",
    "shadow",
    "span_set",
    "threads",
    "transfers",
    "vector_clock",
)


class Gxx:
    nccl = ""  # the simulator models it

    def __init__(self) -> None:
        self._gxx = find_gxx()
        self._version = run_tool([self._gxx, "--version"]).partition("\n")[0]
        major = run_tool([self._gxx, "-dumpversion"]).strip().partition(".")[0]
        if "clang" in self._version or not major.isdecimal() or int(major) < _OLDEST_GXX:
            raise UserError(
                f"the simulator needs GNU g++ {_OLDEST_GXX} or later, and {self._gxx} is "
                f"{self._version}. Put a newer one first on PATH."
            )

    @cached_property
    def fingerprint(self) -> str:
        names = ("gxx.py", "translate.py", "ptx.py", "arch_guards.py")
        tools = [Path(__file__).with_name(name).read_bytes() for name in names]
        return digest(self._runtime, digest_tree(NATIVE / "include", _SIM / "include"), *tools)

    def compile(self, source: Path, object_file: Path, flags: Sequence[str] = ()) -> list[str]:
        """Of the flags, only the language standard means anything without a GPU."""
        years = re.findall(r"--?std=c\+\+(\d\d)", " ".join(flags))
        options = [*_CANDIDATE, *(f"-std=gnu++{year}" for year in years)]
        prelude = self._precompiled_prelude(options).with_suffix("")
        expanded = source.with_suffix(".ii")
        preprocess = [*options, "-E", "-fpch-preprocess", "-include", str(prelude), *INCLUDES]

        def expand(*macros: str) -> str:
            command = [*preprocess, *macros, "-I.", "-xc++", source.name, "-o", expanded.name]
            self._run(command, source.parent)
            return expanded.read_text(encoding="utf-8", errors="surrogateescape")

        is_guarded = has_guards(source.parent.rglob("*"))
        text = merge_passes(expand(DEVICE_PASS), expand()) if is_guarded else expand()
        text = translate(text, notes_arguments=RECORDED in flags)
        expanded.write_text(text, encoding="utf-8", errors="surrogateescape")
        self._run([*options, "-c", expanded.name, "-o", str(object_file)], source.parent)
        return []

    def link(self, object_file: Path, library: Path, others: Sequence[str] = ()) -> None:
        imports = [symbol for symbol in global_symbols(object_file) if symbol.imported]
        inputs = [str(object_file), *others]
        if arrays := [s.name for s in imports if s.per_thread and not s.name.startswith("_ZSt")]:
            inputs.append(dynamic_shared(arrays, library.with_name("shared.s")))
        later = [symbol.name for symbol in imports if _FROM_RUNTIME.match(symbol.name)]
        later += [f"__wrap_{name}" for name in _WRAPPED]
        options = [f"--wrap={name}" for name in _WRAPPED]
        options += [f"--ignore-unresolved-symbol={name}" for name in later]
        linker = ",".join(["-Wl,-Bsymbolic,--no-undefined,-z,noexecstack", *options])
        self._run(["-shared", linker, *inputs, "-o", str(library)], library.parent)

    def build_runtime(self, library: Path) -> None:
        # Cached apart, so that an edit of the device library does not build it again.
        shutil.copy(cached(self._runtime, "simulator.so", self._build_runtime), library)

    @cached_property
    def _runtime(self) -> str:
        shared = sorted([*NATIVE.glob("runner/*.h"), *NATIVE.glob("include/cuco/*.h")])
        own = digest_tree(_SIM / "runtime")
        return digest(
            self._headers,
            own,
            *_RUNTIME,
            *_HOT,
            *_HOT_IN_CHECKER,
            *(file.read_bytes() for file in shared),
        )

    def _build_runtime(self, library: Path) -> None:
        """As a few units side by side: parsing the standard library is much of the work."""
        files = sorted((_SIM / "runtime").rglob("*.cc"))

        def build(name: str, stems: Container[str], *flags: str) -> Path:
            unit = library.with_name(f"{name}.cc")
            unit.write_text("".join(f'#include "{f}"\n' for f in files if f.stem in stems))
            run_tool([self._gxx, *_RUNTIME, *flags, "-c", unit.name], unit.parent)
            return unit.with_suffix(".o")

        cold = {file.stem for file in files} - {*_HOT, *_HOT_IN_CHECKER, "exceptions"}
        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(build, "hot", _HOT, "-O2", "-fno-exceptions"),
                pool.submit(build, "checker", _HOT_IN_CHECKER, "-O2", "-fno-exceptions"),
                pool.submit(build, "cold", cold, "-Og", "-fno-exceptions"),
                pool.submit(build, "catching", ["exceptions"]),
            ]
        objects = [job.result() for job in jobs]
        linker = "-Wl,-Bsymbolic,--no-undefined"
        run_tool([self._gxx, "-shared", linker, *objects, "-o", library, "-ldl", "-lrt"])

    @cached_property
    def _headers(self) -> str:
        """Covers what the prelude includes. It holds its files' paths, so those count too."""
        stand_ins = [f for f in sorted((_SIM / "include").rglob("*")) if f.is_file()]
        files = [f for f in stand_ins if f.suffix != ".cuh"] + [NATIVE / "include/cuco/fault.h"]
        return digest(self._version, *_CANDIDATE, *INCLUDES, *(f.read_bytes() for f in files))

    def _precompiled_prelude(self, options: list[str]) -> Path:
        def build(path: Path) -> None:
            header = _SIM / "include/cuco/sim/prelude.h"
            run_tool([self._gxx, *options, *INCLUDES, "-x", "c++-header", header, "-o", path])

        try:
            return cached(digest(self._headers, *options), "prelude.h.gch", build)
        except ToolError as error:
            message = error.rejection().message
            raise UserError(f"this g++ cannot build the simulator:\n{message}") from None

    def _run(self, arguments: list[str], folder: Path) -> None:
        try:
            run_tool([self._gxx, *arguments], folder)
        except ToolError as error:
            raise subset.rejection(error) from None


def dynamic_shared(names: list[str], path: Path) -> str:
    """Every `extern __shared__` array starts where the static shared memory ends."""
    lines = ['.section .tbss,"awT",%nobits', ".balign 1024"]
    for name in ("cuco_dynamic_shared", *names):
        lines += [f".globl {name}", f".hidden {name}", f".type {name},%tls_object", f"{name}:"]
    path.write_text("\n".join([*lines, ".zero 1\n"]))
    return str(path)

"""What a compiler must offer, and how its tools are run."""

import os
import re
import signal
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cuco_ray.errors import UserError
from cuco_ray.records import Rejection, Stage, Status
from cuco_ray.util.env import without_secrets

SOURCE_NAME = "candidate.cu"
RECORDED = "-DCUCO_SIM_RECORDED"  # a flag: the simulator then sees the kernels' arguments
TIME_LIMIT_S = 600
_MESSAGE_LIMIT = 3000


@dataclass(frozen=True)
class Target:
    """What a build will run on."""

    arch: str  # as after `sm_`: "80", "90a"; or "sim"
    proxy_gin_only: bool = False  # leave out the GIN back ends that need a NIC: it builds faster

    @classmethod
    def simulator(cls) -> "Target":
        return cls("sim")

    @property
    def simulated(self) -> bool:
        return self.arch == "sim"

    @property
    def has_tcgen05(self) -> bool:
        """The tensor-core instructions of sm_100 to sm_110, which no tile body uses."""
        return bool(re.fullmatch(r"1[01]\d[af]?", self.arch))


class Toolchain(Protocol):
    """Each method writes its scratch files beside its output, in a folder of its own."""

    nccl: str  # the version whose headers it builds against

    @property
    def fingerprint(self) -> str:
        """Changes whenever the same source could build differently: tools, flags, headers."""

    def compile(self, source: Path, object_file: Path, flags: Sequence[str] = ()) -> list[str]:
        """Returns the compiler's notices that the code will be slow, one line each.

        `flags` are spelt for nvcc. Raises Rejection when the source is at fault.
        """

    def link(self, object_file: Path, library: Path, others: Sequence[str] = ()) -> None:
        """`others` are arguments for g++. Raises Rejection when the source is at fault."""

    def build_runtime(self, library: Path) -> None:
        """Builds the library that implements native/runner/abi.h."""


class ToolError(Exception):
    """A compiler or linker refused its input; the argument is what it printed."""

    def rejection(self) -> Rejection:
        return Rejection(Status.COMPILE_ERROR, Stage.COMPILE, _first_errors(str(self)))


def naming(file: object, message: str) -> str:
    """Compilers know every source as SOURCE_NAME. This puts the user's own name in its place."""
    return message.replace(SOURCE_NAME, str(file))


def run_tool(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """Runs a tool and returns what it printed. Raises ToolError if it fails."""
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env={**without_secrets(), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,  # a compiler driver's children must end with it
        )
    except OSError as error:
        raise UserError(f"cannot run {command[0]}: {error.strerror}.") from None
    with process:
        try:
            output, _ = process.communicate(timeout=TIME_LIMIT_S)
        except subprocess.TimeoutExpired:
            raise ToolError(f"error: the compiler was stopped after {TIME_LIMIT_S} s") from None
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == 0:
        return output
    if "No space left on device" in output:
        raise UserError("the disk is full. Free some space, or set CUCO_RAY_CACHE to another disk.")
    raise ToolError(output)


def _first_errors(output: str) -> str:
    """Drops the warnings in front of the first error, and the cascade that follows it."""
    first = re.search(r"^.*\b(error|undefined reference)\b", output, re.MULTILINE)
    text = output[first.start() if first else 0 :].strip()
    return text if len(text) <= _MESSAGE_LIMIT else text[:_MESSAGE_LIMIT] + "\n[cut]"

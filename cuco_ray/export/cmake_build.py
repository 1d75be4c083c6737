"""Builds an export as its README says, with the tools that the judge uses."""

import fcntl
import shutil
from pathlib import Path

from cuco_ray.build.cuda_install import find_cuda
from cuco_ray.build.toolchain import ToolError, run_tool
from cuco_ray.errors import UserError


def build_export(folder: Path, target: str = "all", jobs: int = 4) -> Path:
    """Returns its `build` folder. One that is there already keeps its settings."""
    if not shutil.which("cmake"):
        raise UserError("cmake was not found. Install it, for example with `pip install cmake`.")
    cuda, built = find_cuda(), folder.absolute() / "build"
    tools = f"-DNCCL_HOME={cuda.nccl.parents[1]}", f"-DCMAKE_CUDA_COMPILER={cuda.nvcc}"
    try:
        with (folder / "CMakeLists.txt").open() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two builds in one folder would spoil each other
            given = () if (built / "CMakeCache.txt").exists() else tools
            run_tool(["cmake", "-S", built.parent, "-B", built, *given])
            run_tool(["cmake", "--build", built, "--target", target, "-j", str(jobs)])
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}") from None
    except ToolError as error:
        raise UserError(f"{folder} does not build:\n{error.rejection().message}") from None
    return built

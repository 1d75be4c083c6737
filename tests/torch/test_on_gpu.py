"""Exported packages, in a job of two processes, which may share one GPU."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from cuco_ray.build.cuda_install import find_cuda
from cuco_ray.judge.preflight.device_query import target_for
from cuco_ray.topology import Topology
from tests.export.building import succeed
from tests.torch.exports import BLOCK, export_regions, train

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")]

# Each is a job of its own, so that they compile side by side.
JOBS = (("by_hand", "opcheck"), ("eager",), ("compiled",), ("cuda_graph",), ("async_tp",))


def install(export, site):
    """What pip does, but with no build environment to download."""
    cuda = find_cuda()
    env = os.environ | {"NCCL_HOME": str(cuda.nccl.parents[1]), "CUDACXX": str(cuda.nvcc)}
    succeed(sys.executable, "setup.py", "build", "--build-lib", site, cwd=export, env=env)
    return site


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder, topology = tmp_path_factory.mktemp("block"), Topology("shared", 1, 2)
    # In a process of its own, because it forks and this one may have used the GPU.
    succeed(
        sys.executable,
        "-m",
        "cuco_ray",
        "import",
        BLOCK,
        "--out",
        folder / "in",
        cwd=BLOCK.parents[1],
    )
    exports = export_regions(folder / "in", folder, topology, target_for(topology).arch)
    sharing = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_CTAS": "8"}
    sharing |= {"TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1"}
    with ThreadPoolExecutor(len(JOBS)) as pool:
        sites = list(pool.map(lambda export: install(export, export / "site"), exports))
        started = [pool.submit(train, folder, sites, "cuda", job, 120, **sharing) for job in JOBS]
    return {check: future for job, future in zip(JOBS, started, strict=True) for check in job}


@pytest.mark.parametrize("check", [check for job in JOBS for check in job])
def test_the_swapped_block_matches_the_original(jobs, check):
    shown = jobs[check].result()
    print(shown)
    assert f"{check}: right" in shown

"""The `cluster` topology with real NCCL between two Ray nodes, which take turns on one GPU."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest

from tests.fakes.cluster import ROOT, ray_nodes

LABEL = "time-sliced GPU, for correctness only"
KEYS = [
    *("topology.kind=cluster", "topology.time_sliced=true", "proposer=template", "dims.n=65536"),
    *("search.generations=1", "search.population=2", "search.finalists=1"),
    *("judge.time_rounds=3", "judge.confirm_rounds=6", "judge.soak_rounds=4"),
    *("judge.simulate_first=false", "judge.timeout_s=20", "workers.wait_s=10"),
]
LIMIT_S = float(os.environ.get("CUCO_RAY_TEST_LIMIT_S", 600))


@pytest.mark.gpu
def test_a_search_from_a_head_without_a_gpu_on_two_nodes_that_have_one(tmp_path):
    out, log = tmp_path / "run", tmp_path / "log"
    card = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    command = [sys.executable, "-m", "cuco_ray", "run", ROOT / "examples/scale_and_gather"]
    with ray_nodes(num_cpus=6) as nodes, log.open("w") as file:
        ids = [nodes.add(card, num_cpus=4, num_gpus=1) for _ in range(2)]
        blind = nodes.env | {"CUDA_VISIBLE_DEVICES": "", "PYTHONUNBUFFERED": "1"}
        try:
            streams = {"stdout": file, "stderr": file}
            command += ["--out", out, *KEYS]
            subprocess.run(command, env=blind, timeout=LIMIT_S, check=True, **streams)
        finally:
            print(printed := log.read_text())

    summary = json.loads((out / "summary.json").read_text())
    assert (summary["state"], summary["label"], summary["simulated"]) == ("finished", LABEL, False)
    assert all(id[:6] in printed for id in ids)
    candidates = pd.read_parquet(out / "candidates.parquet")
    assert candidates.generation.tolist() == [0, 0, 1, 1]
    assert set(candidates.status) == {"verified"}, candidates.message.tolist()
    assert set(candidates.backend.dropna()) == {"lsa"}  # one card has no GIN between processes
    assert set(pd.read_parquet(out / "measurements.parquet")["rank"]) == {0, 1}

"""The codecs on seeded patterns and shapes, in the simulator and on a GPU."""

import random
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

from cuco_ray.judge import LocalJudge
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.topology import Topology
from cuco_ray.workload import load_workload
from tests.sim.steps import assert_verified

HERE = Path(__file__).parent
TYPES, PATTERNS = range(3), range(6)
NORMAL, COUNTING = 0, 5


def shapes(base):
    """For each type: a size that has a ratio; each pattern on dense rows, and on ragged ones."""
    rng = random.Random(0)
    found = [base | {"type": type} for type in TYPES]
    found += [base | {"type": type, "pattern": COUNTING, "rows": 256} for type in TYPES[:2]]
    for type, pattern in product(TYPES, PATTERNS):
        common = base | {"type": type, "pattern": pattern}
        cols = rng.choice([1, 7, 24, 131, 1025])
        ragged = {"cols": cols, "pitch": cols + rng.choice([0, 8, 3]), "skew": rng.randrange(3)}
        found += [common | {"rows": 13, "cols": 248}, common | {"rows": rng.randint(1, 5)} | ragged]
    return tuple(found)


def source(compression, slack=0):
    defines = f"#define COMPRESSION {compression}\n#define SLACK {slack}\n"
    return defines + (HERE / "round_trip.cu").read_text()


@pytest.fixture(scope="module", params=["sim", pytest.param("shared", marks=pytest.mark.gpu)])
def judge(request):
    topology = Topology(request.param, 1, 2)
    workload = load_workload(HERE / "patterns", topology)
    smallest = workload.dims | {"rows": 1}
    workload = replace(
        workload, dims=smallest, sim_dims=smallest, check_dims=shapes(dict(workload.dims))
    )
    with LocalJudge(workload, topology, JudgeSettings(simulate_first=False)) as judge:
        judge.prebuild(map(source, ("lossless", "fp8")))
        yield judge


def test_lossless_returns_every_bit_within_its_size(judge):
    assert_verified(judge.check(source("lossless"), seed=1))


def test_fp8_rounds_to_the_nearest_and_only_once(judge):
    assert_verified(judge.check(source("fp8"), seed=1))


@pytest.mark.parametrize("judge", ["sim"], indirect=True)
def test_a_packet_past_its_size_would_be_noticed(judge):
    assert "assert" in judge.check(source("lossless", slack=-300_000), seed=1).message.lower()

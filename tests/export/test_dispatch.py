"""An export's runtime and programs, run in the simulator through the C API."""

import re
from dataclasses import replace

import pytest

from cuco_ray.errors import UserError
from cuco_ray.export.adapter import adapter_source
from cuco_ray.export.judging import ExportJudge
from cuco_ray.judge.runner.fork_server import ForkServer
from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.records import Status
from cuco_ray.util.files import write_folder
from cuco_ray.workload import load_workload
from tests.export.simulated import Ranks, build_for_simulator
from tests.export.three_programs import (
    CHUNKED,
    HOST,
    LSA,
    NODE,
    TWO_NODES,
    export_of_three,
    workload_of_three,
)

SIZES = (10, 100, 1000, 3000)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The export's folder, and its library."""
    folder, files = tmp_path_factory.mktemp("export") / "three", export_of_three()
    write_folder(folder, files)
    adapter = adapter_source(folder, [{"n": n} for n in SIZES])
    return folder, build_for_simulator(files, folder / "build", adapter)


@pytest.fixture(scope="module")
def server():
    with ForkServer(Ranks, env={}) as server:
        yield server


@pytest.fixture(scope="module")
def call(built, server):
    folder, library = built

    def call(largest, sizes, topology=NODE, **environment):
        """The program at each size, and rank 1's log. Both ranks must be right, and agree."""
        given = {"LOG": f"{folder}/log", "LARGEST": str(largest), "FAULT": ""}
        given["SIZES"] = " ".join(map(str, sizes))
        server.call("run", library, topology, given | environment)
        logs = [(folder / f"log{rank}").read_text() for rank in range(2)]
        first, second = (re.findall(r"^step \d+ right: (.*)", log, re.MULTILINE) for log in logs)
        assert first == second
        assert "wrong:" not in "".join(logs)
        return first, logs[1]

    return call


def test_where_it_was_judged_it_follows_the_run_and_keeps_host_cu_in_doubt(call):
    expected = {5: HOST, 10: HOST, 50: HOST, 100: CHUNKED, 500: HOST, 1000: LSA, 2000: LSA}
    ran, log = call(3000, [*expected, 3000, 1000], DEVICE="some GPU")
    assert ran == [*expected.values(), CHUNKED, LSA]
    assert "its choices stand" in log
    assert "pools: 4" in log  # x, y, and the winner's two; `spare` and other workspaces are not


@pytest.mark.parametrize(("largest", "device"), [(3000, "another GPU"), (2500, "some GPU")])
def test_elsewhere_it_measures_first(call, largest, device):
    ran, log = call(largest, [5, 10, 500, largest], DEVICE=device)
    assert ran == [HOST, LSA, LSA, LSA]
    assert f"at n={largest}, #1 winner is right" in log


@pytest.mark.parametrize(
    ("fault", "expected", "said"),
    [
        ("wrong", [CHUNKED] * 4, "winner is not used: at n=1000, its y differs from host.cu's"),
        ("throws", [LSA, LSA, LSA, CHUNKED], "not used from there up: no room"),
        ("slow", [CHUNKED, CHUNKED, LSA, LSA], "at n=100, #2 overlapped.cu"),
    ],
)
def test_a_fault_on_one_rank_turns_all_ranks_away(call, fault, expected, said):
    ran, log = call(3000, [100, 500, 1000, 3000], FAULT=fault)
    assert ran == expected
    assert said in log


def test_a_program_that_cannot_run_here_is_left_out(call):
    ran, log = call(3000, [1000], TWO_NODES)
    assert ran == [CHUNKED]
    assert "uses only LSA" in log
    ran, log = call(3000, [1000], NO_DEVICE_API="1")
    assert ran == [CHUNKED]
    assert "no device API" in log
    assert "pools: 0" in log


def test_a_program_that_only_launches_faster_gives_way_to_host_cu(call):
    ran, log = call(3000, [1000], TWO_NODES, FAULT="host launches slowly")
    assert ran == [HOST]
    assert "at n=1000, host.cu runs: the best other is 0." in log


def test_a_program_can_be_forced(call):
    assert call(3000, [1, 3000], CUCO_PROGRAM="1")[0] == [LSA, LSA]
    assert "error: CUCO_PROGRAM must be" in call(3000, [1], CUCO_PROGRAM="3")[1]
    assert "error: #1 winner: it uses only LSA" in call(3000, [1], TWO_NODES, CUCO_PROGRAM="1")[1]


def test_a_graph_gets_a_sound_program_in_place_of_a_host_cu_that_waits(call):
    judged = {"DEVICE": "some GPU", "FAULT": "announces"}
    assert "the winner runs" not in call(3000, [5], **judged)[1]
    assert "the winner runs" in call(3000, [5], CAPTURING="1", **judged)[1]


def test_ordinary_pointers_are_borrowed_or_copied_and_always_tried_first(call):
    ran, log = call(3000, [5, 1000, 3000, 1000], BY_POINTER="1", DEVICE="some GPU")
    assert ran == [HOST, LSA, LSA, LSA]
    assert "at n=3000, #1 winner is right" in log
    for number, name, pools in (("0", HOST, 0), ("1", LSA, 2), ("2", CHUNKED, 2)):
        ran, log = call(3000, [7, 3000], BY_POINTER="1", CUCO_PROGRAM=number)
        assert ran == [name] * 2
        assert f"pools: {pools}" in log  # only overlapped.cu needs a symmetric x and y


def test_a_program_that_keeps_a_pointer_is_found_out(call):
    ran, log = call(3000, [1000], BY_POINTER="1", FAULT="keeps")
    assert ran == [CHUNKED]
    assert "winner is not used: at n=10, its y differs" in log
    _, log = call(3000, [1000], BY_POINTER="1", FAULT="host keeps")
    assert "error: host.cu's outputs change when its buffers move" in log
    assert call(3000, [1000], FAULT="host keeps")[0] == [LSA]


@pytest.fixture
def judged(built, server):
    folder, library = built
    workload = workload_of_three()
    # The stand-ins cannot tell that a stream is being captured.
    workload = replace(workload, sim_dims={**workload.dims, "n": SIZES[-1]}, graph=False)

    def judged(with_check_stage=False, **given):
        """That stage would take the pools, which stand in for workspaces, for buffers."""
        return server.call("judge", library, workload, NODE, folder, with_check_stage, given)

    return judged


def test_the_judge_checks_and_times_the_library_at_each_size(judged):
    found = judged(FAULT="slow")
    assert found.rejection is None
    ran = [(size.dims["n"], size.program) for size in found.sizes]
    assert ran == list(zip(SIZES, [CHUNKED, CHUNKED, LSA, LSA], strict=True))
    speedups = [size.verdict.speedup.value for size in found.sizes]
    assert speedups[:2] == pytest.approx([2, 2], rel=0.1)  # pauses of 400 and 200 microseconds
    assert min(speedups[2:]) > 4
    assert "at n=3000, #1 winner is right" in found.report[-1]


def test_the_judge_rejects_a_library_that_is_made_to_run_a_wrong_program(judged):
    found = judged(FAULT="wrong", CUCO_PROGRAM="1")
    assert [size.verdict.verified for size in found.sizes] == [True, True, False, False]
    assert found.rejection.status is Status.WRONG_RESULT
    assert "rank 1's output 'y' is wrong" in found.rejection.message


@pytest.mark.parametrize("fault", ["", "at one"])
def test_the_check_stage_finds_what_the_listed_sizes_miss(judged, fault):
    found = judged(with_check_stage=True, FAULT=fault, CUCO_PROGRAM="2")
    assert [size.verdict.verified for size in found.sizes] == [True] * len(SIZES)
    assert "n=1: rank 0's output" in found.rejection.message if fault else not found.rejection


def test_an_export_is_judged_only_as_its_own_workload(built, tmp_path):
    other = load_workload("gemm_rs", NODE)
    with pytest.raises(UserError, match="is an export of scale_and_gather, whose buffers"):
        ExportJudge(other, NODE, JudgeSettings(), [built[0]])
    with pytest.raises(UserError, match=r"export\.json: No such file"):
        ExportJudge(other, NODE, JudgeSettings(), [tmp_path])

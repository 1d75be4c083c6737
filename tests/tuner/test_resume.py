"""Stopping a run and going on with it, on the fake context."""

import json
import re
import resource
import shutil
import signal
from contextlib import closing, contextmanager
from itertools import count

import pandas as pd
import pytest

from cuco_ray.config import load_config
from cuco_ray.errors import UserError
from cuco_ray.results.replay_log import TAPE, ReplayLog
from cuco_ray.tuner.callbacks import Callback
from cuco_ray.tuner.run import resume, run
from cuco_ray.util.paths import CONFIGS
from tests.fakes.context import FakeJudge
from tests.fakes.inline import InlineBackend, inline
from tests.fakes.landscape import TOY
from tests.fakes.messages_server import KEY, Refuse, Say
from tests.fakes.scripts import DIRECTIVE, diligent, new_code

pytestmark = pytest.mark.slow


def go_on(folder, *keys):
    """As the run's own user does, who names its LLM again."""
    stored = (folder / "config.yaml").read_text() if (folder / "config.yaml").exists() else ""
    named = [
        f"llm.{key}={value}" for key, value in re.findall(r"(base_url|api_key_file): (.*)", stored)
    ]
    summary = resume(folder, [*named, *keys], backend=inline())
    return summary, pd.read_parquet(folder / "candidates.parquet").set_index("id")


@pytest.fixture
def evaluations(monkeypatch):
    seeds, evaluate = [], FakeJudge.evaluate
    monkeypatch.setattr(
        FakeJudge, "evaluate", lambda _, b, seed, c: seeds.append(seed) or evaluate(_, b, seed, c)
    )
    return seeds


@pytest.mark.parametrize(
    "keys",
    [
        "proposer=auto",
        "search.strategy=map_elites",
        "search.strategy=world_model",
        "proposer=advisor",
    ],
)
def test_a_run_cut_anywhere_ends_as_if_it_had_not_been(search, llm, evaluations, tmp_path, keys):
    def script(request):
        fails = request.task == "candidate" and request.candidate % 3 == 0
        return new_code(request, "// does not compile") if fails else diligent(request)

    llm.script = script
    more = ["search.generations=3", "search.lag=3", "llm.lessons_every=1", keys]
    whole, expected = search(*llm.keys, *more)
    lines = (whole.folder / TAPE).read_text().splitlines(keepends=True)
    judged, asked = len(evaluations), len(llm.requests)

    for cut in (len(lines) // 2, len(lines) - 2):
        folder = shutil.copytree(whole.folder, tmp_path / f"cut{cut}")
        (folder / TAPE).write_text("".join(lines[:cut]) + lines[cut][:20])
        kept = [json.loads(line) for line in lines[:cut]]
        evaluations.clear()
        llm.requests.clear()
        summary, table = go_on(folder)
        pd.testing.assert_frame_equal(table, expected)
        assert summary.best == whole.best
        assert len(llm.requests) == asked - sum(name.startswith("answer/") for name, _ in kept)
        assert len(evaluations) == judged - sum(
            value["candidate"]["id"] > 0 and value["verdict"]["stage"] not in ("lint", "compile")
            for name, value in kept
            if name.startswith("verdict/")
        )
        assert (folder / "lessons.md").exists()


def test_a_finished_run_can_be_extended(search, evaluations):
    first, before = search("search.generations=2", "search.population=6", "search.lag=2")
    evaluations.clear()
    _, after = go_on(first.folder, "search.generations=3")
    assert after.groupby("generation").size().tolist() == [6, 6, 6, 6]
    assert after.source[before.index].tolist() == before.source.tolist()
    assert after.status[5] == "wrong_result"  # it failed its soak in the first finals
    assert len(evaluations) == 6 + 1 + 1 + 1  # then the old winner, the new one and overlapped.cu


def test_finalists_are_timed_again_only_where_the_clock_is_noisy(tmp_path, evaluations):
    class Noisy(InlineBackend):
        @contextmanager
        def open_pipeline(self, *arguments):
            with super().open_pipeline(*arguments) as pipeline:
                pipeline.simulated = False
                yield pipeline

    keys = "topology.kind=sim", "proposer=template", "search.generations=3", "search.population=6"
    counts = []
    for kind in (InlineBackend, Noisy):
        evaluations.clear()
        run(TOY, load_config(overrides=keys), tmp_path / kind.__name__, None, inline(kind=kind))
        counts.append(len(evaluations))
    assert counts[1] - counts[0] == 3


def test_a_run_finds_its_profile_from_any_folder(search, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text((CONFIGS / "hardware/h100.yaml").read_text())
    summary, _ = search("search.generations=0", "topology.profile=mine.yaml")
    monkeypatch.chdir(summary.folder)
    resumed = resume(summary.folder, backend=inline())
    assert resumed.topology.profile == str(tmp_path / "mine.yaml")


def test_a_higher_budget_brings_the_llm_back(search, llm):
    first, before = search(*llm.keys, "llm.budget_usd=0.01", "search.lag=1")
    assert set(before[before.generation == 1].origin) == {"template"}
    _, after = go_on(first.folder, "llm.budget_usd=5", "search.generations=2")
    assert after[after.generation > 0].origin.tolist() == ["template"] * 4 + ["llm"] * 4


def test_what_was_spent_before_counts_towards_the_cap(search, llm):
    first, _ = search(*llm.keys, "llm.max_tokens=1000", "llm.budget_usd=0.15", "search.lag=1")
    summary, _ = go_on(first.folder, "search.generations=6")
    assert first.llm_usd < summary.llm_usd == pytest.approx(llm.usd)
    assert len(llm.requests) < 24
    assert summary.llm_usd <= 0.15


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("key", r"HTTP 401: invalid x-api-key \[the key\].*llm.api_key_file"),
        ("model", "HTTP 404.*check llm.model"),
        ("limit", "HTTP 429.*spend limit"),
    ],
)
def test_a_fatal_refusal_stops_the_run_at_once_and_it_can_go_on(
    search, llm, tmp_path, fault, cause
):
    folder = tmp_path / "run0"
    if fault == "key":
        (tmp_path / "key").write_text("another-dummy-key")
    if fault == "limit":
        llm.script = lambda _: Refuse(
            429, "rate_limit_error", "No.", "enforced_spend_limit_reached"
        )
    model = "claude-opus-5-6" if fault == "model" else "claude-sonnet-5-6"
    with pytest.raises(UserError, match=cause):
        search(*llm.keys, "search.population=8", f"llm.model={model}")
    stopped = json.loads((folder / "summary.json").read_text())
    assert (stopped["state"], stopped["llm_usd"]) == ("failed", 0)
    assert len(llm.requests) <= 4

    (tmp_path / "key").write_text(KEY)
    llm.script = diligent
    _, table = go_on(folder, "llm.model=claude-sonnet-5-6")
    assert table[table.generation == 1].status.tolist() == ["verified"] * 8


def test_resume_refuses_what_would_make_it_another_run(search, toy, tmp_path):
    folder = search("search.generations=1", "search.population=1", workload=toy)[0].folder
    files = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    with pytest.raises(UserError, match=r"search\.seed cannot change"):
        go_on(folder, "search.seed=1")
    with pytest.raises(UserError, match="cannot be below 1"):
        go_on(folder, "search.generations=0")
    with pytest.raises(UserError, match="has no tape"):
        go_on(tmp_path)
    with (
        closing(ReplayLog.of_earlier_run(folder)),
        pytest.raises(UserError, match="another cuco-ray"),
    ):
        go_on(folder)
    (toy / "host.cu").write_text("// changed\n")
    with pytest.raises(UserError, match="toy has changed"):
        go_on(folder)
    assert files == {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_an_outage_stops_the_run_and_leaves_its_other_attempts_for_a_resume(search, llm, tmp_path):
    llm.script = lambda _: Refuse(529, "overloaded_error", "Overloaded")
    with pytest.raises(UserError, match=r"HTTP 529.*resume when it is back"):
        search(*llm.keys, "llm.retries=0", "search.population=12", "search.lag=1")
    llm.script = diligent
    _, table = go_on(tmp_path / "run0")
    statuses = table[table.origin == "llm"].status.tolist()
    assert statuses == ["lint_error"] * 5 + ["verified"] * 7


def test_of_two_twins_one_is_judged_even_if_the_run_was_cut_while_it_was(search, llm):
    same = f"{DIRECTIVE}\n```\nint same = 1;\n```"
    llm.script = lambda request: Say(same, seconds=0.5 * (request.candidate == 6))
    whole, table = search(*llm.keys, "search.population=2")
    assert table.status[[6, 7]].tolist() == ["lint_error", "verified"]
    lines = (whole.folder / TAPE).read_text().splitlines(keepends=True)
    kept = [line for line in lines if not line.startswith(('["verdict/7/', '["verdict/finals'))]
    (whole.folder / TAPE).write_text("".join(kept))
    assert go_on(whole.folder)[1].status[[6, 7]].tolist() == ["lint_error", "verified"]


@pytest.mark.parametrize("room", [0, 6, 10])
def test_a_run_that_fills_the_disk_goes_on_when_there_is_room(search, llm, tmp_path, room, capsys):
    """After so many verdicts, the tape's next line fits only in part."""
    keys = *llm.keys, "search.lag=1", "llm.lessons_every=1"
    whole, expected = search(*keys)
    verdicts, limits = count(), resource.getrlimit(resource.RLIMIT_FSIZE)

    class Filling(Callback):
        def on_verdict(self, candidate, verdict):
            if next(verdicts) == room:
                size = (tmp_path / "run1" / TAPE).stat().st_size
                resource.setrlimit(resource.RLIMIT_FSIZE, (size + 100, limits[1]))

    llm.requests.clear()
    try:
        with pytest.raises(UserError, match=r"cannot write .*run1"):
            search(*keys, callback=Filling())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(pd.read_parquet(tmp_path / "run1/candidates.parquet")) > min(room, 9)

    summary, table = go_on(tmp_path / "run1")
    pd.testing.assert_frame_equal(table, expected)
    assert (summary.best, summary.llm_calls) == (whole.best, len(llm.requests))
    for name in ("lessons.md", "search.json"):
        assert (summary.folder / name).read_text() == (whole.folder / name).read_text()
    assert not list(summary.folder.glob(".*"))


def test_a_run_goes_on_after_ctrl_c(search, tmp_path):
    class Impatient(Callback):
        def on_verdict(self, candidate, verdict):
            if candidate.id == 8:
                signal.raise_signal(signal.SIGINT)

    _, expected = search("search.generations=2")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            search("search.generations=2", callback=Impatient())
    finally:
        signal.signal(signal.SIGINT, before)
    assert 8 in pd.read_parquet(tmp_path / "run1/candidates.parquet").id.tolist()
    pd.testing.assert_frame_equal(go_on(tmp_path / "run1")[1], expected)

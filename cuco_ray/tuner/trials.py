"""Every verdict of a run: each gets a name and a seed of its own, and is made only once."""

import asyncio
from collections import Counter
from collections.abc import Container
from dataclasses import replace
from enum import Enum, auto
from heapq import nlargest
from random import Random
from typing import NamedTuple

from cuco_ray.cluster.pipeline import Pipeline
from cuco_ray.config import Config
from cuco_ray.lowering.schedules import LOW_LATENCY
from cuco_ray.propose.dedup import Deduplicator, is_duplicate
from cuco_ray.records import (
    ALWAYS,
    IN_A_HEAT,
    JUDGE_VERSION,
    Calibration,
    Candidate,
    Origin,
    Stage,
    Status,
    Trial,
    Verdict,
)
from cuco_ray.results import ConfirmedResult
from cuco_ray.search import choose_winner, first_confirmed, fitness
from cuco_ray.tuner.outcome import FINALS, OUTCOME, RunOutcome, TrialRecord
from cuco_ray.tuner.recorder import RunRecorder

_CONTENDERS = 500  # the finals never go further down than this


class _Kind(Enum):
    BASELINE = auto()
    PLAIN = auto()
    COMPRESSED = auto()


def _kind(candidate: Candidate) -> _Kind:
    if candidate.origin is Origin.BASELINE:
        return _Kind.BASELINE
    return _Kind.COMPRESSED if candidate.compressed else _Kind.PLAIN


class _Entry(NamedTuple):
    """All that is held of a candidate, so that memory stays flat. The rest is on the tape."""

    offset: int  # of its latest record
    speedup: float  # 0 unless verified
    kind: _Kind
    times_judged: int


class TrialStore:
    def __init__(self, pipeline: Pipeline, recorder: RunRecorder, config: Config) -> None:
        self._pipeline, self._recorder, self._config = pipeline, recorder, config
        self._latest: dict[int, _Entry] = {}
        self._confirmations: Counter[int] = Counter()
        # Only the LLM can repeat itself, and a fingerprint costs the driver a parse.
        self._deduplicator = Deduplicator() if config.proposer == "llm" else None
        self._opened = asyncio.Event()
        self._host: Trial

    def open(self, host: Candidate, calibration: Calibration) -> None:
        if self._deduplicator:
            self._deduplicator.complaint(host)
        self._host = Trial(host, calibration.baseline)
        self._recorder.open(host, calibration)
        self._opened.set()

    async def judge(
        self, candidate: Candidate, confirm_above: float | None, complaint: str | None = None
    ) -> Verdict:
        """A complaint is the lint stage's verdict already, as is being a duplicate."""
        before = self._latest.get(candidate.id)
        name = f"{candidate.id}/{before.times_judged if before else 0}"
        return await self._evaluate(name, candidate, confirm_above, complaint)

    def get(self, id: int) -> Trial:
        """The candidate's last draft, with its latest verdict."""
        if id == self._host.candidate.id:
            return self._host
        latest = self._read(id)
        return Trial(latest.candidate, latest.verdict)

    async def run_finals(self, attempts: int) -> RunOutcome:
        """A run has finals again when it is extended, and when a newer judge resumes it."""
        self._recorder.begin_finals()
        tape, finals = self._recorder.tape, f"finals-{attempts}-v{JUDGE_VERSION}"
        outcome = earlier = tape.get(OUTCOME + finals, RunOutcome)
        if outcome is None:
            outcome = await self._hold(finals)
        if outcome.best is not None and self._pipeline.simulated:
            nvcc = await self._pipeline.build_as_cuda(outcome.best.candidate.source)
            outcome = replace(outcome, nvcc=nvcc)
        if outcome != earlier:
            tape.append(OUTCOME + finals, outcome)
        return outcome

    def finalists(self) -> list[Candidate]:
        """The fastest candidate of each of the `search.finalists` fastest strategies or files.

        The schedule for small sizes is added, however slow it is at `dims`.
        """
        found: dict[str, Candidate] = {}
        for id, verdict in self._fastest({_Kind.PLAIN, _Kind.COMPRESSED}).items():
            candidate = self._read(id).candidate
            has_room = len(found) < self._config.search.finalists
            if fitness(verdict) and (has_room or candidate.name == LOW_LATENCY.name):
                found.setdefault(candidate.name, candidate)
        return list(found.values())

    async def _hold(self, finals: str) -> RunOutcome:
        tape = self._recorder.tape
        for name, past in tape.scan(FINALS, TrialRecord):  # a failed soak still counts
            id = past.candidate.id
            is_known = id in self._latest and self._read(id).candidate == past.candidate
            if is_known and f"/{finals}/" not in name:
                self._index(tape.offset_of(name), past.candidate, past.verdict)

        async def confirm(id: int, above: float = ALWAYS) -> Verdict:
            name = f"{finals}/{id}/{self._confirmations[id]}"
            self._confirmations[id] += 1
            return await self._evaluate(name, self._read(id).candidate, above, again=True)

        async def measure(id: int) -> Verdict:
            """An earlier winner may stand on this verdict alone."""
            holders = self._recorder.outcome.best, self._recorder.outcome.best_uncompressed
            is_holder = any(holder and holder.candidate.id == id for holder in holders)
            if self._pipeline.simulated and not is_holder:  # its clock has no noise to rank anew
                return self._read(id).verdict
            return await confirm(id, ALWAYS if is_holder else IN_A_HEAT)

        async def choose(kinds: Container[_Kind], finalists: int) -> int | None:
            settings = finalists, self._config.judge.min_gain
            winner = await choose_winner(self._fastest(kinds), confirm, *settings, measure)
            before = self._recorder.outcome  # without any that these finals have rejected
            holder = before.best if _Kind.COMPRESSED in kinds else before.best_uncompressed
            return self._faster(winner, self._if_it_stands(holder))

        async with asyncio.TaskGroup() as tasks:
            baselines = self._fastest({_Kind.BASELINE})
            overlapped = tasks.create_task(first_confirmed(baselines, confirm))
            best = plain = await choose(
                {_Kind.PLAIN, _Kind.COMPRESSED}, self._config.search.finalists
            )
            if best is not None and self._latest[best].kind is _Kind.COMPRESSED:
                plain = await choose({_Kind.PLAIN}, finalists=1)
                best = self._faster(plain, best)
        return RunOutcome(
            self._result(best), self._result(plain), self._result(overlapped.result())
        )

    def _if_it_stands(self, winner: ConfirmedResult | None) -> int | None:
        """The id of an earlier winner that this judge's latest verdict confirms as a gain."""
        if winner is None or (id := winner.candidate.id) not in self._latest:
            return None
        latest = self._read(id)
        speedup = latest.verdict.speedup if latest.verdict.confirmed else None
        gains = speedup is not None and speedup.low > 1 + self._config.judge.min_gain
        return id if gains and latest.judge_version == JUDGE_VERSION else None

    def _faster(self, *ids: int | None) -> int | None:
        known = (id for id in ids if id is not None)
        return max(known, key=lambda id: self._latest[id].speedup, default=None)

    def _fastest(self, kinds: Container[_Kind]) -> dict[int, Verdict]:
        ids = (id for id, entry in self._latest.items() if entry.kind in kinds)
        fastest = nlargest(_CONTENDERS, ids, key=lambda id: (self._latest[id].speedup, -id))
        return {
            id: replace(self._read(id).verdict, rounds=(), waits=(), spans=()) for id in fastest
        }

    def _result(self, id: int | None) -> ConfirmedResult | None:
        return None if id is None else self._read(id).as_result()

    def _read(self, id: int) -> TrialRecord:
        return self._recorder.tape.read_at(self._latest[id].offset, TrialRecord)

    def _index(self, offset: int, candidate: Candidate, verdict: Verdict) -> None:
        before = self._latest.get(candidate.id)
        times = 1 + (before.times_judged if before else 0)
        self._latest[candidate.id] = _Entry(offset, fitness(verdict) or 0, _kind(candidate), times)

    async def _evaluate(
        self,
        name: str,
        candidate: Candidate,
        confirm_above: float | None,
        complaint: str | None = None,
        again: bool = False,
    ) -> Verdict:
        recalled = self._recorder.recall(name, candidate)
        verdict = recalled.verdict if recalled else None
        # On a resume, a recalled duplicate must not take the place of the original that it lost to.
        if self._deduplicator and not again and not (verdict and is_duplicate(verdict)):
            complaint = complaint or self._deduplicator.complaint(candidate)
        if verdict is None:
            if complaint is not None:
                verdict = Verdict(
                    Status.LINT_ERROR, Stage.LINT, self._pipeline.simulated, complaint
                )
            else:
                seed = Random(f"{self._config.search.seed}/{name}").getrandbits(31)
                is_screened = again and self._read(candidate.id).judge_version == JUDGE_VERSION
                verdict = await self._pipeline.judge(candidate, seed, confirm_above, is_screened)
            await self._opened.wait()  # a rejection by the compiler can come before the calibration
            offset = self._recorder.record(name, candidate, verdict)
        else:
            offset = self._recorder.tape.offset_of(f"verdict/{name}")
        self._index(offset, candidate, verdict)
        return verdict

"""The search loop: generation 0, the generations, the finals.

Verdicts are recorded as they arrive, but reach the search in id order and at a fixed lag, and so
does the LLM's advice. What the search knows when it makes a plan therefore does not depend on
which actor was quicker, and a resumed run makes the same plans.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from cuco_ray.cluster.metrics import RunProgress
from cuco_ray.cluster.pipeline import Pipeline
from cuco_ray.llm.gateway import ServiceError
from cuco_ray.propose.agent.agent import Agent
from cuco_ray.propose.agent.history import PromptHistory
from cuco_ray.propose.registry import StrategyRegistry
from cuco_ray.records import ALWAYS, Calibration, Candidate, EditRequest, Origin, Plan, Trial
from cuco_ray.search import EarlyStop, Search, fitness
from cuco_ray.tuner.malloc_trim import give_back_freed_memory
from cuco_ray.tuner.outcome import TrialRecord
from cuco_ray.tuner.recorder import RunRecorder
from cuco_ray.tuner.resolved_run import ResolvedRun
from cuco_ray.tuner.trials import TrialStore

# A confirmation costs about three evaluations, so a lead that may be mere noise does not get one.
CONFIRM_MARGIN = 0.02
_LONG_RUN = 200  # attempts

OnDone = Callable[[], None]
"""Takes in the result of some work, when its turn has come."""


@dataclass(frozen=True)
class _PendingWork:
    is_attempt: bool  # or else a question to the LLM, which does not count towards the lag
    task: asyncio.Task[OnDone]


@dataclass
class Controller:
    resolved: ResolvedRun
    pipeline: Pipeline
    recorder: RunRecorder
    trials: TrialStore
    search: Search
    registry: StrategyRegistry
    history: PromptHistory

    def __post_init__(self) -> None:
        self.config, self.agent_config = self.resolved.config, self.resolved.agent_config
        self._agent: Agent | None = None
        self._early_stop: EarlyStop | None = None
        self._in_flight: deque[_PendingWork] = deque()
        self._attempts_in_flight = 0
        self._best_told = 1 + self.config.judge.min_gain

    async def run(self, host: Candidate, generation_zero: Sequence[Plan | Candidate]) -> None:
        # It ends with the event loop.
        self._metrics = asyncio.create_task(self.pipeline.publish(self._progress))
        try:
            async with asyncio.TaskGroup() as self._tasks:
                await self._begin(host, generation_zero)
                attempts = await self._evolve(first_id=1 + len(generation_zero))
                self._tasks.create_task(self._draw_last_lessons(attempts))
                outcome = await self.trials.run_finals(attempts)
        except ExceptionGroup as errors:
            error: Exception = errors
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            raise error from error.__cause__
        self.recorder.finish(outcome)

    async def _begin(self, host: Candidate, generation_zero: Sequence[Plan | Candidate]) -> None:
        self._untold_seeds = {plan.id for plan in generation_zero if isinstance(plan, Plan)}
        before = self.recorder.tape.get("verdict/host", TrialRecord)  # a resume times as it did
        calibrating = self.pipeline.calibrate(mode=before.verdict.launch_mode if before else None)
        for attempt in generation_zero:
            # The user's own files get the whole cascade, however slow they are.
            is_users = isinstance(attempt, Candidate) and attempt.origin is Origin.USER
            self._start(self._attempt(attempt, ALWAYS if is_users else None))
        if self.agent_config is not None:
            await self.pipeline.connect(self.agent_config.access)
        self.trials.open(host, measured := await calibrating)
        self.history.add(self.trials.get(host.id))
        if self.resolved.manifest.stops_early:
            self._early_stop = self._stopping_rule(measured)
        if self.agent_config is not None:
            send = partial(self.pipeline.complete, self.agent_config.access)
            parts = self.recorder, self.search, self.registry, self.history
            self._agent = Agent(self.agent_config, measured, send, *parts)
            await self._drain_until(attempts=0)  # the first prompt needs measurements

    async def _evolve(self, first_id: int) -> int:
        """Returns how many attempts it made."""
        settings = self.config.search
        total, index = settings.generations * settings.population, 0
        if total > _LONG_RUN:
            give_back_freed_memory()
        while index < total:
            await self._drain_until(attempts=settings.lag - 1)
            if await self._should_stop():
                break
            for question in self._agent.questions(index) if self._agent else ():
                if index == 0:
                    (await question())()
                elif index + settings.lag < total:  # or its answer would come too late
                    self._start(question(), is_attempt=False)
            if not self._plan(first_id + index, 1 + index // settings.population, index):
                break
            index += 1
        await self._drain_until(attempts=0)
        return index

    def _stopping_rule(self, measured: Calibration) -> EarlyStop:
        """host.cu is timed afresh on a resume, but the rule must stay as it was."""
        if rule := self.recorder.tape.get("early_stop", EarlyStop):
            return rule
        host_ms, floor_ms = measured.baseline.ms, measured.floor_ms
        writes = self.agent_config is not None and not self.agent_config.only_advises
        rule = EarlyStop(
            host_ms / floor_ms if host_ms and floor_ms else None,
            self.config.search.population * (2 if writes else 1),  # many of its edits fail
            tunes_knobs=not writes or self.config.llm.share != 1,
        )
        self.recorder.tape.append("early_stop", rule)
        return rule

    async def _should_stop(self) -> bool:
        """Takes in verdicts for as long as they could change the answer, or improve the next plan.

        A run with an LLM never waits for the sake of a plan: a reply takes minutes.
        """
        if self._early_stop is None:
            return False
        while True:
            reason = self._early_stop.reason(self.search)
            waits = reason or (self._agent is None and self.search.awaits_verdict)
            if not (waits and self._attempts_in_flight):
                break
            await self._drain_until(self._attempts_in_flight - 1)
        if reason is None:
            return False
        if not self.config.search.stop_early:  # the run has been extended since it began
            self._early_stop = None
            return False
        self.recorder.note(f"Stopping early: {reason}. Set search.generations to search on")
        return True

    async def _draw_last_lessons(self, attempts: int) -> None:
        if self._agent and (question := self._agent.last_question(attempts)):
            with suppress(ServiceError):  # the call is on record, and the search's result stands
                (await question())()
            self.recorder.save_state(self.search.state(), self.history.lessons)

    def _progress(self) -> RunProgress:
        summary, best = self.recorder.summary, self.recorder.leaders.best
        return RunProgress(
            summary.statuses if summary else {},
            best.speedup if best else None,
            best is not None and best.lossy,
            self.recorder.usd,
        )

    def _plan(self, id: int, generation: int, index: int) -> bool:
        """Whose turn it is writes, and failing that the other. False if neither can."""
        agent = self._agent
        can_write = agent is not None and agent.can_write(id)
        is_llms_turn = agent is not None and can_write and agent.has_turn(index)
        if is_llms_turn or not self._ask(id, generation):
            if not can_write:
                return False
            self._start(
                self._llm_trial(self.search.ask_edit(id, generation), self._confirm_above())
            )
        if agent is not None:
            agent.remember(id, can_write)
        return True

    def _ask(self, id: int, generation: int) -> bool:
        if (plan := self.search.ask(id, generation)) is not None:
            self._start(self._attempt(plan, self._confirm_above()))
        return plan is not None

    def _confirm_above(self) -> float | None:
        """Until the seeds' speedups are known, nearly everything would look like a new best."""
        if self._untold_seeds:
            return None
        return self._best_told * (1 + CONFIRM_MARGIN)

    def _start(self, work: Coroutine[None, None, OnDone], is_attempt: bool = True) -> None:
        self._in_flight.append(_PendingWork(is_attempt, self._tasks.create_task(work)))
        self._attempts_in_flight += is_attempt

    async def _drain_until(self, attempts: int) -> None:
        await asyncio.sleep(0)  # planning takes a while, and an idle evaluator must not wait for it
        while self._attempts_in_flight > attempts:
            job = self._in_flight.popleft()
            self._attempts_in_flight -= job.is_attempt
            (await job.task)()
        self.recorder.save_state(self.search.state(), self.history.lessons)

    async def _attempt(self, work: Plan | Candidate, confirm_above: float | None) -> OnDone:
        was_planned = isinstance(work, Plan)
        if isinstance(work, Plan):
            work = await self.pipeline.propose(work, self.registry.source(work.strategy))
        if (drafts := self.recorder.drafts(work.id)) and drafts[0] != work:
            return await self._replay_trial(drafts, was_planned)
        return partial(self._tell, Trial(work, await self.trials.judge(work, confirm_above)))

    async def _llm_trial(self, request: EditRequest, confirm_above: float | None) -> OnDone:
        assert self._agent is not None
        drafts = self.recorder.drafts(request.id)
        if drafts and drafts[0].origin is Origin.LLM and drafts[0].parents != request.parents:
            return await self._replay_trial(drafts, was_planned=True)
        attempt = await self._agent.writer.write(
            request, lambda draft, complaint: self.trials.judge(draft, confirm_above, complaint)
        )
        return (
            partial(self._tell, attempt)
            if attempt
            else partial(self._fall_back_to_template, request)
        )

    async def _replay_trial(self, drafts: Sequence[Candidate], was_planned: bool) -> OnDone:
        """The run was begun by a release whose search planned otherwise. What it judged stands."""
        verdicts = [await self.trials.judge(draft, None) for draft in drafts]

        def conclude() -> None:
            if was_planned:
                self.search.cancel(drafts[0].id)
            self._tell(Trial(drafts[-1], verdicts[-1]), is_adopted=True)

        return conclude

    def _tell(self, attempt: Trial, is_adopted: bool = False) -> None:
        candidate, verdict = attempt.candidate, attempt.verdict
        self._untold_seeds.discard(candidate.id)
        if self.agent_config is not None:  # only prompts draw on it
            self.history.add(attempt)
        if candidate.origin is Origin.BASELINE:
            return
        is_ours = candidate.origin in (Origin.TEMPLATE, Origin.ADVISOR) and not is_adopted
        is_new = not is_ours and fitness(verdict)
        self.search.tell(candidate.id, verdict, self.registry.locate(candidate) if is_new else None)
        self._best_told = max(self._best_told, fitness(verdict) or 0.0)

    def _fall_back_to_template(self, request: EditRequest) -> None:
        """The budget did not cover it, so a template takes its place if there is one."""
        self.search.cancel(request.id)
        self._ask(request.id, request.generation)

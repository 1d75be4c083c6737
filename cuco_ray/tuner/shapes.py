"""After the finals: what an export should run at `dims`, and at each of `extra_dims`."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from cuco_ray.build.cache import digest
from cuco_ray.errors import UserError
from cuco_ray.records import JUDGE_VERSION, Candidate
from cuco_ray.results import ConfirmedResult, ExtraShape, Summary, write_summary
from cuco_ray.tuner.outcome import TrialRecord
from cuco_ray.tuner.resolved_run import ResolvedRun
from cuco_ray.tuner.shape_search import KnobVariant, ShapeSearch
from cuco_ray.worker.evaluator import Depth, EvaluatorAt
from cuco_ray.workload import Dims

T = TypeVar("T")
TUNING_OTHER_SHAPES = "Tuning at extra_dims:"


@dataclass(frozen=True)
class ShapeTuner:
    run: ResolvedRun
    note: Callable[[str], None]
    evaluator_at: EvaluatorAt

    def with_dispatch(self, summary: Summary, finalists: Sequence[Candidate]) -> Summary:
        """The summary on disk follows, a shape at a time."""
        summary = replace(summary, preferred_overlapped=self._overlapped_if_fastest(summary))
        write_summary(summary)
        results = summary.best, summary.best_uncompressed, summary.overlapped
        candidates = [*(result.candidate for result in results if result), *finalists]
        contenders = list(dict.fromkeys(map(KnobVariant, candidates)))
        by_id = {candidate.id: candidate for candidate in candidates}

        # Outwards from `dims`, so that each shape can start from its neighbour's choice.
        extra, size = self.run.context.workload.extra_dims, self.run.context.workload.bytes_at
        if extra:
            self.note(f"{TUNING_OTHER_SHAPES} {len(extra)} of them.")
        smaller = [dims for dims in extra if size(dims) < size(summary.dims)]
        larger = [dims for dims in extra if dims not in smaller]
        in_use = {KnobVariant(summary.best.candidate)} if summary.best else set()
        for side in (sorted(smaller, key=size, reverse=True), sorted(larger, key=size)):
            neighbour: list[KnobVariant] = []
            for dims in side:
                shape = self._tuned_at(dims, [*contenders, *neighbour], in_use, summary)
                if chosen := shape.chosen:
                    neighbour = [KnobVariant(by_id[chosen.id]).changed(chosen.knobs)]
                    in_use.update(neighbour)
                shapes = sorted((*summary.extra_shapes, shape), key=lambda s: extra.index(s.dims))
                write_summary(summary := replace(summary, extra_shapes=tuple(shapes)))
        return summary

    def _overlapped_if_fastest(self, summary: Summary) -> ConfirmedResult | None:
        """It was judged as a baseline so far, and an export needs all that a candidate promises."""
        overlapped, min_gain = summary.overlapped, self.run.context.settings.min_gain
        to_beat = summary.best.speedup.value if summary.best else 1 + min_gain
        if overlapped is None or overlapped.speedup.value <= to_beat:
            return None
        candidate = overlapped.candidate

        def judge() -> TrialRecord:
            with self.evaluator_at(summary.dims) as (_, evaluate):
                verdict = evaluate(candidate.source, Depth.CONFIRM)
            return TrialRecord(candidate, verdict, 0, JUDGE_VERSION)

        try:
            record = self._once(TrialRecord, judge, candidate.source)
        except UserError as error:
            self.note(f"overlapped.cu could not be judged as a candidate: {error}")
            return None
        if not record.verdict.confirmed:
            self.note(f"overlapped.cu is fastest, but cannot be exported: {record.verdict.message}")
            return None
        result = record.as_result()
        wins = result.speedup.value > to_beat and result.speedup.low > 1 + min_gain
        return result if wins else None

    def _tuned_at(
        self,
        dims: Dims,
        contenders: Sequence[KnobVariant],
        in_use: Container[KnobVariant],
        summary: Summary,
    ) -> ExtraShape:
        def tune() -> ExtraShape:
            results = summary.overlapped, summary.best
            reported = [KnobVariant(result.candidate) if result else None for result in results]
            with self.evaluator_at(dims) as (baseline, evaluate):
                search = ShapeSearch(evaluate, self.run.context.settings.min_gain)
                for variant in filter(None, reported):
                    search.check(variant)
                chosen = search.choose(contenders, in_use)
            overlapped, best = (search.trial(each).verdict if each else None for each in reported)
            return ExtraShape(
                dims,
                baseline.ms,
                overlapped,
                best,
                chosen=search.trial(chosen) if chosen else None,
                trials=tuple(map(search.trial, search.verdicts)),
                launch_mode=baseline.launch_mode,
            )

        try:
            return self._once(ExtraShape, tune, repr(dims), *map(repr, contenders))
        except UserError as error:  # such as a shape too big for memory; the search's result stands
            return ExtraShape(dims, error=str(error))

    def _once(self, kind: type[T], work: Callable[[], T], *given: str) -> T:
        name = f"shape/v{JUDGE_VERSION}/{digest(*given)}"
        if (found := self.run.tape.get(name, kind)) is None:
            self.run.tape.append(name, found := work())
        return found

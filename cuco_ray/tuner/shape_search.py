"""The choice at one shape: time the contenders, tune their run-time knobs, confirm the fastest."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from cuco_ray.records import Candidate, Verdict
from cuco_ray.results import ShapeTrial
from cuco_ray.search import fitness
from cuco_ray.source import read_knobs, with_knobs
from cuco_ray.worker.evaluator import Depth, Evaluate

_TUNED = 2  # contenders
_MOST_STEPS = 8  # of all their knobs together
_REAL_GAIN = 1.01
_WORTH_A_PROGRAM = 1.03  # each further one takes a long soak, and a place in the export


@dataclass(frozen=True)
class KnobVariant:
    """A candidate, with other values of some run-time knobs."""

    candidate: Candidate
    knobs: tuple[tuple[str, int], ...] = ()

    @property
    def source(self) -> str | None:
        """None if the values break a `require:`."""
        return with_knobs(self.candidate.source, dict(self.knobs))

    def changed(self, values: Mapping[str, int]) -> "KnobVariant":
        own = read_knobs(self.candidate.source)
        merged = (dict(self.knobs) | dict(values)).items()
        return replace(self, knobs=tuple(sorted(k for k in merged if k[1] != own[k[0]].value)))


class ShapeSearch:
    def __init__(self, evaluate: Evaluate, min_gain: float) -> None:
        self._evaluate, self._min_gain = evaluate, min_gain
        self._steps = 0
        self.verdicts: dict[KnobVariant, Verdict] = {}  # the latest
        self._skimmed: set[KnobVariant] = set()

    def check(self, variant: KnobVariant) -> None:
        """For one whose verdict is reported. The others are only skimmed, until one is chosen."""
        self._judge(variant, Depth.CHECK)

    def choose(
        self, contenders: Sequence[KnobVariant], in_use: Container[KnobVariant]
    ) -> KnobVariant | None:
        """None keeps host.cu. Those `in_use` at other shapes win a near tie."""
        timed = self._ranked([each for each in contenders if self._speedup(each)])
        tunable: dict[int, KnobVariant] = {}
        for variant in timed:
            if _knob_groups(variant):
                tunable.setdefault(variant.candidate.id, variant)
        for variant in list(tunable.values())[:_TUNED]:
            self._descend(variant)
        # An export may run these up to this size.
        for variant in timed:
            if variant in in_use and variant in self._skimmed and self._gains(variant):
                self.check(variant)

        def merit(variant: KnobVariant) -> float:
            return self._speedup(variant) * (_WORTH_A_PROGRAM if variant in in_use else 1)

        gaining = (each for each in self.verdicts if self._speedup(each) > 1 + self._min_gain)
        for variant in sorted(gaining, key=merit, reverse=True):
            if self._judge(variant, Depth.CONFIRM).confirmed and self._gains(variant):
                return variant
        return None

    def trial(self, variant: KnobVariant) -> ShapeTrial:
        verdict, candidate = self.verdicts[variant], variant.candidate
        brief = replace(verdict, rounds=(), waits=(), spans=())
        knobs = dict(variant.knobs)
        gains = self._gains(variant) and variant not in self._skimmed
        return ShapeTrial(candidate.id, candidate.name, knobs, brief, gains, candidate.lossy)

    def _judge(self, variant: KnobVariant, depth: Depth) -> Verdict:
        assert variant.source is not None
        self.verdicts[variant] = verdict = self._evaluate(variant.source, depth)
        (self._skimmed.add if depth is Depth.SKIM else self._skimmed.discard)(variant)
        return verdict

    def _gains(self, variant: KnobVariant) -> bool:
        verdict = self.verdicts[variant]
        speedup = verdict.speedup if fitness(verdict) else None
        return speedup is not None and speedup.low > 1 + self._min_gain

    def _ranked(self, variants: Iterable[KnobVariant]) -> list[KnobVariant]:
        return sorted(variants, key=lambda variant: -self._speedup(variant))

    def _speedup(self, variant: KnobVariant) -> float:
        """0 for one that is illegal or rejected."""
        if variant not in self.verdicts:
            if variant.source is None:
                return 0.0
            self._judge(variant, Depth.SKIM)
        return fitness(self.verdicts[variant]) or 0.0

    def _descend(self, centre: KnobVariant) -> None:
        """Each group of knobs moves down, or else up, for as long as that gains."""
        for names in _knob_groups(centre):
            start = centre
            for direction in (-1, 1):
                while self._steps < _MOST_STEPS:
                    step = _moved(centre, names, direction)
                    self._steps += step not in self.verdicts
                    if self._speedup(step) <= _REAL_GAIN * self._speedup(centre):
                        break
                    centre = step
                if centre != start:
                    break


def _knob_groups(variant: KnobVariant) -> list[list[str]]:
    """Knobs with the same values, such as one for each call site, move together."""
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, knob in read_knobs(variant.candidate.source).items():
        if len(knob.choices) > 1:
            alike.setdefault(knob.choices, []).append(name)
    return list(alike.values())


def _moved(variant: KnobVariant, names: Sequence[str], direction: int) -> KnobVariant:
    knobs, values = read_knobs(variant.candidate.source), {}
    for name in names:
        choices = knobs[name].choices
        place = choices.index(dict(variant.knobs).get(name, knobs[name].value)) + direction
        if 0 <= place < len(choices):
            values[name] = choices[place]
    return variant.changed(values)

"""From timed rounds to a figure with an interval."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from cuco_ray.records import Speedup

_RESAMPLES = 2000
_DISTURBED, _TRIES = 1.25, 3
_NARROW = 1.02  # an interval's upper end over its lower
_MOST_TIMINGS = 8

T = TypeVar("T")

Rounds = Sequence[Sequence[float]]
"""Milliseconds, by round and rank."""


def step_ms(rounds: Rounds) -> float:
    """A step is over when its slowest rank is; the median of that over the rounds."""
    return float(np.median(np.max(rounds, axis=1)))


def slowest_rank(rounds: Rounds) -> int:
    return int(np.argmax(np.median(rounds, axis=0)))


def speedup(baseline: Rounds, candidate: Rounds) -> Speedup:
    """Neighbouring rounds share their clocks and temperature, so they are resampled as pairs."""
    pairs = np.stack([np.max(baseline, axis=1), np.max(candidate, axis=1)])
    count = pairs.shape[1]
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    before, after = np.median(pairs[:, draws], axis=2)
    low, high = np.quantile(before / after, [0.025, 0.975])
    value = step_ms(baseline) / step_ms(candidate)
    return Speedup(value, min(float(low), value), max(float(high), value))


def counterbalanced(
    take_turns: Callable[[list[T]], Sequence[Rounds]], programs: list[T]
) -> tuple[Rounds, Rounds]:
    """The baseline's rounds and the candidate's, until the speedup's interval is narrow.

    Each goes first as often: odd and even rounds can differ by 3 us, whatever runs in them.
    """
    baseline: list[Sequence[float]] = []
    candidate: list[Sequence[float]] = []
    for _ in range(_MOST_TIMINGS):
        for order in (1, -1):
            theirs, ours = take_turns(programs[::order])[::order]
            baseline += theirs
            candidate += ours
        if (found := speedup(baseline, candidate)).high <= _NARROW * found.low:
            break
    return baseline, candidate


def undisturbed(measure: Callable[[], Sequence[Rounds]], usual_ms: float) -> Sequence[Rounds]:
    """Measures again while the rounds look disturbed, and returns the steadiest of a few tries.

    A busy host starves NCCL's proxy threads, and a step then takes several times as long for some
    rounds. `measure` times the baseline, which usually takes `usual_ms`, and then any others.
    """
    tries = []
    for _ in range(_TRIES):
        programs = measure()
        spreads = [np.divide(*np.quantile(np.max(p, axis=1), [0.75, 0.1])) for p in programs]
        disturbance = max(step_ms(programs[0]) / usual_ms, *spreads)
        if disturbance < _DISTURBED:
            return programs
        tries.append((disturbance, programs))
    return min(tries, key=lambda entry: entry[0])[1]

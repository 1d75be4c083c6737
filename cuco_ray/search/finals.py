"""Choosing the winner without fooling ourselves.

The fastest of many noisy timings is too fast (the winner's curse), and so is the fastest of a few
confirmations. The figures that are reported therefore come from a measurement that chose nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from cuco_ray.records import Speedup, Verdict
from cuco_ray.search.ranking import fitness

_MOST_HEATS = 2  # full ones, unless none of their finalists passes
_WITHIN_REACH = 0.95  # of the best first timing; noise does not explain a wider gap

Confirm = Callable[[int], Awaitable[Verdict]]
"""Measures the candidate with this id afresh."""


async def choose_winner(
    verdicts: Mapping[int, Verdict],
    confirm: Confirm,
    finalists: int,
    min_gain: float,
    measure: Confirm | None = None,
) -> int | None:
    """The winner's id, or None to keep the baseline. Its last confirmation is the one to report.

    `measure` may be a cheaper way to rank the finalists.
    """
    waiting = [entry for entry in _ranking(verdicts) if entry[1] > 1 + min_gain]
    fresh: dict[int, Verdict] = {}
    places = _MOST_HEATS * finalists
    while waiting:
        least = _WITHIN_REACH * waiting[0][1]
        heat = [id for id, speedup in waiting[:finalists] if speedup >= least]
        waiting, places = waiting[len(heat) :], places - len(heat)
        fresh |= zip(heat, await asyncio.gather(*map(measure or confirm, heat)), strict=True)
        leader = max((speedup for _, speedup in _ranking(fresh)), default=0.0)
        if places > 0 and waiting and waiting[0][1] > leader * (1 + min_gain):
            continue  # these finalists' first figures flattered them
        found, fresh = await _first_to_pass(fresh, confirm), {}
        if found:
            id, speedup = found
            return id if speedup.low > 1 + min_gain else None
    return None


async def first_confirmed(verdicts: Mapping[int, Verdict], confirm: Confirm) -> int | None:
    """The fastest candidate that passes a fresh confirmation."""
    found = await _first_to_pass(verdicts, confirm)
    return found[0] if found else None


async def _first_to_pass(
    verdicts: Mapping[int, Verdict], confirm: Confirm
) -> tuple[int, Speedup] | None:
    for id, _ in _ranking(verdicts):
        verdict = await confirm(id)
        if verdict.confirmed and verdict.speedup and fitness(verdict):
            return id, verdict.speedup
    return None


def _ranking(verdicts: Mapping[int, Verdict]) -> list[tuple[int, float]]:
    timed = [(id, speedup) for id, verdict in verdicts.items() if (speedup := fitness(verdict))]
    return sorted(timed, key=lambda entry: (-entry[1], entry[0]))

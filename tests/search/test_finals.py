import asyncio
from dataclasses import replace
from random import Random

import pytest

from cuco_ray.records import Status
from cuco_ray.search import choose_winner
from tests.fakes.landscape import BASELINE_MS, rejected, timed


def finals(true_times, random, noise=0.01, fails_a_soak=()):
    asked = []

    async def confirm(id):
        asked.append(id)
        if id in fails_a_soak:
            return rejected()
        return timed(true_times[id], random, noise, confirmed=True)

    verdicts = {id: timed(ms, random, noise) for id, ms in enumerate(true_times)}
    return asyncio.run(choose_winner(verdicts, confirm, finalists=3, min_gain=0.01)), asked


def test_noise_among_identical_candidates_is_not_claimed_as_a_speedup():
    """The best of 48 timings looks 10% faster every time. A 95% interval may err in 1 run of 40."""
    winners = [finals([BASELINE_MS] * 48, Random(seed), noise=0.05)[0] for seed in range(200)]
    assert sum(winner is not None for winner in winners) <= 5


def test_the_baseline_is_kept_when_every_candidate_is_slower():
    assert finals([2.7, 3.0, 5.0], Random(0)) == (None, [])


def test_the_winner_is_measured_once_more_after_it_was_chosen():
    assert finals([1.56, 1.5, 1.53, 1.57], Random(0), noise=0.001) == (1, [1, 2, 0, 1])


def test_a_candidate_far_behind_the_leader_is_not_timed_again():
    assert finals([2.0, 1.5, 1.8, 2.2], Random(0)) == (1, [1, 1])


def test_finalists_that_fail_their_soak_make_way():
    assert finals([1.0, 1.2, 1.4, 1.6, 2.0], Random(0), fails_a_soak={0, 1, 2})[0] == 3


@pytest.mark.parametrize(
    "flaw", [{"ms": float("nan")}, {"ms": 0.0}, {"ms": -1.0}, {"status": Status.TIMEOUT}]
)
def test_an_impossible_time_or_a_timeout_is_never_ranked(flaw):
    async def confirm(id):
        return timed(2.0, Random(0), confirmed=True)

    verdicts = {1: replace(timed(0.1, Random(0)), **flaw), 2: timed(2.0, Random(0))}
    assert asyncio.run(choose_winner(verdicts, confirm, finalists=1, min_gain=0.01)) == 2


def test_finalists_whose_first_timing_was_disturbed_do_not_keep_out_a_faster_one():
    true_times = {0: 1.8, 1: 1.9, 2: 1.6, 3: 2.0}

    async def confirm(id):
        return timed(true_times[id], Random(id), noise=0.001, confirmed=True)

    first = {0: 0.2, 1: 1.1, 2: 1.6, 3: 2.0}
    verdicts = {id: timed(ms, Random(id), noise=0.001) for id, ms in first.items()}
    assert asyncio.run(choose_winner(verdicts, confirm, finalists=2, min_gain=0.01)) == 2

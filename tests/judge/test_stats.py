import numpy as np
import pytest

from cuco_ray.judge import stats


def noisy(rng, ms, rounds=48):
    return ms * (1 + 0.05 * rng.standard_normal((rounds, 2)))


def test_a_step_takes_as_long_as_its_slowest_rank():
    assert stats.step_ms([(1, 5), (6, 1), (1, 900)]) == 6


def test_the_interval_covers_the_true_speedup_about_95_times_in_100():
    rng = np.random.default_rng(0)
    found = [stats.speedup(noisy(rng, 3), noisy(rng, 2)) for _ in range(100)]
    assert 90 <= sum(s.low <= 1.5 <= s.high for s in found) <= 99
    assert max(s.high - s.low for s in found) < 0.15


def test_drift_that_both_programs_share_does_not_widen_the_interval():
    clock = np.linspace(1, 2, 48)[:, None]
    speedup = stats.speedup(3 * clock, 2 * clock)
    np.testing.assert_allclose([speedup.low, speedup.value, speedup.high], 1.5)


def rounds_of(*ms):
    return [(value, value / 2) for value in ms]


QUIET = rounds_of(1.07, 1.09, 1.5, 1.08, 1.06, 1.08), rounds_of(0.75, 0.76, 0.8, 0.75, 0.77, 0.74)
SLOW_BASELINE = rounds_of(*[10.7] * 6), QUIET[1]
SLOW_CANDIDATE = QUIET[0], rounds_of(0.87, 8.67, 6.38, 6.41, 0.78, 0.77)


@pytest.mark.parametrize(
    ("tries", "kept"),
    [
        ([QUIET], QUIET),
        ([SLOW_BASELINE, QUIET], QUIET),
        ([SLOW_CANDIDATE, SLOW_BASELINE, QUIET], QUIET),
        ([SLOW_BASELINE, SLOW_CANDIDATE, SLOW_BASELINE], SLOW_CANDIDATE),
    ],
)
def test_disturbed_rounds_are_measured_again(tries, kept):
    remaining = iter(tries)
    assert stats.undisturbed(lambda: next(remaining), usual_ms=1.08) is kept
    assert next(remaining, None) is None


@pytest.mark.parametrize("gain", [1, 2])
def test_a_delay_in_every_other_round_favours_neither_program(gain):
    rng = np.random.default_rng(0)

    def take_turns(times):
        first, second = times
        return [rng.normal(ms, 0.8, (24, 1)).tolist() for ms in (first, second + 2)]

    found = stats.speedup(*stats.counterbalanced(take_turns, [50 * gain, 50]))
    assert found.value == pytest.approx((50 * gain + 1) / 51, rel=0.015)

"""The order in which a search spends its attempts, and when it stops."""

import re
from collections import deque
from dataclasses import replace
from math import log2
from random import Random

import pytest

from cuco_ray.search import EarlyStop, SearchSettings
from cuco_ray.search.islands import Islands
from cuco_ray.source import strategy_space
from cuco_ray.topology import Topology
from tests.fakes.landscape import BASELINE_MS, rejected, timed

LAYOUT = Topology("sim")
SCHEDULE = """struct Directive {
  static constexpr auto placement = cuco::Placement::stream_split;
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::cta;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr int contexts = 1;
  static constexpr auto granularity = cuco::Granularity::per_chunk;  // one of: per_chunk
  static constexpr auto compression = cuco::Compression::none;  // one of: none lossless
  static inline int gather_chunks = 4;  // one of: 1, 2, 4, 8, 16, 32
  static inline int scatter_chunks = 4;  // one of: 1, 2, 4, 8, 16, 32
  static constexpr int threads = 512;  // one of: 256 512 1024
};"""
BEST_MS = {"reorder": 2.4, "producer": 1.7, "pipeline": 1.5}


def true_ms(plan):
    genes = plan.directive.genes
    off = abs(log2(genes["gather_chunks"] / 16)) + abs(log2(genes["scatter_chunks"] / 8))
    ms = BEST_MS[plan.strategy] + 0.06 * off + 0.2 * (genes["threads"] != 512)
    return ms * (0.85 if genes["compression"] == "lossless" else 1)


def tune(floor_ms=0.5, source=SCHEDULE, ms_of=true_ms, seed=0, patience=8):
    """As a run with default settings does. Returns the plans, and why it stopped."""
    spaces = [strategy_space(name, source, LAYOUT) for name in BEST_MS]
    search = Islands(spaces, SearchSettings(seed=seed), LAYOUT)
    rule, plans = EarlyStop(BASELINE_MS / floor_ms, patience), search.seeds(first_id=1)
    in_flight, random = deque(plans), Random(seed)
    while len(plans) < 200:
        while in_flight and (len(in_flight) >= 12 or search.awaits_verdict or rule.reason(search)):
            ms = ms_of(plan := in_flight.popleft())
            search.tell(plan.id, timed(ms, random, noise=0.003) if ms else rejected())
        if reason := rule.reason(search):
            return plans, reason
        plans.append(search.ask(len(plans) + 1, 1))
        in_flight.append(plans[-1])
    return plans, None


def fastest(plans, compression):
    return min((p for p in plans if p.directive.compression == compression), key=true_ms)


@pytest.mark.parametrize("default", ["none", "lossless"])
def test_every_strategy_is_tried_with_each_compression_before_any_knob_is_turned(default):
    plans, _ = tune(source=SCHEDULE.replace("Compression::none", f"Compression::{default}"))
    first = {(plan.strategy, plan.directive.compression) for plan in plans[:6]}
    assert len(first) == 6
    assert len({plan.directive.knobs for plan in plans[:6]}) == 1
    assert plans[6].directive.compression == "none"


def test_knobs_that_need_no_compile_are_turned_first_and_a_slow_strategys_never():
    plans, _ = tune()
    assert [plan.strategy for plan in plans[6:10]] == ["pipeline"] * 2 + ["producer"] * 2
    assert {tuple(dict(p.directive.knobs).values()) for p in plans[6:10]} == {
        (8, 8, 512),
        (2, 2, 512),
    }
    assert sum(plan.strategy == "reorder" for plan in plans[:30]) == 2


@pytest.mark.parametrize("seed", range(3))
def test_both_leaders_are_tuned_within_the_default_budget_and_before_any_handshake(seed):
    plans, reason = tune(seed=seed)
    handshake = plans[0].directive.dimensions | {"compression": None}
    varies = [p.directive.dimensions | {"compression": None} != handshake for p in plans]
    tuning = plans[: varies.index(True)]
    assert len(tuning) <= 3 + 48
    assert true_ms(fastest(tuning, "none")) == 1.5
    assert true_ms(fastest(tuning, "lossless")) == 1.5 * 0.85
    assert "gained nothing" in reason


def test_a_compressed_candidate_below_the_floor_does_not_stop_the_tuning():
    plans, reason = tune(floor_ms=1.47)
    assert true_ms(plans[5]) < 1.47
    assert "within 5% of the floor" in reason
    assert true_ms(fastest(plans, "none")) == 1.5
    assert len(plans) < len(tune()[0])


def test_a_change_that_lost_is_not_tried_again_from_a_better_centre():
    plans, _ = tune(floor_ms=1.47)
    mine = [p for p in plans if (p.strategy, p.directive.compression) == ("pipeline", "none")]
    assert sum(plan.directive.genes["threads"] == 256 for plan in mine) <= 2


def test_a_value_that_a_rule_forbids_is_stepped_over():
    source = SCHEDULE.replace("};", "  // require: gather_chunks != 8\n};")
    plans, _ = tune(floor_ms=1.47, source=source)
    assert fastest(plans, "none").directive.genes["gather_chunks"] == 16


def test_a_plateau_is_crossed():
    def ms_of(plan):
        return BEST_MS[plan.strategy] * (0.7 if plan.directive.genes["gather_chunks"] == 32 else 1)

    plans, _ = tune(floor_ms=1.05, ms_of=ms_of)
    assert min(map(ms_of, plans)) == 1.5 * 0.7
    assert len({str(p.directive.dimensions | {"compression": None}) for p in plans}) == 1


def test_the_tuning_of_strategies_that_have_only_knobs_counts_towards_the_patience():
    pinned = re.sub(r"(= (?:cuco::\w+::)?(\w+);)\n", r"\1  // one of: \2\n", SCHEDULE)
    plans, reason = tune(source=pinned)
    assert "gained nothing" in reason
    assert true_ms(fastest(plans, "lossless")) == 1.5 * 0.85
    assert len(plans) < len(tune(source=pinned, patience=0)[0]) + 8


def test_it_stops_when_everything_is_rejected():
    plans, reason = tune(ms_of=lambda _: None)
    assert len(plans) == 6 + 8
    assert "gained nothing" in reason


def test_an_llm_that_writes_every_attempt_is_stopped_without_any_tuning():
    search = Islands([strategy_space("pipeline", SCHEDULE, LAYOUT)], SearchSettings(), LAYOUT)
    search.tell(search.seeds(first_id=1)[0].id, timed(1.5, Random(0), noise=0))
    rule = EarlyStop(BASELINE_MS / 1.5, patience=8)
    assert rule.reason(search) is None
    assert "floor" in replace(rule, tunes_knobs=False).reason(search)

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cuco_ray.space import DIMENSIONS, Directive, Rule, StrategySpace
from cuco_ray.topology import Topology

DEFAULT = Directive(
    "gin", "signal", "cta", "acquire", 1, "deferred", "world", "per_chunk", knobs=(("chunks", 2),)
)
CHOICES = {name: (value,) for name, value in DEFAULT.genes.items()} | {
    **{name: DIMENSIONS[name] for name in ("backend", "sync", "scope", "contexts")},
    "chunks": (1, 2, 4),
}
OWN_RULE = Rule("a chunk for each context", lambda d, _: d.genes["chunks"] < d.contexts)
EVERY = [Directive.of(dict(zip(CHOICES, v, strict=True))) for v in product(*CHOICES.values())]


def space(nodes=2, ranks_per_node=2):
    topology = Topology("sim", nodes, ranks_per_node)
    return StrategySpace("sample", DEFAULT, CHOICES, (OWN_RULE,), topology)


def distance(a, b):
    return len(a.genes.items() - b.genes.items())


def test_membership():
    assert DEFAULT in space()
    for change in ({"backend": "lsa"}, {"contexts": 4}, {"chunks": 3}, {"stages": 1}):
        assert DEFAULT.with_genes(change) not in space()


@given(st.sampled_from(EVERY), st.sets(st.sampled_from(["sync", "chunks"])), st.integers(0, 5))
def test_around_gives_each_legal_neighbour_once_and_the_nearest_first(wanted, kept, radius):
    keep = {name: wanted.genes[name] for name in kept}
    found = list(space().around(wanted.genes, keep, radius))
    near = [d for d in EVERY if distance(d, wanted) <= radius and keep.items() <= d.genes.items()]
    assert sorted(found, key=str) == sorted(filter(space().__contains__, near), key=str)
    assert found == sorted(found, key=lambda d: distance(d, wanted))


def test_around_tries_no_change_that_leaves_a_broken_rule_broken():
    tried = set()

    def forbids(directive, _):
        tried.add(directive)
        return directive.genes["chunks"] == 2

    picky = replace(space(), own_rules=(Rule("not two", forbids, frozenset({"chunks"})),))
    assert {d.genes["chunks"] for d in picky.around(DEFAULT.genes)} == {1, 4}
    assert [d for d in tried if d.genes["chunks"] == 2] == [DEFAULT]


def test_foreign_genes_are_ignored_when_wanted_and_impossible_when_kept():
    assert next(space().around({"stages": 3, "chunks": 64})) == DEFAULT
    assert list(space().around({}, keep={"chunks": 64})) == []


@pytest.mark.parametrize(
    ("nodes", "ranks_per_node", "backend"), [(2, 1, "gin"), (1, 2, "lsa"), (2, 2, "hybrid")]
)
def test_the_seed_uses_stores_wherever_they_reach(nodes, ranks_per_node, backend):
    seed = space(nodes, ranks_per_node).seed()
    assert seed in space(nodes, ranks_per_node)
    assert (seed.backend, seed.knobs) == (backend, DEFAULT.knobs)


def test_a_strategy_that_cannot_run_here_has_no_seed_however_many_knobs_it_has():
    knobs = {f"knob{i}": 0 for i in range(20)}
    choices = CHOICES | {"backend": ("lsa",)} | dict.fromkeys(knobs, (0, 1, 2, 3))
    default = DEFAULT.with_genes({"backend": "lsa", **knobs})
    assert replace(space(2, 1), default=default, choices=choices).seed() is None

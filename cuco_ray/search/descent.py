"""Coordinate descent over the strategies' own knobs, such as chunk counts and tile sizes.

Those knobs decide how a step is cut up, and so gain far more than the handshake's dimensions do.
Each strategy is tuned apart for each compression, from its fastest member so far: its centre.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from random import Random
from typing import NamedTuple

from cuco_ray.search.selection import Individual
from cuco_ray.search.variation import Genome
from cuco_ray.space import DIMENSIONS, Directive, StrategySpace, Value

_REAL_GAIN = 1.02  # a centre moves only for more than this, or noise would keep it moving
_REAL_LOSS = 0.97  # a change that left less of the speedup is not tried from a later centre
# How many variants are tuned, and the share of the best speedup that they must have reached.
_PLAIN_TUNED, _PLAIN_SHARE = 3, 0.8
_COMPRESSED_TUNED, _COMPRESSED_SHARE = 2, 0.9
_VARIANTS_KEPT = 64  # the LLM brings a new one with every verified source
_MOST_DRAGGED = 2  # other genes that may change to keep a step legal

Change = tuple[tuple[str, Value], ...]


class _Key(NamedTuple):
    strategy: str
    compression: str


class _Tier(IntEnum):
    """In the order of trying. The leaders are the fastest variant, and the fastest uncompressed."""

    RELINK = 0  # it differs from an earlier build in run-time knobs only
    REBUILD_LEADER = 1
    REFINE_LEADER = 2
    REBUILD_OTHER = 3


class _Step(NamedTuple):
    genome: Genome
    change: Change
    is_coarse: bool  # knobs with the same values, such as one for each call site, move together
    direction: int = 0  # up or down the knobs' values


@dataclass(eq=False)
class _Variant:
    centre: Individual
    steps: list[_Step] | None = None  # from the centre; worked out when first needed
    losses: set[Change] = field(default_factory=set)


class DescentMove(NamedTuple):
    step: _Step
    variant: _Variant
    parent: Individual
    is_early: bool  # a verdict that is still to come may make it pointless


class CoordinateDescent:
    def __init__(
        self, spaces: Mapping[str, StrategySpace], tried: Container[Genome], random: Random
    ) -> None:
        self._spaces, self._tried, self._random = spaces, tried, random
        self._variants: dict[_Key, _Variant] = {}
        self._seeds: dict[Genome, _Variant] = {}  # without a verdict yet
        self._pending: dict[Genome, DescentMove | None] = {}  # None: a seed, with any compression
        self._built: set[tuple[str, Change]] = set()

    def expect_seed(self, seed: Individual, is_first: bool) -> None:
        """Every move made before the verdicts of the first seeds are in is early."""
        assert seed.genome is not None
        self._pending[seed.genome] = None
        self._built.add(self._build_of(seed.genome))
        if is_first:
            self._seeds[seed.genome] = _Variant(seed)

    def expect(self, move: DescentMove) -> None:
        self._pending[move.step.genome] = move
        self._built.add(self._build_of(move.step.genome))

    def observe(self, member: Individual) -> None:
        """One that was rejected, or never judged, has no fitness."""
        if (genome := member.genome) is None:
            return
        self._seeds.pop(genome, None)
        move = self._pending.pop(genome, None)
        if move and member.fitness < _REAL_LOSS * move.parent.fitness:
            move.variant.losses.add(move.step.change)
        if not member.fitness:
            return
        variant = self._variants.setdefault(_key(genome), _Variant(member))
        if member.fitness > _REAL_GAIN * variant.centre.fitness:
            variant.centre, variant.steps = member, None
        elif move and move.parent is variant.centre and move.step.change not in variant.losses:
            self._cross_plateau(variant, move.step)
        if len(self._variants) > _VARIANTS_KEPT:
            spare = (key for key, v in self._variants.items() if v not in self._leaders())
            del self._variants[min(spare, key=lambda key: self._variants[key].centre.fitness)]

    def next_move(self) -> DescentMove | None:
        """By tier, and within one the uncompressed first. Early moves come after all others."""
        leaders = self._leaders()
        ranked = (
            (tier, move)
            for variant in (*self._contenders(), *self._seeds.values())
            for tier, move in self._moves(variant, variant in leaders)
        )
        best = min(ranked, key=lambda entry: (entry[1].is_early, entry[0]), default=None)
        return best[1] if best else None

    @property
    def awaits_verdict(self) -> bool:
        """Whether the next move depends on one that is in flight."""
        move = self.next_move()
        return move.is_early if move else bool(self._pending)

    @property
    def has_tuned_leaders(self) -> bool:
        leaders = self._leaders()
        if any(move is None or move.variant in leaders for move in self._pending.values()):
            return False
        return not any(any(self._moves(leader, is_leader=True)) for leader in leaders)

    @property
    def is_finished(self) -> bool:
        return not self._pending and self.next_move() is None

    def _cross_plateau(self, variant: _Variant, tie: _Step) -> None:
        """A step that changed nothing is followed by another in its direction."""
        if tie.direction and tie.is_coarse and variant.steps is not None:
            space, knobs = self._spaces[tie.genome.strategy], [knob for knob, _ in tie.change]
            if found := _nearest_step(space, tie.genome.directive, knobs, tie.direction):
                further = tie._replace(genome=Genome(space.name, found[0]), change=found[1])
                variant.steps.append(further)

    def _ranked(self, compressed: bool) -> list[_Variant]:
        kind = (v for k, v in self._variants.items() if (k.compression != "none") == compressed)
        return sorted(kind, key=lambda variant: -variant.centre.fitness)

    def _leaders(self) -> list[_Variant]:
        plain, compressed = self._ranked(False)[:1], self._ranked(True)[:1]
        return plain + _within(compressed, 1.0, plain)

    def _contenders(self) -> list[_Variant]:
        plain = self._ranked(False)[:_PLAIN_TUNED]
        compressed = self._ranked(True)[:_COMPRESSED_TUNED]
        near_the_best = _within(compressed, _COMPRESSED_SHARE, plain + compressed)
        return _within(plain, _PLAIN_SHARE, plain) + near_the_best

    def _moves(self, variant: _Variant, is_leader: bool) -> Iterator[tuple[_Tier, DescentMove]]:
        centre = variant.centre
        assert centre.genome is not None
        if variant.steps is None:
            variant.steps = list(_steps(self._spaces[centre.genome.strategy], centre.genome))
            self._random.shuffle(variant.steps)
        is_moving = any(
            move and move.variant is variant and move.step.is_coarse
            for move in self._pending.values()
        )
        for step in variant.steps:
            if step.genome in self._tried or step.change in variant.losses:
                continue
            if not step.is_coarse:
                if not is_leader:
                    continue
                tier = _Tier.REFINE_LEADER
            elif self._build_of(step.genome) in self._built:
                tier = _Tier.RELINK
            else:
                tier = _Tier.REBUILD_LEADER if is_leader else _Tier.REBUILD_OTHER
            is_early = bool(self._seeds) or (is_moving and not step.is_coarse)
            yield tier, DescentMove(step, variant, centre, is_early)

    def _build_of(self, genome: Genome) -> tuple[str, Change]:
        """The same for genomes that share an object file."""
        linked = self._spaces[genome.strategy].runtime_knobs
        genes = genome.directive.genes.items()
        return genome.strategy, tuple(gene for gene in genes if gene[0] not in linked)


def _key(genome: Genome) -> _Key:
    return _Key(genome.strategy, genome.directive.compression)


def _within(variants: Iterable[_Variant], share: float, of: Iterable[_Variant]) -> list[_Variant]:
    least = share * max((variant.centre.fitness for variant in of), default=0.0)
    return [variant for variant in variants if variant.centre.fitness >= least]


def _steps(space: StrategySpace, centre: Genome) -> Iterator[_Step]:
    """Each knob to its next value, up and down; then the same knobs with another compression."""
    directive, alike = centre.directive, dict[object, list[str]]()
    for knob in space.free_genes:
        if knob not in DIMENSIONS:
            kind = frozenset(space.choices[knob]), knob in space.runtime_knobs
            alike.setdefault(kind, []).append(knob)
    coarse = [(knobs, True) for knobs in alike.values()]
    fine = [([knob], False) for knobs in alike.values() if len(knobs) > 1 for knob in knobs]
    for knobs, is_coarse in coarse + fine:
        for direction in (1, -1):
            if found := _nearest_step(space, directive, knobs, direction):
                yield _Step(Genome(space.name, found[0]), found[1], is_coarse, direction)
    for compression in space.choices["compression"]:
        is_useful = compression == "none" or space.layout.nodes > 1
        if is_useful and (other := directive.with_genes({"compression": compression})) in space:
            yield _Step(Genome(space.name, other), (("compression", compression),), False)


def _nearest_step(
    space: StrategySpace, start: Directive, knobs: list[str], direction: int
) -> tuple[Directive, Change] | None:
    """A value that no legal directive nearby has is stepped over."""
    genes, values = start.genes, sorted(space.choices[knobs[0]])
    for distance in range(1, len(values)):
        places = {knob: values.index(genes[knob]) + direction * distance for knob in knobs}
        change = {knob: values[at] for knob, at in places.items() if 0 <= at < len(values)}
        if not change:
            break
        kept = change | {"compression": start.compression}
        if found := next(space.around(genes, kept, _MOST_DRAGGED), None):
            return found, tuple(change.items())
    return None

"""What every search does alike. A strategy says whom it keeps, and who may be a parent."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice, repeat
from random import Random
from typing import Any, NamedTuple

from cuco_ray.records import EditKind, EditRequest, Plan, Verdict
from cuco_ray.search.descent import CoordinateDescent
from cuco_ray.search.ranking import fitness
from cuco_ray.search.sampler import Child, OffspringSampler, recompressed_seeds
from cuco_ray.search.selection import (
    EXPLOIT,
    EXPLORE,
    Individual,
    Phase,
    choose_edit,
    leader,
    relatives,
)
from cuco_ray.search.settings import SearchSettings
from cuco_ray.search.variation import Genome
from cuco_ray.space import DIMENSIONS, Directive, Layout, StrategySpace

HOST = 0
"""The id of host.cu, which is the parent for as long as nothing else is verified."""

KEPT = 24  # members in one population
_SETBACKS_KEPT = 4
_REAL_GAIN = 1.02  # the fastest of several equal candidates looks better by nearly this


class SpacePoint(NamedTuple):
    """Where a source that no template wrote lies: in a known space, or in one that it opens."""

    space: StrategySpace
    directive: Directive


class Search(ABC):
    """The same calls in the same order give the same plans."""

    def __init__(
        self, spaces: Sequence[StrategySpace], settings: SearchSettings, layout: Layout
    ) -> None:
        self._settings, self._layout = settings, layout
        self._random = Random(settings.seed)
        self._sampler = OffspringSampler(spaces, self._random)
        self._seeds: list[Individual] = []
        self._fittest: list[Individual] = []
        self._pending: dict[int, Individual] = {}
        self._batches: dict[int | None, deque[Child | None]] = {}  # by island
        self._generation = 1
        self._recompressed = deque(Genome(s.name, d) for s, d in recompressed_seeds(spaces))
        self._sampler.tried.update(self._recompressed)
        self._records = {False: 0.0, True: 0.0}  # the speedups to beat, by whether it compresses
        self._edits_asked, self._has_written = 0, False
        self._edited: dict[int, Individual | None] = {}  # the parent of each request in flight
        self._setbacks: deque[Individual] = deque(maxlen=_SETBACKS_KEPT)
        self.descent = CoordinateDescent(
            self._sampler.spaces, self._sampler.tried, Random(settings.seed)
        )
        self.best_uncompressed = 0.0
        self.fruitless = 0  # attempts since the last gain, but for presets and most knob tuning

    def seeds(self, first_id: int) -> list[Plan]:
        """The plans of generation 0, numbered from `first_id`. Called once, first."""
        spaces = self._sampler.spaces.values()
        genomes = [Genome(space.name, seed) for space in spaces if (seed := space.seed())]
        self._seeds = [self._admit(id, g, None, ()) for id, g in enumerate(genomes, first_id)]
        for member in self._seeds:
            self.descent.expect_seed(member, is_first=True)
        return [Plan(id, 0, None, (), *genome) for id, genome in enumerate(genomes, first_id)]

    def ask(self, id: int, generation: int) -> Plan | None:
        """A plan for a template, unlike every earlier one. None when the space is used up.

        Structure comes first: every strategy with every compression, then their own knobs, and only
        then the presets and the children that vary everything.
        """
        self._enter(generation)
        if self._recompressed:
            genome, island = self._recompressed.popleft(), self._next_island(Plan)
            is_plain = genome.directive.compression == "none"
            self.descent.expect_seed(self._admit(id, genome, island, ()), is_first=is_plain)
            return Plan(id, generation, island, (), *genome)
        advised = self._sampler.advised()
        if not advised and (move := self.descent.next_move()):
            genome, island = move.step.genome, move.parent.island
            island = self._next_island(Plan) if island is None else island
            self.descent.expect(move)
            self.fruitless += _has_only_knobs(self._sampler.spaces[genome.strategy])
            self._admit(id, genome, island, [move.parent])
            return Plan(id, generation, island, (move.parent.id,), *genome)
        island = self._next_island(Plan)
        preset = None if advised else self._sampler.preset()
        child = advised or preset or self._child(island) or self._sampler.any()
        if child is None:
            return None
        genome, parents = child
        self._admit(id, genome, island, parents)
        self.fruitless += preset is None
        return Plan(id, generation, island, _ids(parents), *genome, advised=advised is not None)

    @property
    def awaits_verdict(self) -> bool:
        """Whether the next plan would be a better one after a verdict that is still to come."""
        return not self._recompressed and self.descent.awaits_verdict

    def ask_edit(self, id: int, generation: int) -> EditRequest:
        """A plan for the LLM. It edits the leaders until one of its own sources is verified.

        Up to every other one is a patch of an edit that came out slower than its parent.
        """
        self._enter(generation)
        self._edits_asked += 1
        if self._setbacks and self._edits_asked % 2 == 0:
            child = self._setbacks.pop()
            return self._edit_request(id, generation, child.island, EditKind.PATCH, [child])
        island = self._next_island(EditRequest)
        members = self._parents(island)
        first = (
            None if self._has_written else leader(members, uncompressed=self._edits_asked % 3 != 0)
        )
        edit, parents = choose_edit(members, self._phase, self._random, first)
        return self._edit_request(id, generation, island, edit, parents)

    def tell(self, id: int, verdict: Verdict, point: SpacePoint | None = None) -> None:
        """The verdict on a plan, a request, or a file of the user's, which was never asked for."""
        member, speedup = (
            self._pending.pop(id, None) or Individual(id, None, None),
            fitness(verdict),
        )
        if point is not None and speedup is not None:
            self._sampler.add(point.space)
            member.genome = Genome(point.space.name, point.directive)
            self._sampler.tried.add(member.genome)
        if member.genome is not None:
            self._sampler.surrogate.observe(member.genome, speedup)
        if speedup is not None:
            member.fitness = speedup
            keep(member, self._fittest)
            self._settle(member)
            self._note_gain(member)
        self.descent.observe(member)
        if id in self._edited:
            self._note_edit(member, self._edited.pop(id))

    def cancel(self, id: int) -> None:
        """This plan or request will get no verdict."""
        self.descent.observe(self._pending.pop(id))
        self._edited.pop(id, None)

    def shortlist(self, count: int) -> list[Genome]:
        """Untried genomes for an advisor to rank. The strategies take turns."""
        by_strategy: dict[str, list[Genome]] = {}
        for genome, _ in self._offspring(self._fittest, EXPLORE):
            by_strategy.setdefault(genome.strategy, []).append(genome)
        turns = [
            genomes[turn]
            for turn in range(count)
            for genomes in by_strategy.values()
            if turn < len(genomes)
        ]
        return turns[:count]

    def advise(self, genomes: Iterable[Genome]) -> int:
        """They go before the search's own children. Returns how many are legal and new."""
        return self._sampler.advise(genomes)

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """What it has kept, as JSON, for people to read."""

    @abstractmethod
    def _settle(self, member: Individual) -> None:
        """Takes in a verified member."""

    @abstractmethod
    def _parents(self, island: int | None) -> Sequence[Individual]: ...

    def _note_gain(self, member: Individual) -> None:
        """A compressed candidate must beat all others, and an uncompressed one only its like."""
        compressed = member.compresses
        if member.fitness > _REAL_GAIN * self._records[compressed]:
            self.fruitless = 0
            for kind in {compressed, True}:
                self._records[kind] = max(self._records[kind], member.fitness)
        if not compressed:
            self.best_uncompressed = max(self.best_uncompressed, member.fitness)

    def _note_edit(self, child: Individual, parent: Individual | None) -> None:
        """A slower child gets a patch, but a patch of one does not."""
        self._has_written |= child.fitness > 0
        if parent and child.fitness and child.fitness * _REAL_GAIN < parent.fitness:
            child.rival = parent.id
            if parent.rival is None:
                self._setbacks.append(child)

    def _next_island(self, kind: type) -> int | None:
        return None

    def _enter(self, generation: int) -> None:
        self._generation = max(self._generation, generation)

    @property
    def _phase(self) -> Phase:
        return EXPLORE if self._settings.explores(self._generation) else EXPLOIT

    def _child(self, island: int | None) -> Child | None:
        """None if its batch had no more."""
        batch, batch_left = self._settings.batch, self._batches.setdefault(island, deque())
        while batch_left and (child := batch_left[0]) and child[0] in self._sampler.tried:
            batch_left.popleft()  # another island has bred it too
        if not batch_left:
            offspring = self._offspring(self._parents(island), self._phase)
            batch_left.extend(islice(chain(offspring, repeat(None)), batch))
        return batch_left.popleft()

    def _offspring(self, members: Sequence[Individual], phase: Phase) -> list[Child]:
        """Until a verdict is in, the seeds are the parents."""
        pending = [member.genome for member in self._pending.values() if member.genome]
        return self._sampler.breed(members or self._seeds, phase, pending)

    def _edit_request(
        self,
        id: int,
        generation: int,
        island: int | None,
        edit: EditKind,
        parents: Sequence[Individual],
    ) -> EditRequest:
        self._admit(id, None, island, parents)
        self.fruitless += 1
        shown = relatives(parents, list(dict.fromkeys([*self._fittest, *self._parents(island)])))
        self._edited[id] = first = parents[0] if parents else None
        ids, rival = _ids(parents) or (HOST,), first.rival if first else None
        return EditRequest(id, generation, island, ids, edit, _ids(shown), rival=rival)

    def _admit(
        self, id: int, genome: Genome | None, island: int | None, parents: Sequence[Individual]
    ) -> Individual:
        for parent in parents:
            parent.children += 1
        if genome is not None:
            self._sampler.tried.add(genome)
        self._pending[id] = Individual(id, genome, island)
        return self._pending[id]


def keep(member: Individual, population: list[Individual]) -> None:
    """Adds it to a population that is sorted by fitness, and lets the least fit go."""
    if member not in population:
        population.append(member)
        population.sort(key=lambda other: -other.fitness)
        del population[KEPT:]


def _has_only_knobs(space: StrategySpace) -> bool:
    """Then the descent covers all of it, and breeding has nothing new to try."""
    return all(gene == "compression" or gene not in DIMENSIONS for gene in space.free_genes)


def _ids(members: Sequence[Individual]) -> tuple[int, ...]:
    return tuple(member.id for member in members)

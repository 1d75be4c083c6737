"""How many evaluations a search needs to come within 2% of the best, over a table of timings.

    python -m benchmarks.tuning [TABLE]             needs no GPU
    python -m benchmarks.tuning --record TABLE      times every point, on a GPU or in the simulator

A run begins with each strategy file's own values, which someone has tuned already. So the tuners
are compared twice: as a user meets them, and from the same random point of each strategy. Every
evaluation counts, the first ones too.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from random import Random
from statistics import mean, median

from benchmarks.harness import Targets
from benchmarks.tuning_table import Table, record
from cuco_ray.records import Speedup, Stage, Status, Verdict
from cuco_ray.search import SEARCHES, Genome, SearchSettings
from cuco_ray.space import StrategySpace, Value

ON_GPU = Path(__file__).with_name("tuning_on_gpu.csv")
SEEDS = range(20)
NEAR = 1.02

Tuner = Callable[[Table, list[Genome], int], Iterator[Genome]]
"""Given starting points and a seed, yields the points that it evaluates, and none twice."""


def ours(table: Table, starts: list[Genome], seed: int, lag: int) -> Iterator[Genome]:
    """As a run with default settings asks and tells, but extended for as long as it takes."""
    settings = SearchSettings(seed=seed, lag=lag)
    spaces = [table.space_from(start) for start in starts or table.seeds]
    search = SEARCHES[settings.strategy](spaces, settings, spaces[0].layout)
    first = search.seeds(first_id=0)
    tried = [Genome(plan.strategy, plan.directive) for plan in first]
    yield from tried
    for id, genome in enumerate(tried):  # overlapped.cu's settings are judged meanwhile
        search.tell(id, _verdict(table.ms[genome]))
    told = len(tried)
    while True:
        while len(tried) - told >= settings.lag:
            search.tell(told, _verdict(table.ms[tried[told]]))
            told += 1
        plan = search.ask(len(tried), 1 + (len(tried) - len(first)) // settings.population)
        assert plan is not None
        tried.append(Genome(plan.strategy, plan.directive))
        yield tried[-1]


def _verdict(ms: float | None) -> Verdict:
    if ms is None:
        return Verdict(Status.CRASH, Stage.TIME, simulated=False)
    return Verdict(Status.VERIFIED, Stage.TIME, False, ms=ms, speedup=Speedup(*3 * [1 / ms]))


def at_random(table: Table, starts: list[Genome], seed: int) -> Iterator[Genome]:
    rest = [genome for genome in table.ms if genome not in starts]
    return chain(starts, Random(seed).sample(rest, len(rest)))


def tpe(table: Table, starts: list[Genome], seed: int, lag: int) -> Iterator[Genome]:
    """Knobs keep their order. An illegal or repeated suggestion becomes the nearest new point."""
    import optuna  # recording does without it

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    by_name = {genome.strategy: table.space_from(genome) for genome in table.seeds}
    slowest = max(ms for ms in table.ms.values() if ms)

    def draw(trial: optuna.Trial) -> tuple[StrategySpace, dict[str, Value]]:
        space, genes = by_name[trial.suggest_categorical("strategy", list(by_name))], {}
        for gene in space.free_genes:
            values = space.choices[gene]
            genes[gene] = values[trial.suggest_int(f"{space.name}.{gene}", 0, len(values) - 1)]
        return space, genes

    def suggestions() -> Iterator[Genome]:
        anywhere = at_random(table, [], seed)  # for when a strategy is used up
        while True:
            space, genes = draw(trial := study.ask())
            study.tell(trial, state=optuna.trial.TrialState.FAIL)  # it leaves no trace
            nearest = (Genome(space.name, directive) for directive in space.around(genes))
            yield next(genome for genome in chain(nearest, anywhere) if genome not in tried)

    tried: set[Genome] = set()
    in_flight: deque[tuple[optuna.Trial, Genome]] = deque()
    for genome in chain(starts, suggestions()):
        name, choices = genome.strategy, by_name[genome.strategy].choices
        places = {f"{name}.{k}": choices[k].index(v) for k, v in genome.directive.genes.items()}
        study.enqueue_trial({"strategy": name, **places})
        draw(trial := study.ask())
        tried.add(genome)
        in_flight.append((trial, genome))
        yield genome
        if len(in_flight) == lag or len(tried) <= len(starts):
            trial, oldest = in_flight.popleft()
            study.tell(trial, table.ms[oldest] or slowest)


def evaluations(table: Table, tuner: Tuner, seed: int, from_anywhere: bool) -> int:
    random, near = Random(f"starts {seed}"), table.within(NEAR)
    starts = [random.choice(table.like(given)) for given in table.seeds if from_anywhere]
    return next(n for n, genome in enumerate(tuner(table, starts, seed), 1) if genome in near)


def compare(targets: Targets, title: str, table: Table, from_anywhere: bool) -> list[float]:
    """The mean for ours by default, for random search, and for the better of two TPEs."""
    targets.note(title, f"{len(table.within(NEAR))} of {len(table.ms)} points are within 2%")
    lag = SearchSettings.lag
    tuners: dict[str, Tuner] = {
        f"ours, {lag} in flight": partial(ours, lag=lag),
        "ours, one at a time": partial(ours, lag=1),
        "random": at_random,
        f"TPE, {lag} in flight": partial(tpe, lag=lag),
        "TPE, one at a time": partial(tpe, lag=1),
    }
    means = []
    for name, tuner in tuners.items():
        counts = [evaluations(table, tuner, seed, from_anywhere) for seed in SEEDS]
        spread = f"median {median(counts):g}, most {max(counts)}"
        targets.note(f"  {name}", f"mean {mean(counts):.1f} evaluations, {spread}")
        means.append(mean(counts))
    return [means[0], means[2], min(means[3:])]


def main(path: Path) -> None:
    whole = Table.read(path)
    targets = Targets(whole.label)
    for title, from_anywhere in (("only ours knows the files", False), ("equal starts", True)):
        mine, by_chance, by_tpe = compare(targets, title, whole, from_anywhere)
        targets.check("ours over random", f"{mine / by_chance:.2f}", "0.5", mine <= by_chance / 2)
        targets.check("ours over TPE", f"{mine / by_tpe:.2f}", "1", mine <= by_tpe)
    plain = replace(
        whole,
        ms={g: ms for g, ms in whole.ms.items() if g.directive.compression == "none"},
        seeds=tuple(g for g in whole.seeds if g.directive.compression == "none"),
    )
    compare(targets, "equal starts, without compression", plain, from_anywhere=True)
    targets.exit()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--record", path]:
            record(Path(path))
        case [] | [_] as given:
            main(Path(*given or [ON_GPU]))
        case _:
            sys.exit(__doc__)

"""Exported libraries at every size, called with ordinary pointers. Needs a GPU.

    python -m benchmarks.export_sizes [--tuning RUN] [RUN ...]

Each RUN is a finished search of a tensor-parallel workload on the shared GPU. Without any, it first
searches all four, on one node and at 200 Gb/s. An export from two nodes is also moved to one.
`--tuning` tunes seven more sizes in a copy of that run.
"""

import argparse
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.harness import SETTINGS, Targets, run_search
from benchmarks.schedules import WORKLOADS
from cuco_ray.cluster import open_backend
from cuco_ray.errors import UserError
from cuco_ray.export.bundle import export
from cuco_ray.export.codegen import own_dims
from cuco_ray.export.judging import ExportJudge, ExportVerdict
from cuco_ray.export.manifest import ExportManifest
from cuco_ray.topology import Topology
from cuco_ray.tuner.callbacks import Callback
from cuco_ray.tuner.resolved_run import resolve_resumed
from cuco_ray.tuner.run import tune
from cuco_ray.tuner.shapes import TUNING_OTHER_SHAPES
from cuco_ray.workload import Workload, load_workload
from cuco_ray.workload.expressions import evaluate

TOKENS = (*(2**power for power in range(14)), 48, 1000, 6000)
TUNED_TOKENS = (2, 16, 64, 256, 1024, 2048, 4096, 8192)  # the first seven that are not `dims`
LEAST_SPEEDUP, MOST_OFF_THE_RUN, MOST_TUNING = 0.98, 0.05, 2
HOST = "host.cu"

# The winner, and then zeros over the start of an output on one rank.
PLANTED = """\
#include <cuco/step.cuh>
#define cuco_step judged_step
{source}
#undef cuco_step
extern "C" void cuco_step(cuco::Rank& r) {{
  judged_step(r);
  if (r.rank == 1) cudaMemsetAsync(r.buffer<char>("{output}"), 0, {size}, r.stream);
}}
"""


@dataclass
class Case:
    """The exports that one runner judges."""

    workload: Workload
    topology: Topology
    exports: dict[str, Path] = field(default_factory=dict)  # by "own", "planted" or "moved"
    summary: dict[str, Any] | None = None  # of the run behind "own"

    def __str__(self) -> str:
        link = f"{self.topology.link_gbps:g} Gb/s"
        return f"{self.workload.name}, {'one node' if self.topology.nodes == 1 else link}"


class ShapeClock(Callback):
    def on_message(self, text: str) -> None:
        if text.startswith(TUNING_OTHER_SHAPES):
            self.started = time.monotonic()


def summary_of(run: Path) -> dict[str, Any]:
    return dict(json.loads((run / "summary.json").read_text()))


def with_tokens(workload: Workload, counts: Sequence[int]) -> Workload:
    shapes = ({**workload.dims, "tokens": tokens} for tokens in counts)
    legal = (dims for dims in shapes if all(evaluate(rule, dims) for rule in workload.require))
    return replace(workload, extra_dims=tuple(legal))


def tuned_further(run: Path, copy: Path, targets: Targets) -> Path:
    """A run with extra_dims is the same search, and then this."""
    one_s, clock = summary_of(run)["seconds"], ShapeClock()
    shutil.copytree(run, copy)
    with ExitStack() as held:
        resolved = resolve_resumed(held, copy, [], clock.on_message, open_backend)
        workload = resolved.context.workload
        counts = [tokens for tokens in TUNED_TOKENS if tokens != workload.dims["tokens"]][:7]
        context = replace(resolved.context, workload=with_tokens(workload, counts))
        shapes = tune(replace(resolved, context=context), clock).extra_shapes
        eight_s = one_s + time.monotonic() - clock.started
    tuned = 1 + sum(not shape.error for shape in shapes)
    figure = f"{eight_s:.0f} s for {tuned} sizes, {eight_s / one_s:.2f} x the {one_s:.0f} s for one"
    met = tuned == 8 and eight_s <= MOST_TUNING * one_s
    targets.check(f"{workload.name}, tuning", figure, f"8 in {MOST_TUNING} x", met)
    return copy


def case_at(run: Path, **layout: int) -> Case:
    summary, name = summary_of(run), summary_of(run)["workload"]
    keys = ("kind", "nodes", "ranks_per_node", "link_gbps")
    topology = replace(Topology(*map(summary["topology"].get, keys)), **layout)
    workload = load_workload(name, topology, own_dims(summary["dims"]))
    return Case(with_tokens(workload, TOKENS), topology)


def with_planted_fault(run: Path, out: Path) -> Path:
    export(run, out)
    workload, file = ExportManifest.read(run).workload, out / "src/step.cu"
    output = next(buffer for buffer in workload.buffers if buffer.is_result)
    size = f'r.memory("{output.name}").bytes / 64'
    file.write_text(PLANTED.format(source=file.read_text(), output=output.name, size=size))
    return out


def cases_of(runs: Sequence[Path], scratch: Path, targets: Targets) -> list[Case]:
    cases, exported = {}, []
    for number, run in enumerate(runs):
        case = replace(case_at(run), summary=summary_of(run))
        try:
            export(run, out := scratch / f"export{number}")
        except UserError as error:
            targets.note(str(case), f"no export: {error}")
            continue
        case.exports["own"] = out
        if not exported:
            case.exports["planted"] = with_planted_fault(run, scratch / "planted")
        cases[str(case)] = case
        exported.append((run, case))
    for run, case in exported:
        one_node = case_at(run, nodes=1, ranks_per_node=case.topology.world)
        if case.topology.nodes > 1:
            cases.setdefault(str(one_node), one_node).exports["moved"] = case.exports["own"]
    return list(cases.values())


def judged(cases: Sequence[Case], targets: Targets) -> Iterator[tuple[Case, str, ExportVerdict]]:
    """All builds end before anything is timed. Each runner starts while the last one works."""
    with ExitStack() as held:
        judges = [
            held.enter_context(ExportJudge(c.workload, c.topology, SETTINGS, [*c.exports.values()]))
            for c in cases
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for judge in judges:
                judge.build(pool)
            judges[0].start()
        for case, judge, following in zip(cases, judges, [*judges[1:], None], strict=True):
            if following:
                following.start()
            started = time.monotonic()
            for kind, folder in case.exports.items():
                try:
                    yield case, kind, judge.judge(folder, with_check_stage=False)
                except UserError as error:
                    targets.check(f"{case}, {kind}", str(error), "verified", met=False)
            judge.close()
            targets.note(str(case), f"judged in {time.monotonic() - started:.0f} s")


def assess(case: Case, kind: str, found: ExportVerdict, targets: Targets) -> None:
    name = str(case) if kind == "own" else f"{case}, {kind}"
    print(f"\n{name}", *(f"        create: {line}" for line in found.report), sep="\n")
    if lost := found.rejection:
        targets.check(name, f"{lost.status}: {lost.message}", "verified", met=False)
        return
    speedups = {}
    for size in found.sizes:
        timed, tokens = size.verdict, size.dims["tokens"]
        assert timed.speedup is not None
        speedups[tokens] = timed.speedup.value
        targets.note(
            f"{tokens:4} tokens",
            f"{timed.ms:.4f} ms, host.cu {timed.baseline_ms:.4f}, {timed.speedup.value:.3f}x "
            f"({timed.speedup.low:.3f} to {timed.speedup.high:.3f}), {size.program}",
        )
    tokens = min(speedups, key=speedups.__getitem__)
    figure = f"{speedups[tokens]:.3f}x at the least, at {tokens} tokens; {len(speedups)} sizes"
    targets.check(name, figure, f"{LEAST_SPEEDUP}x", speedups[tokens] >= LEAST_SPEEDUP)

    if kind == "planted":
        said = [line for line in found.report if "is not used" in line and "differ" in line]
        winner = said[0].partition(" is not used")[0] if said else None
        met = bool(said) and all(size.program != winner for size in found.sizes)
        targets.check(name, said[0] if said else "nothing is said", "ruled out, aloud", met)
    elif kind == "own" and case.summary:
        run = case.summary["dispatch"][0]
        ms = next(size.verdict.ms for size in found.sizes if size.dims == case.workload.dims)
        off = ms / run["ms"] - 1
        figure = f"{ms:.3f} ms, {off:+.1%} from the run's {run['ms']:.3f}"
        figure += f" (whose host.cu took {run['baseline_ms']:.3f})"
        targets.check(name, figure, f"{MOST_OFF_THE_RUN:.0%}", abs(off) <= MOST_OFF_THE_RUN)


def fallback_notice(case: Case, found: ExportVerdict) -> str | None:
    """Why host.cu runs at the timed shape, if it does and `create` says so."""
    programs = [size.program for size in found.sizes if size.dims == case.workload.dims]
    at = f"at tokens={case.workload.dims['tokens']} "
    said = (s for s in found.report if "is not used" in s or (at in s and "host.cu runs" in s))
    return next(said, None) if programs == [HOST] else None


def searched(scratch: Path) -> Iterator[Path]:
    for name in WORKLOADS:
        for nodes, ranks in ((2, 1), (1, 2)):
            layout = f"topology.nodes={nodes}", f"topology.ranks_per_node={ranks}"
            run_search(name, folder := scratch / f"{name}-{nodes}x{ranks}", *layout)
            yield folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN")
    parser.add_argument("--tuning", type=Path, metavar="RUN", help="its copy is exported too")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, runs, tuning = Path(folder), arguments.runs, arguments.tuning
        if not runs and not tuning:
            tuning, *runs = searched(scratch)
        targets = Targets(summary_of(tuning or runs[0])["label"])
        if tuning:
            others = [run for run in runs if run.resolve() != tuning.resolve()]
            runs = [*others, tuned_further(tuning, scratch / "tuned", targets)]
        if not (cases := cases_of(runs, scratch, targets)):
            raise SystemExit("no run has a winner")
        notices = []
        for case, kind, found in judged(cases, targets):
            assess(case, kind, found, targets)
            if kind == "moved":
                notices.append(fallback_notice(case, found))
    if notices:
        notice = next(filter(None, notices), None)
        print()
        targets.check("moved", notice or "none lost", "host.cu runs, aloud", met=bool(notice))
    targets.exit()


if __name__ == "__main__":
    main()

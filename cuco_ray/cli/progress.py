"""A line for every verdict and, on a terminal, a live bar beneath them."""

from collections.abc import Mapping
from typing import Self

from rich import progress as bars

from cuco_ray.cli.console import Console, describe_ms, describe_topology, mark
from cuco_ray.cli.text import first_line
from cuco_ray.config import Config
from cuco_ray.records import Candidate, Origin, Verdict
from cuco_ray.results import Summary
from cuco_ray.results.report import write_report
from cuco_ray.search import fitness
from cuco_ray.source import read_directive
from cuco_ray.tuner.callbacks import Callback
from cuco_ray.tuner.leaderboard import Leaderboard
from cuco_ray.worker.context import EvalContext

_MESSAGE_WIDTH = 160
_IDEA_WIDTH = 80
_WHY = {
    "cluster": "there is a GPU for every rank",
    "shared": "there is a GPU, but not one for every rank",
    "sim": "there is no GPU",
}


class Progress(Callback):
    def __init__(self, console: Console, config: Config | None) -> None:
        """Without a configuration, for a run that is resumed."""
        self._console, self._config = console, config
        self._judged: set[int] = set()
        self._leaders = Leaderboard()
        self._activity = "starting Ray, compiling and timing host.cu"
        self._label = ""
        self._heading = ""  # of the lines to come, if any do
        self._strategies: Mapping[str, str] = {}
        self._bar = bars.Progress(
            bars.SpinnerColumn(),
            bars.MofNCompleteColumn(),
            bars.BarColumn(bar_width=16),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.description}", markup=False),
            console=console.terminal,
            transient=True,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task(self._activity)
        self.folder: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def on_run_start(self, context: EvalContext, attempts: int) -> None:
        topology = context.topology
        self._label, self._strategies = topology.label, context.workload.strategies
        self._console.say(f"{context.workload.name} on {describe_topology(topology)}", "bold")
        if self._config and self._config.topology.kind == "auto":
            self._console.say(f"topology.kind=auto chose {topology.kind}: {_WHY[topology.kind]}")
        if topology.simulated and not context.workload.cost.flops:
            self._console.say(
                "Times are rough: cost.flops is neither given nor derived, so compute follows bytes"
            )
        self._console.say(f"Up to {attempts} candidates")
        self._bar.update(self._task, total=attempts)
        if self._console.terminal.is_interactive:
            self._bar.start()

    def on_message(self, text: str) -> None:
        self._console.say(text)

    def on_calibrated(self, summary: Summary) -> None:
        self.folder, calibration = summary.where(), summary.calibration
        self._activity = "searching"
        self._console.say(f"{calibration.device}, {calibration.sm_count} SMs per rank")
        if note := calibration.baseline.message:
            self._console.say(f"Warning: {note}.", "yellow")
        self._console.say(f"Writing {self.folder}")
        self._console.say(f"Times and speedups over host.cu are [{self._label}]")
        heading = (
            f"\n  id gen {'time':>10} speedup {'verdict':9}  strategy, and changes to its file"
        )
        self._console.say(heading, "bold")

    def on_verdict(self, candidate: Candidate, verdict: Verdict) -> None:
        speedup = fitness(verdict)
        leads = self._leaders.add(candidate, verdict)
        self._judged.add(candidate.id)

        if self._heading:
            self._console.say(self._heading, "bold")
            self._heading = ""
        start = f"{candidate.id:4} {candidate.generation:3}"
        if speedup is not None and verdict.ms is not None:
            word = "confirmed" if verdict.confirmed else "verified"
            line = f"{start} {describe_ms(verdict.ms):>10} {speedup:6.2f}x {word:9}"
            line += mark(candidate.lossy)
            self._console.say(f"{line}  {self._describe(candidate)}", "green" if leads else "")
        else:
            self._console.say(f"{start} {verdict.status:>28}  {self._describe(candidate)}", "red")
            self._console.say(f"{'':10}{first_line(verdict.message, _MESSAGE_WIDTH)}", "dim")
        self._refresh()

    def on_finals(self) -> None:
        self._activity = "confirming"
        self._heading = "\nConfirming the fastest afresh. The last time is the one reported"
        self._refresh()

    @property
    def has_only_the_fast_path(self) -> bool:
        return list(self._strategies) == [Origin.FAST_PATH]

    def on_run_end(self, summary: Summary) -> None:
        write_report(summary.folder)

    def _refresh(self) -> None:
        best = self._leaders.best
        lead = f"; best {best.speedup:.2f}x{mark(best.lossy)} [{self._label}]" if best else ""
        self._bar.update(self._task, completed=len(self._judged), description=self._activity + lead)

    def _describe(self, candidate: Candidate) -> str:
        """Only what differs from the strategy's file, so that it fits on a line."""
        if candidate.origin is Origin.LLM:
            parents = " and ".join(map(str, candidate.parents))
            return f"llm {candidate.name} of {parents}: {first_line(candidate.idea, _IDEA_WIDTH)}"
        source = self._strategies.get(candidate.name)
        if candidate.directive is None or not source or not (own := read_directive(source)):
            return candidate.name
        changes = [
            f"{k}={v}" for k, v in candidate.directive.genes.items() if own.genes.get(k) != v
        ]
        return " ".join([candidate.name, *changes])

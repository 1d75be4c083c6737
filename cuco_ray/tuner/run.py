"""`cuco-ray run` as a function: `run("gemm_allgather", load_config(overrides=[...]))`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from cuco_ray.cluster import OpenBackend, open_backend
from cuco_ray.config import Config
from cuco_ray.errors import UserError
from cuco_ray.export.manifest import ExportManifest
from cuco_ray.propose import host_baseline, overlapped_baselines, strategy_spaces, user_seeds
from cuco_ray.propose.agent.history import PromptHistory
from cuco_ray.propose.registry import StrategyRegistry
from cuco_ray.records import Candidate, Plan
from cuco_ray.results import Summary
from cuco_ray.search import SEARCHES, Search
from cuco_ray.tuner.callbacks import Callback
from cuco_ray.tuner.controller import Controller
from cuco_ray.tuner.recorder import RunRecorder
from cuco_ray.tuner.resolved_run import ResolvedRun, resolve_new, resolve_resumed
from cuco_ray.tuner.shapes import ShapeTuner
from cuco_ray.tuner.signals import run_until_stopped
from cuco_ray.tuner.trials import TrialStore


def run(
    workload: str | Path,
    config: Config,
    out: str | Path | None = None,
    callback: Callback | None = None,
    backend: OpenBackend = open_backend,
) -> Summary:
    """Searches, and writes a run folder. Bad input raises UserError before anything is written."""
    callback = callback or Callback()
    with ExitStack() as held:
        resolved = resolve_new(held, workload, config, out, callback.on_message, backend)
        return tune(resolved, callback)


def resume(
    folder: str | Path,
    overrides: Sequence[str] = (),
    callback: Callback | None = None,
    backend: OpenBackend = open_backend,
) -> Summary:
    """Goes on with a run. Nothing that it finished is judged or paid for again."""
    callback = callback or Callback()
    with ExitStack() as held:
        resolved = resolve_resumed(held, folder, overrides, callback.on_message, backend)
        return tune(resolved, callback)


def tune(resolved: ResolvedRun, callback: Callback) -> Summary:
    workload, tools = resolved.context.workload, resolved.preflight.tools
    found, trials = _search(resolved, callback)
    for_export = partial(ExportManifest.of, workload, tools.target, tools.versions)
    if found.best:  # now, in case the run is stopped at one of the other shapes
        for_export().write(resolved.folder)
    finalists = trials.finalists() if workload.extra_dims else ()
    with resolved.backend.open_evaluators(resolved.context, resolved.preflight) as evaluator_at:
        tuner = ShapeTuner(resolved, callback.on_message, evaluator_at)
        summary = tuner.with_dispatch(found, finalists)
    if summary.can_be_exported and not summary.best:
        for_export().write(resolved.folder)
    callback.on_run_end(summary)
    return summary


def _search(resolved: ResolvedRun, callback: Callback) -> tuple[Summary, TrialStore]:
    config, context, settings = resolved.config, resolved.context, resolved.config.search
    workload, topology = context.workload, context.topology
    spaces = strategy_spaces(workload, topology)
    search = SEARCHES[settings.strategy](spaces, settings, topology)
    first = _generation_zero(resolved, search)
    recorder = RunRecorder(resolved, callback)

    callback.on_run_start(context, 1 + len(first) + settings.generations * settings.population)
    callback.on_message(resolved.announcement)
    backend, preflight = resolved.backend, resolved.preflight
    with backend.open_pipeline(context, preflight, config.workers, settings.lag) as pipeline:
        trials = TrialStore(pipeline, recorder, config)
        registry = StrategyRegistry(
            workload.strategies, spaces, topology, trials.get, workload.allows_loss
        )
        history = PromptHistory(trials.get, resolved.manifest.lessons)
        controller = Controller(resolved, pipeline, recorder, trials, search, registry, history)
        try:
            run_until_stopped(controller.run(host_baseline(workload), first))
        except (KeyboardInterrupt, SystemExit):
            recorder.abandon("interrupted")
            raise
        finally:
            recorder.abandon("failed")
    assert recorder.summary is not None
    return recorder.summary, trials


def _generation_zero(resolved: ResolvedRun, search: Search) -> list[Plan | Candidate]:
    workload, seeds = resolved.context.workload, resolved.manifest.seeds
    first: list[Plan | Candidate] = [*search.seeds(first_id=1)]
    if not first and not seeds and resolved.config.proposer != "llm":
        raise UserError(
            f"{workload.name} has no strategy that can run on this topology; add one as "
            "strategies/NAME.cu, give files to judge in search.seeds, or use proposer=llm"
        )
    first += overlapped_baselines(workload, first_id=1 + len(first))
    first += user_seeds(seeds, first_id=1 + len(first))
    return first

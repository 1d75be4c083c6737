"""Deciding what a configuration leaves to `auto`, so that a run's config.yaml repeats the run."""

import shlex
from collections.abc import Sequence
from copy import deepcopy
from operator import attrgetter
from pathlib import Path

from cuco_ray.config import KEYS, Config, load_config
from cuco_ray.errors import UserError
from cuco_ray.judge.runner.sim_profile import profile_file
from cuco_ray.llm.budget import Price
from cuco_ray.llm.credentials import KEY_VARIABLE, Credentials, check_addresses
from cuco_ray.propose.agent.agent import AgentConfig
from cuco_ray.propose.agent.knowledge import load_pages
from cuco_ray.results.folder import CONFIG
from cuco_ray.util.env import only_tunes
from cuco_ray.util.job_paths import portable_path
from cuco_ray.worker.context import EvalContext

_AUTO_SHARE = 0.5
_LLM_PROPOSERS = 4
_HOW = f"set {KEY_VARIABLE}, llm.api_key_file or llm.base_url"

_MAY_CHANGE = ("search.generations", "judge.timeout_s", "workers.", "llm.")
_SHAPE_THE_PLANS = ("llm.share", "llm.repairs", "llm.lessons_every")


def resolve_config(given: Config, context: EvalContext) -> tuple[Config, AgentConfig | None, str]:
    """The configuration, the LLM's assignment if it has one, and a line that says who writes."""
    config = deepcopy(given)
    config.topology.kind = context.topology.kind
    config.topology.ranks_per_node = context.topology.ranks_per_node
    if config.topology.profile == "auto":
        config.topology.profile = context.topology.profile
    elif profile_file(config.topology.profile):
        config.topology.profile = portable_path(config.topology.profile)
    if config.judge.tune_nccl is None:  # on one GPU it gains too little for the time it takes
        config.judge.tune_nccl = context.topology.has_gpu_per_rank
    llm = config.llm
    check_addresses(llm)
    access = Credentials.here(llm, config.inherited)
    if config.proposer == "auto":
        config.proposer = "llm" if access.reason else "template"
    if config.search.strategy == "world_model" and config.proposer != "llm":
        fix = _HOW if given.proposer == "auto" else "use proposer=auto or proposer=llm"
        raise UserError(f"search.strategy=world_model needs an LLM to write its plans; {fix}")
    if config.proposer == "template":
        hint = f"; for an LLM, {_HOW}" if given.proposer == "auto" else ""
        return config, None, f"They vary each strategy's directive and knobs{hint}"
    if access.reason is None:
        raise UserError(f"proposer={config.proposer} needs an LLM; {_HOW}")

    Price.of(llm)  # it refuses a model without one
    if llm.share is None:
        llm.share = _AUTO_SHARE if given.proposer == "auto" else 1.0
    if {"llm.base_url", "llm.kb"} <= config.inherited and llm.base_url and llm.kb:
        raise UserError(
            f"this run would send the pages in {', '.join(llm.kb)} to {llm.base_url}. "
            "If you want that, give llm.base_url after the command"
        )
    llm.kb = [portable_path(folder) for folder in llm.kb]
    llm.api_key_file = llm.api_key_file and portable_path(llm.api_key_file)
    max_concurrency = config.workers.proposers = config.workers.proposers or _LLM_PROPOSERS
    advises = config.proposer == "advisor"
    agent_config = AgentConfig(
        access,
        load_pages(llm.kb),
        advises,
        context.workload,
        context.topology,
        config.search,
        max_concurrency,
    )
    why = f"proposer=auto found {access.reason}: " if given.proposer == "auto" else ""
    task = "advises the templates" if advises else f"writes {llm.share:.0%} of them"
    rest = " and templates the rest" if llm.share < 1 and not advises else ""
    cost = f"for ${llm.budget_usd:g} at most"
    where = f". Prompts and any key go to {llm.base_url}" if llm.base_url else ""
    if access.withheld:
        where = f". Prompts go to {llm.base_url}, with no key: {access.withheld}"
    return config, agent_config, f"{why}{llm.model} {task}{rest}, {cost}{where}"


def resumed_config(
    folder: Path, overrides: Sequence[str], generations_run: int, uri: str | None = None
) -> Config:
    """Refuses a change under which the run would not have made the plans that it has made."""
    before, config = (
        load_config(folder / CONFIG, keys, is_stored=True) for keys in ((), overrides)
    )
    for key in KEYS:
        may_change = key.startswith(_MAY_CHANGE) and key not in _SHAPE_THE_PLANS
        may_change |= key == "search.stop_early" and not config.search.stop_early
        if not may_change and attrgetter(key)(config) != attrgetter(key)(before):
            raise UserError(
                f"{key} cannot change within a run; start a new one with "
                f"search.start_from={uri or folder}"
            )
    _require_named_environment(config)
    had, wanted = before.search.generations, config.search.generations
    if wanted < generations_run:
        raise UserError(
            f"search.generations cannot be below {generations_run}: this run has got that far"
        )
    if wanted and wanted != had:  # the same generations explore; any new ones exploit
        config.search.explore = min(1.0, config.search.explore * had / wanted)
    return config


def _require_named_environment(config: Config) -> None:
    """A variable can make a runner load any library, or reach any host, with the user's rights."""
    unnamed = [
        f"topology.env.{name}={value}"
        for name, value in config.topology.env.items()
        if f"topology.env.{name}" in config.inherited and not only_tunes(name, value)
    ]
    if unnamed:
        raise UserError(
            "this run sets variables that a run folder is not trusted with. If you want them, "
            f"give them after the command: {shlex.join(unnamed)}"
        )

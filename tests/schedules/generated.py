"""What the tests of generated schedules share."""

from dataclasses import replace
from pathlib import Path

from cuco_ray.judge.settings import JudgeSettings
from cuco_ray.source import read_directive, with_directive
from cuco_ray.topology import Topology
from cuco_ray.worker.context import EvalContext
from cuco_ray.workload import load_workload

STEPS = Path(__file__).with_name("steps")


def scheduled(workload, layout, kind="sim"):
    """A context whose workload has the strategies that the rules write for it."""
    topology = Topology(kind, *map(int, layout.split("x")))
    where = STEPS / workload if (STEPS / workload).is_dir() else workload
    settings = JudgeSettings(simulate_first=False)
    context = EvalContext(load_workload(where, topology), topology, settings, 0)
    return context.with_derived_defaults().with_generated_strategies()


def schedules_of(context):
    return {name: text for name, text in context.workload.strategies.items() if name != "fast_path"}


def with_knobs(source, chunks=None, **genes):
    """`chunks` is for every call site, whatever its `one of:` says."""
    directive = read_directive(source)
    if chunks is not None:
        genes |= {gene: chunks for gene in directive.genes if gene.endswith("_chunks")}
    return with_directive(source, directive.with_genes(genes))


def decoding(ranks, kind="sim", change=lambda host: host, more=()):
    """gemm_ar_norm with few tokens. It is also checked at odd sizes, and at many tokens."""
    topology = Topology(kind, 1, ranks)
    workload = load_workload("gemm_ar_norm", topology, {"tokens": 4, "hidden": 256, "ffn": 96})
    odd = {**workload.dims, "tokens": 3, "hidden": 9}
    workload = replace(
        workload,
        host=change(workload.host),
        buffers=(*workload.buffers, *more),
        sim_dims=workload.dims,
        omitted=("flops", "link_bytes"),
        check_dims=(*workload.check_dims, odd),
        limits=replace(workload.limits, sms=8),
    )
    context = EvalContext(workload, topology, JudgeSettings(simulate_first=False), 0)
    return context.with_derived_defaults().with_generated_strategies()

"""What a run ends with: the answer, the figures that it rests on, and where to find it."""

from itertools import zip_longest
from textwrap import wrap

from cuco_ray.cli.console import (
    Console,
    describe_ms,
    describe_shapes,
    describe_speedup,
    describe_topology,
    mark,
)
from cuco_ray.results import BEST_SOURCE, REPORT, ConfirmedResult, ExtraShape, NvccOutcome, Summary
from cuco_ray.results.folder import UNCOMPRESSED_SOURCE

_TEXT_WIDTH = 67  # beside its name, in 80 columns


def show_summary(console: Console, summary: Summary) -> None:
    best, topology = summary.best, summary.topology
    console.say()
    if best is None and summary.can_be_exported:
        console.say("No candidate is confirmed faster than host.cu at the timed shape.", "bold")
    elif best is None:
        console.say("Keep your baseline: no candidate is confirmed faster than host.cu.", "bold")
    else:
        speedup = describe_speedup(best.speedup, topology, best.candidate.lossy)
        console.say(f"Winner: {speedup} over host.cu [{topology.label}]", "bold green")
        if best.candidate.lossy:
            console.say(
                "It sends fp8, and host.cu does not: its results are coarser.", "bold yellow"
            )
        if best.candidate.compressed:
            plain = summary.best_uncompressed
            found = describe_speedup(plain.speedup, topology) if plain else "no confirmed gain"
            console.say(f"Best uncompressed: {found}", "bold")
            console.say("The winner compresses what it sends, so its gain depends on the data.")
        else:
            console.say("It is uncompressed, so no part of its gain comes from a codec.")
    if summary.beats_overlapped is False:
        console.say("It does not beat overlapped.cu, which needs no device API.", "bold yellow")
    if summary.preferred_overlapped:
        console.say("overlapped.cu is the fastest at this shape, so an export runs it.", "bold")

    console.say(f"\n{summary.workload} on {describe_topology(topology)} [{topology.label}]")
    for name, ms, remark in _times(summary):
        console.say(f"  {name:14}{describe_ms(ms):>11}  {remark}".rstrip())
    for shape in summary.extra_shapes:
        _show_extra(console, shape, summary)
    console.say()
    for name, text in _facts(summary):
        console.say(f"  {name:11}{text}")


def _show_extra(console: Console, shape: ExtraShape, summary: Summary) -> None:
    changed = " ".join(f"{k}={v}" for k, v in shape.dims.items() if v != summary.dims[k])
    console.say(f"\nAt {changed or 'the same shape'} [{summary.topology.label}]")
    if shape.baseline_ms is None:
        console.say(f"  not timed: {shape.error}", "yellow")
        return
    if shape.launch_mode is not summary.calibration.baseline.launch_mode:
        console.say(f"  timed {shape.launch_mode.description}")
    console.say(f"  {'host.cu':14}{describe_ms(shape.baseline_ms):>11}")
    for name, verdict in (("overlapped.cu", shape.overlapped), ("winner", shape.best)):
        if verdict and verdict.ms and verdict.speedup:
            lossy = name == "winner" and summary.best is not None and summary.best.candidate.lossy
            speedup = f"{verdict.speedup.value:.2f}x{mark(lossy)}"
            console.say(f"  {name:14}{describe_ms(verdict.ms):>11}  {speedup}")
        elif verdict:
            console.say(f"  {name:14}{verdict.status}: {verdict.message}", "bold red")
    if (chosen := shape.chosen) and chosen.verdict.ms and chosen.verdict.speedup:
        knobs = "".join(f" {name}={value}" for name, value in chosen.knobs.items())
        figures = f"{describe_ms(chosen.verdict.ms):>11}  {chosen.verdict.speedup.value:.2f}x"
        named = f"id {chosen.id}, {chosen.name}{knobs}"
        console.say(f"  {'export runs':14}{figures}{mark(chosen.lossy)}  {named}")
    else:
        console.say(f"  {'export runs':14}host.cu")


def _times(summary: Summary) -> list[tuple[str, float, str]]:
    calibration, rows = summary.calibration, []
    if summary.baseline_ms:
        rows.append(("host.cu", summary.baseline_ms, ""))
    if overlapped := summary.overlapped:
        knobs = overlapped.candidate.name.partition(" ")[2]
        rows.append(("overlapped.cu", overlapped.ms, f"{overlapped.speedup.value:.2f}x  {knobs}"))
    plain = summary.best_uncompressed if summary.best_uncompressed != summary.best else None
    for name, best in (("uncompressed", plain), ("winner", summary.best)):
        if best is None:
            continue
        remark = f"{best.speedup.value:.2f}x{mark(best.candidate.lossy)}"
        if calibration.floor_ms:
            remark += f"  {best.ms / calibration.floor_ms:.2f} times the floor"
        rows.append((name, best.ms, remark))
    if calibration.floor_ms:
        compute = describe_ms(calibration.compute_ms) if calibration.compute_ms else "unknown"
        parts = f"compute alone {compute}, bytes over link rate {describe_ms(calibration.link_ms)}"
        rows.append(("floor", calibration.floor_ms, parts))
    return rows


def _facts(summary: Summary) -> list[tuple[str, str]]:
    rows = _about_winner(summary.best) if summary.best else []
    if summary.best and (shapes := describe_shapes(summary.best.shapes, summary.dims)):
        rows += zip_longest(["ran at"], shapes, fillvalue="")
    rows.append(("timed", summary.calibration.baseline.launch_mode.description))
    if summary.nvcc:
        rows.append(("nvcc", _about_nvcc(summary.nvcc)))
    if summary.best:
        rows.append(("source", summary.where(BEST_SOURCE)))
    if (plain := summary.best_uncompressed) and plain != summary.best:
        named = f"id {plain.candidate.id}, {plain.candidate.name}"
        rows.append(("", f"{summary.where(UNCOMPRESSED_SOURCE)} ({named})"))
    counts = ", ".join(f"{count} {status}" for status, count in summary.statuses.items())
    if summary.llm_calls:
        rows.append(("LLM", f"${summary.llm_usd:.2f} for {summary.llm_calls} requests"))
    rows.append(("judged", f"{counts}, in {summary.seconds:.0f} s"))
    rows.append(("report", summary.where(REPORT)))
    return rows


def _about_winner(best: ConfirmedResult) -> list[tuple[str, str]]:
    candidate = best.candidate
    rows = [("winner", f"id {candidate.id}, {candidate.name}, generation {candidate.generation}")]
    if directive := candidate.directive:
        lines = wrap(" ".join(f"{k}={v}" for k, v in directive.dimensions.items()), _TEXT_WIDTH)
        rows += zip_longest(["directive"], lines, fillvalue="")
        if directive.knobs:
            rows.append(("knobs", " ".join(f"{k}={v}" for k, v in directive.knobs)))
    if best.notes:
        rows.append(("note", best.notes))
    return rows


def _about_nvcc(outcome: NvccOutcome) -> str:
    match outcome.status:
        case "built":
            return "builds as CUDA too; it has not run on a GPU"
        case "failed":
            return f"DOES NOT BUILD as CUDA:\n{outcome.message}"
        case "unavailable":
            return f"not built as CUDA: {outcome.message}"

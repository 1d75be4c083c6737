"""What passes between a step and the program's host code, other than through its arguments."""

from collections.abc import Container, Iterable, Iterator

from cuco_ray.frontend.cuda.buffers import Ask
from cuco_ray.frontend.cuda.formulas import FormulaFitter
from cuco_ray.frontend.cuda.program_run import Event, ProgramRunner
from cuco_ray.frontend.cuda.region import StepRegion, leaves, pointers
from cuco_ray.frontend.cuda.spelling import cuda_name
from cuco_ray.frontend.cuda.step import escaped
from cuco_ray.frontend.cuda.streams import StreamMap

_TF32_MODE = 3


def write_setup(
    runner: ProgramRunner,
    formulas: FormulaFitter,
    used: Container[str],
    ask: Ask,
    start: Iterable[str],
) -> str:
    """cuco_setup: the lines of `start`, and the program's copies to the kernels' variables."""

    def copies(region: StepRegion, rank: int) -> dict[tuple[str, int], Event]:
        before = region.run.events[: region.calls[rank][0]["index"]]
        found = (each for each in before if "symbol" in each and each["device"] == rank)
        named = {runner.symbol_at(each["symbol"]): each for each in found}
        return {at: each for at, each in named.items() if at[0].rpartition("::")[2] in used}

    first, *others = (copies(sample.region, rank) for sample, rank in formulas.points)
    lines = [*start]
    for (symbol, offset), event in first.items():
        name, data = cuda_name(symbol), event.get("data")
        if not data or any(other.get((symbol, offset), {}).get("data") != data for other in others):
            why = "it differs between ranks or sizes" if data else "it is too large to copy"
            ask(runner.call_site(event)[0], f"fill {name} in cuco_setup: {why}")
        if data:
            rows = (f'\n      "{escaped(data[at : at + 44])}"' for at in range(0, len(data), 44))
            lines.append(f"  // What {runner.call_site(event)[0]} copies there.")
            lines.append(f"  cudaMemcpyToSymbol({name},{''.join(rows)},")
            lines.append(f"      {event['bytes']}, {offset});")
    body = "\n".join(lines)
    return body and f'extern "C" void cuco_setup(cuco::Rank&) {{\n{body}\n}}\n'


def ask_about_readback(runner: ProgramRunner, copy: Event, ask: Ask) -> None:
    advice = "the calls that follow depend on what this copies to the host"
    ask(runner.call_site(copy)[0], f"{advice}, and host.cu does not follow it")


def ask_about_host_code(runner: ProgramRunner, region: StepRegion, ask: Ask) -> None:
    if region.steering:
        ask_about_readback(runner, region.steering, ask)
    for rank, calls in enumerate(region.calls):
        used: set[int] = set()
        has_read = has_waited = False
        for call in calls:
            line = runner.call_site(call)[0]
            if call["kind"] == "upload" and (has_read or not call["at"] or call["at"][0] in used):
                ask(line, "the host computes what this copies to the device; a kernel must do that")
            elif call["kind"] == "work":
                own = {at[0] for at in pointers(call)}
                kinds = {region.run.allocations[index]["memory"] for index in own & used}
                if has_waited and "managed" in kinds:
                    ask(
                        line, "the host could use managed memory before this; make sure it does not"
                    )
                used |= own
            has_read |= call["kind"] == "readback"
            has_waited |= call["kind"] == "host_wait"
        modes = (e for e in region.run.events[: calls[-1]["index"]] if e["kind"] == "blas_mode")
        for mode in [each for each in modes if each["device"] == rank][-1:]:
            if mode["mode"] == _TF32_MODE and any("Sgemm" in c.get("name", "") for c in calls):
                advice = "call cublasGemmEx with CUBLAS_COMPUTE_32F_FAST_TF32 to keep it"
                ask(runner.call_site(mode)[0], f"the step's cublasSgemm has lost TF32; {advice}")


def notes_on(runner: ProgramRunner, region: StepRegion) -> Iterator[str]:
    """Ways in which the workload is not the program, though its step is right."""
    for line in region.rivals:
        yield f"{line} is in another timed region. To import that one, mark it."
    if any(StreamMap(calls).is_serialised for calls in region.calls):
        yield "The step uses the default stream beside others, or too many, so it is on one stream."
    for call in region.calls[0]:
        if call["kind"] in ("readback", "upload"):
            what = "to the host is left out" if call["kind"] == "readback" else "is now an input"
            yield f"{runner.call_site(call)[0]}: this copy {what}."
    later = [event for event in region.later(0) if event["kind"] == "work"]
    for call, again in zip(region.work(0), later, strict=False):
        pairs = zip(_scalars(call), _scalars(again), strict=False)
        for number, (first, second) in enumerate(pairs, start=1):
            if call["stack"] == again["stack"] and first != second:
                yield (
                    f"{runner.call_site(call)[0]}: argument {number} changes from pass to pass, "
                    "but host.cu keeps its first value. To vary it, read it from an input buffer."
                )


def _scalars(call: Event) -> Iterator[list[object]]:
    """Those of each argument."""
    for argument in filter(None, call["arguments"]):
        yield [each.get("integer", each.get("real")) for each in leaves([argument])]

"""The host time that an exported op adds to its C call. Needs a GPU, and the export installed.

    torchrun --nproc-per-node 2 -m benchmarks.torch_op PACKAGE

The ranks may share one GPU. The C call launches the step, and the copies of symmetric buffers.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.harness import Targets

MOST_US = 15
CALLS = 200
BURSTS = {"back to back": 20, "after a wait for the GPU": 1}  # a longer one would fill the queue


def host_us(call: Callable[[], Any], handle: Any, burst: int) -> tuple[float, float]:
    """Around the C call, and in it."""
    import torch

    step, inside, added = handle.step, [], []

    def timed(*arguments: Any) -> int:
        start = time.perf_counter()
        status: int = step(*arguments)
        inside.append(time.perf_counter() - start)
        return status

    handle.step = timed
    for number in range(CALLS):
        if number % burst == 0:
            torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        added.append(time.perf_counter() - start - inside[-1])
    handle.step = step
    return 1e6 * median(added), 1e6 * median(inside)


def least_us(outputs: list[Any], args: list[Any]) -> dict[str, float]:
    """What any op with these arguments and outputs pays PyTorch."""
    import torch
    from torch.utils.benchmark import Timer

    library = torch.library.Library("benchmark", "DEF")
    library.define(f"nothing({', '.join(f'Tensor a{i}' for i in range(len(args)))}) -> ()")
    library.impl("nothing", lambda *_: None, args[0].device.type.upper())
    calls = {
        "the dispatcher's way to an empty Python kernel": partial(
            torch.ops.benchmark.nothing.default, *args
        ),
        f"{len(outputs)} outputs from torch.empty_like": lambda: [*map(torch.empty_like, outputs)],
    }
    timers = {what: Timer("call()", globals={"call": call}) for what, call in calls.items()}
    return {what: 1e6 * timer.timeit(CALLS).median for what, timer in timers.items()}


def arguments_of(spec: dict[str, Any], device: Any) -> list[Any]:
    """Zeros, at the tuned sizes."""
    import torch

    names = {"d": spec["tuned"], "cdiv": lambda a, b: -(-a // b)}
    tensors = [
        torch.zeros(
            [eval(extent, names) for extent in buffer["shape"]],
            dtype=getattr(torch, buffer["dtype"]),
            device=device,
        )
        for buffer in map(spec["buffers"].get, spec["inputs"])
    ]
    return [*tensors, *(spec["tuned"][name] for name in spec["given"])]


def main(name: str) -> None:
    package = importlib.import_module(name)  # before torch, for its NCCL
    import torch
    import torch.distributed as dist

    gpus, op = torch.cuda.device_count(), package.op
    if is_shared := gpus < int(os.environ["LOCAL_WORLD_SIZE"]):
        os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_MAX_CTAS="8")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)

    spec = json.loads(Path(package.__file__).with_name("spec.json").read_text())
    args, group = arguments_of(spec, device), dist.group.WORLD.group_name
    ways = {
        "in a model, eagerly": partial(op.kernel, *args, group),
        "in a model, under Inductor": partial(op.without_autograd, *args, group),
        "called by hand": partial(op, *args),
    }
    outputs = op(*args)
    outputs = [outputs] if torch.is_tensor(outputs) else list(outputs)
    (prepared,) = op._launches.values()
    times = {
        f"{way}, {pace}": host_us(call, prepared.handle, burst)
        for pace, burst in BURSTS.items()
        for way, call in ways.items()
    }
    least = least_us(outputs, args[: len(op.inputs)])
    is_first, targets = dist.get_rank() == 0, Targets("shared GPU" if is_shared else "measured")
    package.close()
    dist.destroy_process_group()
    for way, (us, inside) in times.items() if is_first else ():
        figure = f"{us:.1f} us a call, around a C call of {inside:.1f}"
        targets.check(way, figure, f"{MOST_US} us", us <= MOST_US)
    for what, us in least.items() if is_first else ():
        targets.note(what, f"{us:.1f} us")
    targets.exit()


if __name__ == "__main__":
    if len(sys.argv) != 2 or "LOCAL_RANK" not in os.environ:
        raise SystemExit(__doc__)
    main(sys.argv[1])

"""Steps are written for NCCL, and the import runs them on Gloo. This makes up the difference."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map_only

from cuco_ray.torch.runtime.calls import name_of

_BUSY_WORKER = "(pt_gloo_runloop) R"  # in a thread's stat file


def run_as_nccl_would(func: Any, args: Any, kwargs: Any) -> Any:
    name = name_of(func) if func.namespace == "c10d" else ""
    if name == "alltoall_":
        return args[0], _all_to_all(*args[:3])
    if name == "allgather_" and len({tensor.numel() for tensor in args[0][0]}) > 1:
        return args[0], _all_to_all(args[0][0], args[1] * len(args[0][0]), args[2])
    if "allgather" not in name and "reduce_scatter" not in name:
        return func(*args, **kwargs)

    # NCCL counts elements, and Gloo compares shapes.
    flat = tree_map_only(torch.Tensor, lambda t: t.view(-1) if t.is_contiguous() else t, args[:2])
    result = func(*flat, *args[2:], **kwargs)
    work = result[-1] if isinstance(result, tuple) else result
    if "reduce_scatter" in name or "coalesced" in name:
        # Gloo copies the result out in every wait, which would be recorded as the step's own write.
        dist.Work.unbox(work).wait()
        done = torch.futures.Future()
        done.set_result(tree_leaves(args[0]))
        work = torch._C._distributed_c10d._create_work_from_future(done).boxed()
    return (args[0], work) if isinstance(result, tuple) else work


def wait_for_workers() -> None:
    """Gloo's threads let go of a call's tensors only after they have reported it done."""
    while any(map(_is_busy_worker, Path("/proc/self/task").glob("*"))):
        time.sleep(0.001)


def _is_busy_worker(thread: Path) -> bool:
    with suppress(OSError):  # it has ended
        return _BUSY_WORKER in (thread / "stat").read_text(encoding="latin-1")
    return False


def _all_to_all(outputs: Sequence[Any], inputs: Sequence[Any], group: Any) -> Any:
    """Gloo has only the tensor form."""
    sent = torch.cat([tensor.reshape(-1) for tensor in inputs])
    counts = [[tensor.numel() for tensor in side] for side in (outputs, inputs)]
    received = sent.new_empty(sum(counts[0]))
    work = torch.ops.c10d.alltoall_base_(received, sent, group, *counts)
    dist.Work.unbox(work).wait()
    for tensor, part in zip(outputs, received.split(counts[0]), strict=True):
        tensor.copy_(part.view(tensor.shape))
    return work

"""The attention tile against PyTorch's fastest attention, each on one rank's SMs of four.

Needs a GPU, and `pip install torch cuda-bindings`. The tile runs while the other three ranks do the
same; PyTorch has the GPU's power and memory to itself.
"""

import time
from pathlib import Path
from typing import Any

from benchmarks.harness import Targets, judge_alone
from cuco_ray.topology import Topology
from cuco_ray.workload import Dims, load_workload

LEAST_SHARE = 0.8
RANKS, REPEATS = 4, 20


def tflops(dims: Dims, keys: int, ms: float) -> float:
    return 4 * dims["heads"] * dims["head_dim"] * dims["tokens"] * keys / ms / 1e9


def confined_stream(sms: int) -> int:
    """A stream of a green context, made as the runner makes a rank's."""
    from cuda.bindings import driver as cu

    def call(function: Any, *arguments: Any) -> Any:
        status, first, *_ = function(*arguments)
        if status != cu.CUresult.CUDA_SUCCESS:
            raise SystemExit(f"{function.__name__}: {status.name}")
        return first

    device = call(cu.cuDeviceGet, 0)
    whole = call(cu.cuDeviceGetDevResource, device, cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    part = call(cu.cuDevSmResourceSplitByCount, 1, whole, 0, sms)[0]
    if part.sm.smCount != sms:
        raise SystemExit(f"the driver gives {part.sm.smCount} SMs for {sms}")
    description = call(cu.cuDevResourceGenerateDesc, [part], 1)
    default_stream = cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM.value
    context = call(cu.cuGreenCtxCreate, description, device, default_stream)
    non_blocking = cu.CUstream_flags.CU_STREAM_NON_BLOCKING.value
    return int(call(cu.cuGreenCtxStreamCreate, context, non_blocking, 0))


def pytorch_rates(dims: Dims, targets: Targets) -> list[float]:
    """TFLOP/s of each back end, on one block of keys and on all of them."""
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    def draw(tokens: int) -> Any:
        shape = (1, dims["heads"], tokens, dims["head_dim"])
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda")

    def milliseconds(repeats: int, *tensors: Any) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        with torch.cuda.stream(stream):
            for _ in range(repeats):
                scaled_dot_product_attention(*tensors)
        stream.synchronize()
        return (time.perf_counter() - start) * 1e3 / repeats

    q = draw(dims["tokens"])
    sms = (torch.cuda.get_device_properties(0).multi_processor_count - 1) // RANKS // 8 * 8
    stream = torch.cuda.ExternalStream(confined_stream(sms))
    rates = []
    for backend in (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
        for keys in (dims["tokens"], RANKS * dims["tokens"]):
            name, k, v = f"PyTorch {backend.name}, {keys} keys, {sms} SMs", draw(keys), draw(keys)
            try:
                with sdpa_kernel(backend):
                    milliseconds(3, q, k, v)  # loads and plans
                    rates.append(tflops(dims, keys, milliseconds(REPEATS, q, k, v)))
            except RuntimeError as error:
                targets.note(name, f"does not run: {error}")
            else:
                targets.note(name, f"{rates[-1]:.0f} TFLOP/s")
    return rates


def main() -> None:
    topology = Topology("shared", RANKS)
    workload = load_workload("ring_attention", topology, {})
    dims, targets = workload.dims, Targets(topology.label)
    source = Path(__file__).with_suffix(".cu").read_text()
    with judge_alone(workload, topology) as judge:
        judge.prebuild([source])
        ours = tflops(dims, RANKS * dims["tokens"], judge.time(source))
    targets.note("TileAttention", f"{ours:.0f} TFLOP/s a rank")

    try:
        rates = pytorch_rates(dims, targets)
    except ImportError as error:
        raise SystemExit(f"{error}; the comparison needs torch and cuda-bindings") from None
    share = ours / max(rates) if rates else 0
    targets.check("share", f"{share:.0%} of PyTorch", f"{LEAST_SHARE:.0%}", share >= LEAST_SHARE)
    targets.exit()


if __name__ == "__main__":
    main()

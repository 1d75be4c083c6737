"""One rank of a job that uses exported packages. It knows nothing of cuco-ray.

python training.py DEVICE RANK STORE CHECK... with the packages on the path.
"""

import importlib
import os
import runpy
import sys
from pathlib import Path

PACKAGES = [importlib.import_module(name) for name in os.environ["PACKAGES"].split()]

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

WORLD = 2
BLOCK = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "llama_block.py"))
FORWARD = PACKAGES[0]


def model_on(device):
    torch.manual_seed(0)
    return BLOCK["make_model"](WORLD, device)


def tokens(count, device, seed):
    torch.manual_seed(100 * seed + dist.get_rank())
    return torch.randn(count, BLOCK["HIDDEN"], dtype=torch.bfloat16, device=device)


def results(model, x):
    model.zero_grad()
    x = x.detach().requires_grad_()
    y = model(x)
    y.float().square().sum().backward()
    return [y.detach(), x.grad, *(p.grad.to_local() for p in model.parameters())]


def require_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        error = (ours.float() - theirs.float()).norm() / theirs.float().norm()
        assert error < 0.02, error


def trained(device, steps, **options):
    original = model_on(device)
    swapped = FORWARD.apply(model_on(device), PACKAGES, **options)
    before = [package.op.swapped for package in PACKAGES]
    for step in range(steps):
        x = tokens([24, 7, 50, 33][step % 4] + step // 4, device, step)
        require_close(results(swapped, x), results(original, x))
        with torch.no_grad():
            for ours, theirs in zip(swapped.parameters(), original.parameters(), strict=True):
                ours.to_local().copy_(theirs.to_local().sub_(1e-4 * theirs.grad.to_local()))
    # One graph for the first token count and one for any other, unless all is dynamic at once.
    graphs = [package.op.swapped - count for package, count in zip(PACKAGES, before, strict=True)]
    assert graphs == [1 if options.get("dynamic") else 2] * len(PACKAGES), graphs
    torch._dynamo.reset()


def eager(device):
    trained(device, 20)


def compiled(device):
    trained(device, 20 if device == "cuda" else 3, compile=True, dynamic=True)


def unmatched(device):
    """Another activation makes another region, so nothing is swapped."""
    original, swapped = model_on(device), model_on(device)
    for mlp in (original.mlp, swapped.mlp):
        mlp.forward = lambda x, mlp=mlp: mlp.down(mlp.gate(x).sigmoid() * mlp.up(x))
    before, x = FORWARD.op.swapped, tokens(8, device, 0)
    require_close(results(FORWARD.apply(swapped, PACKAGES), x), results(original, x))
    assert FORWARD.op.swapped == before
    torch._dynamo.reset()


def operands(model, x):
    weights = {name: getattr(model.mlp, name).weight for name in ("gate", "up", "down")}
    local = {
        f"{name}_weight": w.to_local().detach().requires_grad_() for name, w in weights.items()
    }
    return {"x": x.requires_grad_(), **local}


def by_hand(device):
    model, x = model_on(device), tokens(12, device, 1)
    given = operands(model, x.clone())
    y = FORWARD.op(**given, group=dist.group.WORLD)[-1]
    y.float().square().sum().backward()
    require_close([y, *(tensor.grad for tensor in given.values())], results(model, x))
    try:
        FORWARD.op(**given | {"x": x[:, :8]})
    except ValueError as error:
        message = str(error)
    assert "gate_weight must be bfloat16[features, hidden]" in message


def opcheck(device):
    given = operands(model_on(device), tokens(12, device, 2))
    args = (*(given[name] for name in FORWARD.op.inputs), dist.group.WORLD.group_name)
    outcomes = torch.library.opcheck(FORWARD.op.with_autograd, args, atol=0.1, rtol=0.05)
    assert set(outcomes.values()) == {"SUCCESS"}


def async_tp(device):
    """PyTorch's own fused ops, for the two patterns in this block."""
    importlib.import_module("torch.distributed._symmetric_memory")
    fused, group = torch.ops.symm_mem, dist.group.WORLD.group_name
    for count in (16, 50):
        given = operands(model_on(device), tokens(count, device, 3))
        with torch.no_grad():
            x, gate, up, down = given.values()
            _, (gated, lifted) = fused.fused_all_gather_matmul(x, [gate.T, up.T], 0, group)
            inner = torch.nn.functional.silu(gated) * lifted
            update = fused.fused_matmul_reduce_scatter(inner, down.T, "sum", 0, group)
            require_close([FORWARD.op(**given)[-1]], [x + update])


def cuda_graph(device):
    original, swapped = model_on(device), FORWARD.apply(model_on(device), PACKAGES)
    x, graph, side = tokens(16, device, 0), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            results(swapped, x)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        captured = results(swapped, x)
    for step in range(20):
        if step == 10:  # larger than before, so the ops allocate again, and the graph must survive
            larger = operands(original, tokens(300, device, 0))
            FORWARD.op(**larger)
        x.copy_(tokens(16, device, step + 1))
        graph.replay()
        require_close(captured, results(original, x))
    graph.reset()
    torch._dynamo.reset()


def main(device, rank, store, *checks):
    torch.set_num_threads(1)
    options = {}
    if device == "cuda":
        torch.cuda.set_device(int(rank) % torch.cuda.device_count())
        options["device_id"] = torch.device("cuda", torch.cuda.current_device())
    backend, files = "nccl" if options else "gloo", dist.FileStore(store, WORLD)
    dist.init_process_group(backend, store=files, rank=int(rank), world_size=WORLD, **options)
    for check in checks:
        globals()[check](device)
        print(f"{check}: right", flush=True)
    for package in PACKAGES:
        package.op.check()
        package.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])

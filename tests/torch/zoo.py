"""Unlike steps in plain torch.distributed. Each takes only its rank and the world."""

import torch
import torch.distributed as dist
from torch.nn.functional import gelu, layer_norm, linear, silu


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype)


def biased_gemm_and_norm(rank, world):
    x, w, bias, gamma = normal(3, 5, 24), normal(40, 24), normal(40), normal(40)
    y = linear(x, w, bias)
    work = dist.all_reduce(y, async_op=True)
    residual = normal(3, 5, 40)
    work.wait()
    return gelu(layer_norm(y + residual, [40], gamma, bias), approximate="tanh")


def gathered_columns_and_swiglu(rank, world):
    x, w = normal(10, 8, dtype=torch.float16), normal(8 * world, 32, dtype=torch.float16)
    shards = [torch.empty_like(x) for _ in range(world)]
    dist.all_gather(shards, x)
    gate, up = (torch.cat(shards, 1) @ w).chunk(2, -1)
    return silu(gate) * up


def heads_for_tokens(rank, world):
    x, w = normal(7, 16), normal(3 * world * 8, 16)
    sent = [part.contiguous() for part in linear(x, w).view(7, 3 * world, 8).chunk(world, 1)]
    received = [torch.empty_like(part) for part in sent]
    dist.all_to_all(received, sent)
    return torch.cat(received)


def rotated_and_gathered(rank, world):
    q, cos, sin = normal(3, 5, 2, 16), normal(5, 1, 16), normal(5, 1, 16)
    rotated = q * cos + torch.cat((-q[..., 8:], q[..., :8]), -1) * sin
    ops = torch.ops._c10d_functional
    gathered = ops.wait_tensor(
        ops.all_gather_into_tensor(rotated, world, dist.group.WORLD.group_name)
    )
    return torch.cat(gathered.chunk(world), 1) * 0.5


def batched_and_scattered(rank, world):
    a, b = (
        normal(2 * world, 5, 7, dtype=torch.float32),
        normal(2 * world, 3, 7, dtype=torch.float32),
    )
    out = torch.empty(2, 5, 3)
    dist.reduce_scatter_tensor(out, (a @ b.mT).relu_())
    return out


def batch_of_sequences(rank, world):
    x = normal(2, 5, 16)
    dist.all_gather(shards := [torch.empty_like(x) for _ in range(world)], x)
    y = linear(torch.cat(shards, 1), normal(8, 16)) * normal(5 * world, 8)
    dist.reduce_scatter(out := normal(2, 5, 8), [part.contiguous() for part in y.chunk(world, 1)])
    return out


def ring(rank, world):
    y = normal(6, 16) @ normal(16, 8)
    received = torch.empty_like(y)
    ops = [dist.P2POp(dist.isend, y, (rank + 1) % world)]
    ops += [dist.P2POp(dist.irecv, received, (rank - 1) % world)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    return received - y


def causal_ring(rank, world):
    """Rank 0 has no use for what it receives."""
    keys = (normal(6, 16) @ normal(16, 24))[:, 8:16].contiguous()
    received = torch.empty_like(keys)
    ops = [dist.P2POp(dist.isend, keys, (rank + 1) % world)]
    ops += [dist.P2POp(dist.irecv, received, (rank - 1) % world)]
    for work in dist.batch_isend_irecv(ops):
        work.wait()
    return received.exp() if rank else keys


def own_rows(rank, world):
    y = normal(4 * world, 16) @ normal(16, 8)
    dist.all_reduce(y)
    return y[4 * rank : 4 * rank + 4].exp().sum()


def updated_by_a_hair(rank, world):
    """The judge could not see a wrong `update` in the result, so the region leaves it out."""
    weights, update = normal(16), normal(16)
    dist.all_gather_into_tensor(out := weights.new_empty(world, 16), weights - 1e-4 * update)
    return out


def rooted(rank, world):
    ids, x = torch.randint(50, (world, 9)), normal(5)
    dist.all_reduce(ids, dist.ReduceOp.MAX)
    dist.broadcast(x, 1)
    dist.reduce(total := x.float(), 1)
    dist.scatter(share := torch.empty_like(ids[0]), list(ids) if rank == 0 else None)
    gathered = [torch.empty_like(share) for _ in range(world)] if rank == 1 else None
    dist.gather(share, gathered, 1)
    return total, gathered


def scaled_by_its_data(rank, world):
    x = normal(4, 8)
    y = x / x.abs().max().item()
    dist.all_reduce(y)
    return y


def split_by_its_data(rank, world):
    counts = torch.full([world], 3).tolist()
    received = torch.empty(sum(counts), 8)
    dist.all_to_all_single(received, torch.randn(sum(counts), 8), counts, counts)
    return received


def written_behind_its_back(rank, world):
    x = torch.randn(4, 8)
    array = x.numpy()
    y = x * x
    array += 1
    y += x
    dist.all_reduce(y)
    return y


def open_chain(rank, world):
    x = normal(8)
    if rank > 0:
        dist.recv(x, rank - 1)
    if rank < world - 1:
        dist.send(x, rank + 1)


def without_rank_0(rank, world):
    others = dist.new_group(range(1, world))
    if rank > 0:
        dist.all_reduce(normal(8), group=others)


def each_on_its_own(rank, world):
    groups = [dist.new_group([each]) for each in range(world)]
    dist.all_reduce(y := normal(4, 8), group=groups[rank])
    return y.sum().item()


def of_truth_values(rank, world):
    dist.all_reduce(normal(8) > 0)


def in_double_precision(rank, world):
    dist.all_reduce(total := normal(4, 8, dtype=torch.float64))
    return total


def placed_among_zeros(rank, world):
    whole = torch.zeros(world, 5, 8, dtype=torch.bfloat16)
    whole[rank] = normal(5, 16) @ normal(16, 8)
    dist.all_reduce(whole)
    return whole


def always_placed_first(rank, world):
    whole = torch.zeros(world, 5, 8)
    whole[0] = torch.randn(5, 16) @ torch.randn(16, 8)
    dist.all_reduce(whole)
    return whole.tanh()


def kept_only_by_its_root(rank, world):
    dist.broadcast(x := normal(6, 16), 1)
    return x @ normal(16, 8), x if rank == 1 else None


def unevenly_gathered(rank, world):
    pieces = [torch.empty(2 * peer, 8) for peer in range(world)]
    dist.all_gather(pieces, torch.randn(2 * rank, 8))
    return pieces


def gathered_by_its_data(rank, world):
    pieces = [torch.empty(count, 8) for count in torch.arange(1, world + 1).tolist()]
    dist.all_gather(pieces, torch.randn(rank + 1, 8))


def split_before_a_read(rank, world):
    counts, x = [3] * world, torch.randn(3 * world, 8)
    peak = x.max().item()
    dist.all_to_all_single(received := torch.empty_like(x), x, counts, counts)
    return received, peak


def split_into_a_list(rank, world):
    pieces = torch.randn(3 * world, 8).split(torch.full([world], 3).tolist())
    dist.all_to_all([torch.empty_like(piece) for piece in pieces], list(pieces))


def split_in_an_old_list(rank, world):
    counts, x = [0] * world, torch.randn(3 * world, 8)
    counts[:] = torch.full([world], 3).tolist()
    dist.all_to_all_single(torch.empty_like(x), x, counts, counts)


def on_a_mesh(rank, world):
    """Two by two: a gather along one axis, and then a sum along the other."""
    rows, _ = dist.new_subgroups_by_enumeration([[0, 1], [2, 3]])
    columns, _ = dist.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    alone, _ = dist.new_subgroups(1)
    x = normal(5, 16)
    dist.all_gather_into_tensor(gathered := x.new_empty(10, 16), x, rows)
    y = (gathered @ normal(16, 24)).relu() @ normal(24, 8)
    dist.all_reduce(y, group=columns)
    dist.all_reduce(y, group=alone)
    return y


def from_a_flat_parameter(rank, world):
    """A weight and a bias, among tensors that this layer does not read."""
    shard = normal(528 // world)
    dist.all_gather_into_tensor(flat := shard.new_empty(528), shard)
    _, weight, _, bias, _ = flat.split([40, 24 * 16, 8, 24, 72])
    return linear(normal(5, 16), weight.view(24, 16), bias).relu()


def from_odd_places(rank, world):
    dist.broadcast(flat := normal(3 + 16 * 8 + 8), 1)
    return normal(5, 16) @ flat[3:-8].view(16, 8) + flat[-8:]


def flat_with_no_matmul(rank, world):
    dist.all_reduce(flat := normal(21))
    return flat[:8].exp(), flat[8:].exp()


def ranks_and_world(rank, world):
    return rank, world

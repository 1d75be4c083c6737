# Attention over a sequence that is split among the ranks, whose keys and values pass round a ring.
# It runs on any number of ranks. The paper's setting is four: topology.nodes=4.
name: ring_attention
dims:
  tokens: 16384 / world  # per rank
  heads: 8
  head_dim: 128
  causal: 0  # with 1, a token sees only itself and earlier ones; rank 0 has the first
require:
  - head_dim % 8 == 0 and 8 <= head_dim <= 128
  - causal <= 1
  - world * heads * tokens < 2 ** 31
check_dims:
  - {tokens: 1, heads: 1, head_dim: 8}
  - {tokens: 129, heads: 2, head_dim: 24, causal: 1}  # one past a tile
  - {tokens: 37, heads: 3, head_dim: 72}
sim_dims: {tokens: 512 / world, head_dim: 8}
graph: true
buffers:
  q: {role: input, dtype: bfloat16, shape: [heads, tokens, head_dim], symmetric: false}
  k: {role: input, dtype: bfloat16, shape: [heads, tokens, head_dim]}
  v: {role: input, dtype: bfloat16, shape: [heads, tokens, head_dim]}
  o: {role: output, dtype: bfloat16, shape: [heads, tokens, head_dim], symmetric: false}

  # cuco/kv_ring.cuh and cuco/attention_tiles.cuh describe these.
  passed_k: {role: scratch, dtype: bfloat16, shape: [world - 1, heads, tokens, head_dim]}
  passed_v: {role: scratch, dtype: bfloat16, shape: [world - 1, heads, tokens, head_dim]}
  sums: {role: scratch, dtype: float32, shape: [heads, tokens, head_dim], symmetric: false}
  stats: {role: scratch, dtype: float32, shape: [heads, tokens, 2], symmetric: false}
  bundles:  # for strategies that compress; see cuco/bundle.cuh
    {role: scratch, dtype: uint8, shape: [world, 2, heads, tokens * head_dim * 257 / 128 + 48]}
cost:
  flops: 2 * heads * head_dim * tokens * tokens * (2 * world - causal)
  link_bytes: (nodes - 1) * 2 * heads * tokens * head_dim * 2  # node-mates can share what arrives

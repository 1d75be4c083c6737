# Disaggregated serving: the first half of the ranks prefill. Each projects K and V, and sends them
# to its decode rank in the second half.
name: kv_transfer
dims: {tokens: 4096, hidden: 8192, width: 1024}
require: ["world % 2 == 0"]
check_dims:
  - {tokens: 1, hidden: 8, width: 8}
  - {tokens: 129, hidden: 72, width: 40}  # one past a tile, with rows that TMA can read
  - {tokens: 31, hidden: 37, width: 259}  # no alignment at all
sim_dims: {tokens: 256, hidden: 128, width: 64}
graph: true
buffers:
  x: {role: input, dtype: bfloat16, shape: [tokens, hidden], symmetric: false}
  wk: {role: weight, dtype: bfloat16, shape: [width, hidden]}
  wv: {role: weight, dtype: bfloat16, shape: [width, hidden]}
  k: {role: output, dtype: bfloat16, shape: [tokens, width]}  # checked on the decode ranks
  v: {role: output, dtype: bfloat16, shape: [tokens, width]}
  parcels:  # for strategies that compress; see cuco/parcels.cuh
    {role: scratch, dtype: uint8, shape: [2, (tokens + 8) * (width + 16) * 9 / 4]}
cost:
  flops: 2 * 2 * tokens * hidden * width
  link_bytes: (nodes > 1) * 2 * tokens * width * 2

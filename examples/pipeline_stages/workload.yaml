# One tick of a circular pipeline: each rank runs its stage on a microbatch, sends the result
# to the next rank, and receives its next microbatch from the previous one.
name: pipeline_stages
dims: {tokens: 2048, hidden: 4096}
check_dims:
  - {tokens: 1, hidden: 1}
  - {tokens: 37, hidden: 101}
sim_dims: {tokens: 512, hidden: 64}
graph: true
cost:
  flops: 4 * tokens * hidden
  link_bytes: 2 * tokens * hidden * (nodes > 1)  # what leaves the node
buffers:
  x: {role: input, dtype: bfloat16, shape: [tokens, hidden]}
  gain: {role: weight, dtype: bfloat16, shape: [hidden]}
  outgoing: {role: scratch, dtype: bfloat16, shape: [tokens, hidden]}
  incoming: {role: output, dtype: bfloat16, shape: [tokens, hidden]}

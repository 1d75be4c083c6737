# A row-parallel linear layer: each rank multiplies its slice of the inner dimension, and
# keeps its share of the rows of the sum.
name: gemm_reduce_scatter
dims: {m: 3072, n: 4096, k: 4096}
check_dims:
  - {m: world, n: 1, k: 1}
  - {m: 37 * world, n: 50, k: 19}
sim_dims: {m: 192, n: 256, k: 16}  # the product is 16 times smaller along each edge
require: [m % world == 0]
graph: true
cost:
  flops: 2 * m * n * k
  link_bytes: 2 * m * n * (nodes - 1) / world  # what leaves the node, once node-mates have summed
buffers:
  x: {role: input, dtype: bfloat16, shape: [m, k]}
  w: {role: weight, dtype: bfloat16, shape: [n, k]}
  partial: {role: scratch, dtype: bfloat16, shape: [m, n]}
  y: {role: output, dtype: bfloat16, shape: [m / world, n]}

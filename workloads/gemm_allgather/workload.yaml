# Each rank multiplies its activations by its weights; every rank ends with all the products.
name: gemm_allgather
dims: {m: 4096, k: 8192, n: 4096}
check_dims:
  - {m: 1, k: 8, n: 8}
  - {m: 129, k: 72, n: 264}  # one past a tile, with rows that TMA can read
  - {m: 127, k: 37, n: 131}  # one short of a tile, with no alignment at all
sim_dims: {m: 256, k: 64, n: 256}
graph: true
buffers:
  a: {role: input, dtype: bfloat16, shape: [m, k], symmetric: false}
  b: {role: weight, dtype: bfloat16, shape: [n, k]}
  c: {role: output, dtype: bfloat16, shape: [world, m, n], replicated: true}
  parcels:  # for strategies that compress; see cuco/parcels.cuh
    {role: scratch, dtype: uint8, shape: [world, (m + 8) * (n + 16) * 9 / 4]}
cost:
  flops: 2 * m * n * k
  link_bytes: (nodes - 1) * m * n * 2  # node-mates can share what one of them receives

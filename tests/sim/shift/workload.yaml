# The least that needs a transfer: every rank gets the numbers of the rank before it.
name: shift
dims: {n: 1048576}
check_dims: [{n: 2}, {n: 37}]
sim_dims: {n: 1024}
buffers:
  x: {role: input, dtype: int32, shape: [n]}
  staged: {role: scratch, dtype: int32, shape: [n]}
  received: {role: scratch, dtype: int32, shape: [n]}
  private: {role: scratch, dtype: int32, shape: [n], symmetric: false}
  parcels: {role: scratch, dtype: int32, shape: [world, n + 64]}
  y: {role: output, dtype: int32, shape: [n]}

dims: {batch: 5, edge: 1280}
check_dims: [{batch: 1, edge: 8}, {batch: 3, edge: 24}]
graph: true
buffers:
  terms: {role: input, dtype: bfloat16, shape: [world, batch, edge, edge]}
  x: {role: scratch, dtype: bfloat16, shape: [batch, edge, edge]}
  y: {role: scratch, dtype: bfloat16, shape: [batch, edge, edge]}
  all: {role: output, dtype: bfloat16, shape: [world, batch, edge, edge], replicated: true}

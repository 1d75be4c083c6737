dims: {tokens: 4096, hidden: 4096, heads: 24, head_dim: 128, share: heads * head_dim, width: world * 3072}
require: [width == world * share]
check_dims:
  - {tokens: 1, hidden: 8, heads: 1, head_dim: 8, width: world * share}
  - {tokens: 37, hidden: 24, heads: 3, head_dim: 16, width: world * share}
graph: true
buffers:
  x: {role: input, dtype: bfloat16, shape: [tokens, hidden]}
  w: {role: weight, dtype: bfloat16, shape: [2 * width, hidden]}
  both: {role: output, dtype: bfloat16, shape: [tokens, 2 * width]}
  keys: {role: scratch, dtype: bfloat16, shape: [tokens, width]}
  packed: {role: scratch, dtype: bfloat16, shape: [world, tokens, share]}
  y: {role: output, dtype: bfloat16, shape: [world, tokens, share]}

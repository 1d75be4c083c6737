dims: {tokens: 12288, shard: 1536, layers: 4}
check_dims: [{tokens: 1, shard: 8, layers: 1}, {tokens: 19, shard: 24, layers: 3}]
graph: true
buffers:
  x: {role: input, dtype: bfloat16, shape: [tokens, world * shard]}
  shards: {role: input, dtype: bfloat16, shape: [layers, shard, world * shard]}
  weights: {role: scratch, dtype: bfloat16, shape: [shard, world * shard]}
  y: {role: output, dtype: bfloat16, shape: [layers, tokens, shard]}

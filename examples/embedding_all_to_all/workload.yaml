# A recommender's embedding layer: each rank owns one table and pools it for the whole batch,
# then gets every table's features for its share of the batch.
name: embedding_all_to_all
dims: {batch: 24_576, bag: 8, rows: 200_000, width: 256}
check_dims:
  - {batch: world, bag: 1, rows: 1, width: 1}
  - {batch: 37 * world, bag: 3, rows: 11, width: 50}
sim_dims: {batch: 768, rows: 500, width: 32}
require: [batch % world == 0]
graph: true
cost:
  flops: batch * bag * width
  link_bytes: 4 * batch * width * (world - ranks_per_node) / world  # what leaves the node
buffers:
  table: {role: weight, dtype: float32, shape: [rows, width]}
  ids: {role: input, dtype: int32, shape: [batch, bag], symmetric: false}
  pooled: {role: scratch, dtype: float32, shape: [batch, width]}
  features: {role: output, dtype: float32, shape: [world, batch / world, width]}

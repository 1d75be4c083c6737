# The candidates that benchmarks.floor tries for each workload: a strategy, and the genes in which
# one differs from that strategy's seed. What is not legal on a topology is left out there.
gemm_allgather:
  - tile_fused
  - tile_fused lead_panels=4
  - tile_fused lead_panels=8,panels_per_put=2,granularity=per_chunk
  - tile_packed
  - tile_packed panels_per_put=4
kv_transfer:
  - tile_fused
  - tile_fused lead_panels=0,tile_n=256,stages=4
  - tile_fused lead_panels=0,tile_n=256,stages=4,granularity=per_tile,panels_per_put=1
  - tile_fused lead_panels=8,tile_n=256,stages=4
  - tile_packed
  - tile_packed panels_per_put=8
  - tile_packed lead_panels=0
moe_dispatch_combine:
  - tile_fused
  - packed
  - per_expert
ring_attention:
  - stream_split streams=2
  - stream_split chunks=1,granularity=per_peer,streams=2
  - tile_fused
  - tile_fused own_first=1
  - tile_fused own_first=1,piece_size=2
  - packed
  - packed chunks=1,granularity=per_peer

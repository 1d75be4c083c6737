// Stream-split, expert by expert: each expert's tokens are posted on their own, computed as soon as
// they are here, and sent back from a second stream while the next expert runs. The rank's own
// tokens fill the wait for the first expert's, and the time that the last results take to leave.
#include <cuco/moe/layer.cuh>

// EVOLVE-BLOCK-START
struct Directive {
  static constexpr auto placement = cuco::Placement::stream_split;
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::cta;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr int contexts = 1;
  static constexpr auto granularity = cuco::Granularity::per_chunk;
  static inline int experts_per_chunk = 1;  // one of: 1 2
  static inline int early_experts = 1;  // one of: 0 1 2
  static inline int copy_blocks = 16;  // one of: 16 32 64
  // require: backend != gin or copy_blocks == 16  # only stores take blocks
  // require: backend == gin or ranks_per_node < 8 or copy_blocks > 16  # too few for 7 mates
  // require: sync != barrier  # under a barrier nothing arrives before the exchange closes
  // require: granularity != per_peer  # that is stream_split.cu
};

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::moe::Layer layer(r, /*via=*/"packets");
  const cuco::Reach reach = cuco::widest_reach(r);
  const cuco::Exchange<Directive> dispatch(r, reach, 0), combine(r, reach, 1);
  const int width = Directive::experts_per_chunk;
  const int parts = layer.traffic.parts, chunks = cuco::cdiv(parts, width);
  cudaStream_t side = r.side_stream(0);

  dispatch.open(r.stream);
  combine.open(r.stream);
  layer.sort(r.stream);
  layer.pack(r.stream);
  cuco::send_traffic(dispatch, layer.traffic, layer.table(), r.stream);
  // Not on the second stream: there the later chunks would wait for a GEMM to free an SM.
  for (int c = 0; c < chunks; ++c) {
    cuco::send_segments(dispatch, layer.traffic.outgoing().of_parts(c * width, width),
                        layer.dispatch(), 1, c, Directive::copy_blocks, r.stream);
    cuco::post(dispatch, cuco::kEveryPeer, r.stream);
  }

  layer.run_experts(layer.local().of_parts(0, Directive::early_experts), r.sm_count, r.stream);
  for (int c = 0; c < chunks; ++c) {
    const cuco::Segments chunk = layer.remote().of_parts(c * width, width);
    cuco::receive_segments(dispatch, layer.passing_tokens(), c, width, Directive::copy_blocks,
                           r.stream);
    layer.run_experts(chunk, r.sm_count, r.stream);
    r.order(r.stream, side);
    cuco::send_segments(combine, chunk, layer.combine(), 1, c, Directive::copy_blocks, side);
  }
  layer.run_experts(layer.local().of_parts(Directive::early_experts, parts), r.sm_count, r.stream);

  r.order(side, r.stream);
  dispatch.close(r.stream);
  cuco::forward_segments(combine, layer.passing_results(), Directive::copy_blocks, r.stream);
  combine.close(r.stream);
  layer.sum(r.stream);
}
// EVOLVE-BLOCK-END

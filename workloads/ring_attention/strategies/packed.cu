// Stream-split and compressed: a rank packs its own keys and values once, and they go round the
// ring packed. Each chunk of heads is passed on as it came, and travels while the rank unpacks it
// and attends to it. A GIN put returns at once, so the network is the second stream.
#include <cuco/bundle.cuh>
#include <cuco/kv_ring.cuh>

using cuco::bf16;

// EVOLVE-BLOCK-START
struct Directive {
  static constexpr auto placement = cuco::Placement::stream_split;
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::cta;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr int contexts = 1;
  // one of: per_peer per_chunk
  static constexpr auto granularity = cuco::Granularity::per_chunk;
  static constexpr auto compression = cuco::Compression::lossless;  // one of: lossless fp8
  static inline int chunks = 2;  // one of: 1 2 4
  // require: (granularity == per_peer) == (chunks == 1)  # per_peer is the one-chunk case
  // require: sync != barrier  # under a barrier nothing arrives before the exchange closes
};

using Bundle = cuco::Bundle<Directive::compression, bf16>;

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::KvRing ring(r);
  const cuco::Exchange<Directive> exchange(r);
  const cuco::AttentionOperands& all = ring.operands;
  const int width = cuco::cdiv(all.all_heads, Directive::chunks);
  const size_t head_size = size_t(all.tokens) * all.head_dim;

  // Calls `act(bundle, its values, the successor's place for it)` for the keys, then the values.
  const auto for_tensors = [&](int block, cuco::Span heads, auto act) {
    const size_t room = all.all_heads * Bundle::capacity(head_size);  // for a tensor of a block
    for (int tensor = 0; tensor < 2; ++tensor) {
      const size_t offset = (2 * block + tensor) * room + heads.first * Bundle::capacity(head_size);
      const Bundle bundle(r, "bundles", offset, heads.count * head_size);
      const bf16* values = (tensor ? all.values(block) : all.keys(block)) + heads.first * head_size;
      act(bundle, const_cast<bf16*>(values), bundle.address + 2 * room);
    }
  };

  exchange.open(r.stream);
  for (int hop = 0, posts = 0, lane = 0; hop <= ring.receives; ++hop) {
    for (int first = 0; first < all.all_heads; first += width) {
      const cuco::AttentionOperands chunk = all.of_block(hop).of_heads(first, width);
      if (hop > 0) cuco::receive(exchange, ring.previous, ++posts, r.stream);
      if (hop < ring.sends) {
        for_tensors(hop, chunk.heads, [&](const Bundle& bundle, bf16* values, cuco::Address there) {
          if (hop == 0) cuco::pack(bundle, values, r.sm_count, r.stream);
          cuco::send(exchange, bundle, ring.next, there, lane++, r.sm_count, r.stream);
        });
        cuco::post(exchange, ring.next, r.stream);
      }
      for_tensors(hop, chunk.heads, [&](const Bundle& bundle, bf16* values, cuco::Address) {
        if (hop > 0) cuco::unpack(bundle, values, r.watch, r.sm_count, r.stream);
      });
      cuco::attention(r, chunk, cuco::Blocks::persistent, r.stream);
    }
  }
  exchange.close(r.stream);
}
// EVOLVE-BLOCK-END

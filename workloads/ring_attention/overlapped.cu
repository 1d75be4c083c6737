// The host-driven step with overlap: a second stream turns the ring, in chunks of heads, and the
// first attends to each chunk as it arrives. The engine times every setting of the knob.
#include <cuco/kv_ring.cuh>

using cuco::bf16;

struct Knobs {
  static inline int chunks = 1;  // one of: 1 2 4
};

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::KvRing ring(r);
  const cuco::AttentionOperands& all = ring.operands;
  const size_t head = size_t(all.tokens) * all.head_dim, block = all.all_heads * head;
  const int width = cuco::cdiv(all.all_heads, Knobs::chunks);
  bf16 *passed_k = r.buffer<bf16>("passed_k"), *passed_v = r.buffer<bf16>("passed_v");
  cudaStream_t side = r.side_stream(0);

  r.order(r.stream, side);
  for (int hop = 0; hop <= ring.receives; ++hop) {
    for (int first = 0; first < all.all_heads; first += width) {
      const cuco::AttentionOperands chunk = all.of_block(hop).of_heads(first, width);
      const size_t skipped = first * head, count = chunk.heads.count * head;
      cudaEvent_t arrived = r.event(first / width);
      if (hop > 0) cudaStreamWaitEvent(r.stream, arrived, 0);

      ncclGroupStart();
      if (hop < ring.sends) {
        ncclSend(all.keys(hop) + skipped, count, ncclBfloat16, ring.next, r.comm, side);
        ncclSend(all.values(hop) + skipped, count, ncclBfloat16, ring.next, r.comm, side);
      }
      if (hop < ring.receives) {
        const size_t at = hop * block + skipped;
        ncclRecv(passed_k + at, count, ncclBfloat16, ring.previous, r.comm, side);
        ncclRecv(passed_v + at, count, ncclBfloat16, ring.previous, r.comm, side);
      }
      ncclGroupEnd();
      cudaEventRecord(arrived, side);
      cuco::attention(r, chunk, cuco::Blocks::per_tile, r.stream);  // NCCL needs SMs too
    }
  }
  r.order(side, r.stream);
}

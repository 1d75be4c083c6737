// TileAttention on Ampere and later: eight warps of 16 queries each, which load by cp.async and
// multiply by mma.sync. Values load during the scores, and the next keys during the output.
#pragma once

#include <cuco/detail/mma.cuh>
#include <cuco/detail/softmax.cuh>

namespace cuco {

class TileAttention : public AttentionTiling<128, 64> {
  static constexpr int kWarps = 8, kAsideWarps = 2;
  static constexpr int kPitch =
      kMaxHeadDim + 8;  // spreads ldmatrix's eight rows over all the banks

  using Row = bf16[kPitch];
  struct Shared {
    Row q[tile_q], k[tile_k], v[tile_k];
  };

 public:
  static constexpr int threads = 32 * (kWarps + kAsideWarps);
  static constexpr int shared_bytes = sizeof(Shared);

  struct Problem : AttentionOperands {};

  static Problem problem(const Rank&, const AttentionOperands& o) { return {o}; }

  // Every thread of the block calls it, as the kernel's last act.
  template <typename Gate, typename Aside>
  __device__ __forceinline__ static void run(const Problem& p, Share share, Gate gate,
                                             Aside aside) {
    if (threadIdx.x >= 32 * kWarps) return aside(ncclCoopWarpSpan(kWarps, kAsideWarps, 1));
    extern __shared__ __align__(16) char attention_shared[];
    Shared& s = *reinterpret_cast<Shared*>(attention_shared);
    ncclCoopWarpSpan crew(0, kWarps, 0);
    const int first = threadIdx.x / 32 * 16;
    const auto load_keys = [&](const TokenTile& keys) {
      gate(crew, keys);
      load(s.k, p.keys(keys.block), keys, p.head_dim);
    };
    const auto land = [&] {  // also frees whatever was read before it
      asm volatile("cp.async.wait_all;" ::: "memory");
      crew.sync();
    };

    for (int index = share.index; index < tiles(p); index += share.count) {
      const TokenTile mine = queries(p, index);
      TokenTile keys = first_keys(p, mine);
      load(s.q, p.q, mine, p.head_dim);
      load_keys(keys);
      detail::Strip strip(p, mine, first);
      while (keys.rows) {
        land();
        load(s.v, p.values(keys.block), keys, p.head_dim);
        float scores[tile_k / 2] = {};
        add_scores(scores, s.q + first, s.k);
        strip.weigh<TileAttention>(scores, keys);
        strip.rescale();

        land();
        keys = next_keys(p, mine, keys);
        if (keys.rows) load_keys(keys);
        uint32_t weights[tile_k / 4];
        detail::narrow(weights, scores);
        add_output(strip.out, weights, s.v);
      }
      strip.store();
    }
  }

 private:
  // What the tile and the head leave empty is filled with zeros.
  template <int Rows>
  __device__ __forceinline__ static void load(Row (&to)[Rows], const bf16* block,
                                              const TokenTile& tile, int cols) {
    const int j = threadIdx.x % 16 * 8;
#pragma unroll
    for (int first = 0; first < Rows; first += 2 * kWarps) {
      const int i = first + threadIdx.x / 16;
      const bool inside = i < tile.rows && j < cols;
      const bf16* from = inside ? block + size_t(tile.row + i) * cols + j : block;
      asm volatile(
          "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(detail::shared_address(&to[i][j])),
          "l"(from), "r"(inside ? 16 : 0)
          : "memory");
    }
  }

  __device__ __forceinline__ static void add_scores(float* d, const Row* q, const Row* k) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int col = 0; col < kMaxHeadDim; col += 16) {
      uint32_t a[4], b[4];
      detail::load_matrices(a, &q[lane % 16][col + lane / 16 * 8]);
#pragma unroll
      for (int key = 0; key < tile_k; key += 16) {
        detail::load_matrices(b, &k[key + lane / 16 * 8 + lane % 8][col + lane / 8 % 2 * 8]);
        detail::mma(d + key / 2, a, b);
        detail::mma(d + key / 2 + 4, a, b + 2);
      }
    }
  }

  __device__ __forceinline__ static void add_output(float* d, const uint32_t* weights,
                                                    const Row* v) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int key = 0; key < tile_k; key += 16) {
#pragma unroll
      for (int col = 0; col < kMaxHeadDim; col += 16) {
        uint32_t b[4];
        detail::load_transposed(b, &v[key + lane % 16][col + lane / 16 * 8]);
        detail::mma(d + col / 2, weights + key / 4, b);
        detail::mma(d + col / 2 + 4, weights + key / 4, b + 2);
      }
    }
  }
};

}  // namespace cuco

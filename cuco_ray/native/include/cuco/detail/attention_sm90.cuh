// TileAttention on Hopper: one warp feeds queries, keys and values by TMA, and two warpgroups of 64
// queries each multiply by wgmma. A tile's softmax runs while the tile before it meets its values.
#pragma once

#include <cuco/detail/softmax.cuh>
#include <cuco/detail/tma.cuh>
#include <cuco/detail/wgmma_attention.cuh>

namespace cuco {

class TileAttention : public AttentionTiling<128, 128> {
  static constexpr int kGroup = 128, kStages = 2;
  static constexpr int kRowBytes = detail::kBoxCols * sizeof(bf16);

  template <int Stages>
  struct alignas(1024) Queue {
    char tile[Stages][2 * detail::kBoxBytes];
    detail::MBarrier full[Stages], empty[Stages];

    __device__ void init() {
      for (int i = 0; i < Stages; ++i) {
        full[i].init(1);
        empty[i].init(2 * kGroup / 32);
      }
    }

    // The shared address of the tile at the cursor, once it has landed.
    __device__ uint32_t front(const Watch& watch, const detail::Cursor<Stages>& at) {
      full[at.stage].wait(watch, at.parity);
      __syncwarp();
      return detail::shared_address(tile[at.stage]);
    }

    __device__ void pop(detail::Cursor<Stages>& at) {
      if (threadIdx.x % 32 == 0) empty[at.stage].arrive();
      at.advance();
    }
  };
  struct Shared {
    Queue<1> q;
    Queue<kStages> k, v;
  };
  struct Cursors {
    detail::Cursor<1> q;
    detail::Cursor<kStages> k, v;
  };

 public:
  static constexpr int threads = 3 * kGroup;
  static constexpr int shared_bytes = sizeof(Shared) + 1024;  // room to align the swizzle

  struct Problem : AttentionOperands {
    CUtensorMap q_map, k_maps[2], v_maps[2];  // of block 0, and of the others
    Watch watch;
  };

  static Problem problem(const Rank& r, const AttentionOperands& o) {
    const auto map = [&](const bf16* base, int blocks) {
      if (blocks == 0 || o.tokens < tile_k) return CUtensorMap{};  // no tile is whole
      return r.tensor_map(CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, base, size_t(blocks) * o.block_rows(),
                          o.head_dim, o.head_dim * sizeof(bf16), tile_k, detail::kBoxCols,
                          CU_TENSOR_MAP_SWIZZLE_128B);
    };
    const int more = o.all_blocks - 1;
    return {o,
            map(o.q, 1),
            {map(o.k, 1), map(o.more_k, more)},
            {map(o.v, 1), map(o.more_v, more)},
            r.watch};
  }

  // Every thread of the block calls it, as the kernel's last act.
  template <typename Gate, typename Aside>
  __device__ __forceinline__ static void run(const Problem& p, Share share, Gate gate,
                                             Aside aside) {
    extern __shared__ char attention_shared[];
    Shared& s = *reinterpret_cast<Shared*>(attention_shared +
                                           -detail::shared_address(attention_shared) % 1024);
    if (threadIdx.x == 0) {
      s.q.init();
      s.k.init();
      s.v.init();
      detail::fence_async_proxy();
    }
    __syncthreads();

    if (threadIdx.x < kGroup) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
      if (threadIdx.x < 32) {
        feed(p, share, s, gate);
      } else {
        aside(ncclCoopWarpSpan(1, kGroup / 32 - 1, 1));
      }
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
      Cursors at;
      for (int index = share.index; index < tiles(p); index += share.count) {
        attend(p, queries(p, index), s, at);
      }
    }
  }

 private:
  template <typename Gate>
  __device__ __forceinline__ static void feed(const Problem& p, Share share, Shared& s, Gate gate) {
    Cursors at;
    for (int index = share.index; index < tiles(p); index += share.count) {
      const TokenTile mine = queries(p, index);
      push(p, s.q, at.q, p.q_map, p.q, mine);
      for (TokenTile keys = first_keys(p, mine); keys.rows; keys = next_keys(p, mine, keys)) {
        // What a thread has acquired, TMA sees only after a fence between the two.
        if (gate(ncclCoopWarp(), keys)) asm volatile("fence.proxy.async;" ::: "memory");
        push(p, s.k, at.k, p.k_maps[keys.block > 0], p.keys(keys.block), keys);
        push(p, s.v, at.v, p.v_maps[keys.block > 0], p.values(keys.block), keys);
      }
    }
  }

  template <int Stages>
  __device__ __forceinline__ static void push(const Problem& p, Queue<Stages>& queue,
                                              detail::Cursor<Stages>& at, const CUtensorMap& map,
                                              const bf16* block, const TokenTile& tile) {
    char* to = queue.tile[at.stage];
    detail::MBarrier& full = queue.full[at.stage];
    queue.empty[at.stage].wait(p.watch, at.parity ^ 1);
    __syncwarp();  // no lane is left waiting for a phase that the barrier has been through again
    if (tile.rows < tile_k) {
      load_short(to, block + size_t(tile.row) * p.head_dim, tile.rows, p.head_dim);
      if (threadIdx.x == 0) full.arrive();
    } else if (threadIdx.x == 0) {
      const int row = tile.row + (tile.block > 0 ? (tile.block - 1) * p.block_rows() : 0);
      full.expect(2 * detail::kBoxBytes);
      detail::tma_load(to, map, row, 0, full);
      detail::tma_load(to + detail::kBoxBytes, map, row, detail::kBoxCols, full);
    }
    at.advance();
  }

  // TMA would run on into the next head, which may not have arrived, and 0 * NaN is not 0. This
  // writes the layout that it would, with zeros: piece j of row i lies at piece j ^ (i % 8).
  __device__ __forceinline__ static void load_short(char* to, const bf16* from, int rows,
                                                    int cols) {
#pragma unroll 2
    for (int piece = threadIdx.x; piece < tile_k * 16; piece += 32) {
      const int i = piece / 16, j = piece % 16;
      uint4 eight{};
      if (i < rows && j * 8 < cols)
        eight = *reinterpret_cast<const uint4*>(from + i * cols + j * 8);
      *reinterpret_cast<uint4*>(to + j / 8 * detail::kBoxBytes + i * kRowBytes +
                                (j % 8 ^ i % 8) * 16) = eight;
    }
    detail::fence_async_proxy();
    __syncwarp();
  }

  __device__ __forceinline__ static void attend(const Problem& p, const TokenTile& mine, Shared& s,
                                                Cursors& at) {
    const int warp = __shfl_sync(~0u, (threadIdx.x - kGroup) / 32, 0);  // known to be uniform
    detail::Strip strip(p, mine, 16 * warp);
    float scores[tile_k / 2] = {};
    uint32_t weights[tile_k / 4];
    const auto prepare_output = [&] {
      if (strip.has_new_peak()) strip.rescale();
      detail::narrow(weights, scores);
      detail::pin(weights);
    };
    const auto finish_output = [&] {
      detail::wgmma_wait<0>();
      detail::pin(strip.out);
      detail::pin(weights);
      s.v.pop(at.v);
    };

    const uint32_t q = s.q.front(p.watch, at.q) + warp / 4 * 64 * kRowBytes;
    TokenTile keys = first_keys(p, mine);
    detail::start_scores(scores, q, s.k.front(p.watch, at.k));
    detail::wgmma_wait<0>();
    detail::pin(scores);
    s.k.pop(at.k);
    strip.weigh<TileAttention>(scores, keys);
    prepare_output();

    uint32_t k = 0;
    const auto await_next_keys = [&] {
      keys = next_keys(p, mine, keys);
      if (keys.rows) k = s.k.front(p.watch, at.k);
    };
    await_next_keys();
    while (keys.rows) {
      const uint32_t v = s.v.front(p.watch, at.v);
      detail::start_scores(scores, q, k);
      detail::start_output(strip.out, weights, v);
      detail::wgmma_wait<1>();
      detail::pin(scores);
      s.k.pop(at.k);
      strip.weigh<TileAttention>(scores, keys);
      detail::pin(scores);
      await_next_keys();  // without a branch here, ptxas moves the next wait ahead of the softmax
      finish_output();
      prepare_output();
    }
    s.q.pop(at.q);
    detail::start_output(strip.out, weights, s.v.front(p.watch, at.v));
    finish_output();
    strip.store();
  }
};

}  // namespace cuco

// TileGemm on Ampere and later: eight warps that load by cp.async and multiply by mma.sync.
#pragma once

#include <cuco/detail/mma.cuh>

namespace cuco {

template <int TileM, int TileN, int Stages>
class TileGemm : public Tiling<TileM, TileN> {
  static_assert(TileM == 64 || TileM == 128);
  static_assert(TileN == 64 || TileN == 128 || TileN == 256);
  static_assert(Stages >= 2);

  static constexpr int kTileK = 32;
  static constexpr int kPitch = kTileK + 8;  // spreads ldmatrix's eight rows over all the banks
  static constexpr int kWarpsAcross = TileN == 64 ? 2 : 4;
  static constexpr int kWarpRows = TileM / (8 / kWarpsAcross), kWarpCols = TileN / kWarpsAcross;

  struct Stage {
    bf16 a[TileM][kPitch];
    bf16 b[TileN][kPitch];
  };
  // As many of them as the smallest GPU of these generations holds.
  static constexpr int kStages = least(Stages, int(96 * 1024 / sizeof(Stage)));
  using Grid = Tiling<TileM, TileN>;
  using Accumulators = float[kWarpRows / 16][kWarpCols / 2];

 public:
  static constexpr int threads = 256;
  static constexpr int shared_bytes = kStages * sizeof(Stage);

  struct Problem : Operands {};

  static Problem problem(const Rank&, const Operands& o) { return {o}; }

  // Every thread of the block calls it, as the kernel's last act. All then call
  // `on_tile(crew, tile)` for each tile, once all of them have stored their part of it.
  template <typename OnTile>
  __device__ __forceinline__ static void run(const Problem& p, OnTile on_tile) {
    run(p, detail::DensePlan<Grid>{p}, on_tile);
  }

  template <typename Plan, typename OnTile>
  __device__ __forceinline__ static void run(const Problem& p, const Plan& plan, OnTile on_tile) {
    extern __shared__ __align__(16) char gemm_shared[];
    Stage* stages = reinterpret_cast<Stage*>(gemm_shared);
    ncclCoopWarpSpan crew(0, threads / 32, 0);
    const int warp = threadIdx.x / 32;
    const int warp_row = warp / kWarpsAcross * kWarpRows,
              warp_col = warp % kWarpsAcross * kWarpCols;
    const int steps = cdiv(p.k, kTileK);

    for (int index = blockIdx.x; index < plan.tiles(); index += gridDim.x) {
      const auto tile = plan.tile(index);
      const auto prefetch = [&](int step) {
        if (step < steps) {
          load<TileM>(stages[step % kStages].a, p.a, p.m, p.k, tile.row, step * kTileK);
          load<TileN>(stages[step % kStages].b, p.b, p.n, p.k, plan.b_row(tile), step * kTileK);
        }
        asm volatile("cp.async.commit_group;");
      };

      Accumulators d = {};
#pragma unroll 1
      for (int step = 0; step < kStages - 1; ++step) prefetch(step);
      for (int step = 0; step < steps; ++step) {
        asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
        __syncthreads();  // this stage is full, and the one before it is free
        prefetch(step + kStages - 1);
        multiply(d, stages[step % kStages], warp_row, warp_col);
      }
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        plan.store(tile, warp_row + 16 * i, warp_col, d[i]);
      }
      crew.sync();
      on_tile(crew, tile);
      __syncwarp();
    }
  }

 private:
  template <int Rows>
  __device__ __forceinline__ static void load(bf16 (*box)[kPitch], const bf16* matrix, int rows,
                                              int cols, int row, int col) {
    constexpr int kPieces = kTileK / 8;
    const int j = threadIdx.x % kPieces * 8;
#pragma unroll
    for (int first = 0; first < Rows; first += threads / kPieces) {
      const int i = first + threadIdx.x / kPieces;
      if (detail::rows_are_aligned(matrix, cols)) {
        const bool inside = row + i < rows && col + j < cols;
        const bf16* from = inside ? matrix + size_t(row + i) * cols + col + j : matrix;
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                         detail::shared_address(&box[i][j])),
                     "l"(from), "r"(inside ? 16 : 0)
                     : "memory");
      } else {
        detail::load_ragged(&box[i][j], matrix, rows, cols, row + i, col + j);
      }
    }
  }

  __device__ __forceinline__ static void multiply(Accumulators& d, const Stage& stage, int row,
                                                  int col) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < kTileK; k += 16) {
      uint32_t a[kWarpRows / 16][4];
#pragma unroll
      for (int i = 0; i < kWarpRows / 16; ++i) {
        detail::load_matrices(a[i], &stage.a[row + 16 * i + lane % 16][k + lane / 16 * 8]);
      }
#pragma unroll
      for (int j = 0; j < kWarpCols / 16; ++j) {
        uint32_t b[4];  // two blocks of 8 columns
        detail::load_matrices(
            b, &stage.b[col + 16 * j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
        for (int i = 0; i < kWarpRows / 16; ++i) {
          detail::mma(&d[i][8 * j], a[i], b);
          detail::mma(&d[i][8 * j + 4], a[i], b + 2);
        }
      }
    }
  }
};

}  // namespace cuco

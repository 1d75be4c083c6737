// A GEMM with nothing fused into it: TileGemm on the GPUs where that beats cuBLAS, or else cuBLAS.
#pragma once

#include <cuco/detail/prefer_cublas.cuh>
#include <cuco/gemm.cuh>

namespace cuco {

#if CUCO_PREFER_CUBLAS

// It leaves the rank's cuBLAS handle on the stream where it was.
inline void plain_gemm(const Rank& r, const Operands& o, int sms, cudaStream_t stream) {
  if (o.k == 0) return void(cudaMemsetAsync(o.c, 0, size_t(o.m) * o.n * sizeof(bf16), stream));
  Rank& rank = const_cast<Rank&>(r);
  cudaStream_t bound;
  cublasGetStream(rank.cublas(), &bound);
  cublas_gemm(rank, o, stream, sms);
  if (bound != stream) cublasSetStream(rank.cublas(), bound);
}

#else

namespace detail {

template <typename Gemm>
__global__ void __launch_bounds__(Gemm::threads, 1)
    multiply_tiles(const __grid_constant__ typename Gemm::Problem problem) {
  Gemm::run(problem, [](auto, Tile) {});
}

}  // namespace detail

// C = A * B^T on `sms` SMs. Tiles are as wide as they can be while there is one for most SMs.
inline void plain_gemm(const Rank& r, const Operands& o, int sms, cudaStream_t stream) {
  using Wide = TileGemm<128, 256, 4>;
  using Narrow = TileGemm<128, 128, 6>;
  if (2 * Wide::tiles(o) > sms) {
    launch_persistent<Wide>(detail::multiply_tiles<Wide>, sms, stream, Wide::problem(r, o));
  } else {
    launch_persistent<Narrow>(detail::multiply_tiles<Narrow>, sms, stream, Narrow::problem(r, o));
  }
}

#endif

inline void plain_gemm(const Rank& r, const Operands& o) { plain_gemm(r, o, r.sm_count, r.stream); }

}  // namespace cuco

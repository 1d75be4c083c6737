// kv_transfer's two projections on the prefill rank, by the tile GEMM or by cuBLAS.
#define CUCO_PREFER_CUBLAS 0
#include <cuco/blas.cuh>
#include <cuco/plain_gemm.cuh>

using cuco::bf16;

struct Knobs {
  static constexpr int cublas = 0;  // one of: 0 1
};

static void project(cuco::Rank& r, const char* weight, const char* output) {
  const int tokens = r.dim("tokens"), hidden = r.dim("hidden"), width = r.dim("width");
  const cuco::Operands operands{
      r.buffer<bf16>("x"), r.buffer<bf16>(weight), r.buffer<bf16>(output), tokens, width, hidden};
  Knobs::cublas ? cuco::cublas_gemm(r, operands) : cuco::plain_gemm(r, operands);
}

extern "C" void cuco_step(cuco::Rank& r) {
  if (r.rank >= r.world / 2) return;
  project(r, "wk", "k");
  project(r, "wv", "v");
}

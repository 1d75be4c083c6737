// Parts of gemm_ar_norm's step, each alone. small_messages.py defines one of these names, or none.
#include <cuco/blas.cuh>
#include <cuco/step.cuh>

using cuco::bf16;

__global__ void idle() {}

extern "C" void cuco_step(cuco::Rank& r) {
  [[maybe_unused]] const int tokens = r.dim("tokens"), hidden = r.dim("hidden");
  [[maybe_unused]] bf16* update = r.buffer<bf16>("partial");
#if defined(KERNEL)
  idle<<<1, 32, 0, r.stream>>>();
#elif defined(GEMM)
  const int features = r.dim("ffn") / r.world;
  cuco::cublas_gemm(r,
                    {r.buffer<bf16>("x"), r.buffer<bf16>("w"), update, tokens, hidden, features});
#elif defined(ALL_REDUCE)
  ncclAllReduce(update, update, size_t(tokens) * hidden, ncclBfloat16, ncclSum, r.comm, r.stream);
#endif
}

// A GEMM by cuBLAS, then a ReduceScatter of its rows.
#include <cublas_v2.h>
#include <cuda_bf16.h>

#include <cuco/step.cuh>

using bf16 = __nv_bfloat16;

extern "C" void cuco_step(cuco::Rank& r) {
  const int m = r.dim("m"), n = r.dim("n"), k = r.dim("k");
  const bf16* x = r.buffer<bf16>("x");
  const bf16* w = r.buffer<bf16>("w");
  bf16* partial = r.buffer<bf16>("partial");
  bf16* y = r.buffer<bf16>("y");

  // partial = x w^T. cuBLAS is column-major, so it is asked for the transpose, w x^T.
  const float one = 1, zero = 0;
  cublasGemmEx(r.cublas(), CUBLAS_OP_T, CUBLAS_OP_N, n, m, k, &one, w, CUDA_R_16BF, k, x,
               CUDA_R_16BF, k, &zero, partial, CUDA_R_16BF, n, CUBLAS_COMPUTE_32F,
               CUBLAS_GEMM_DEFAULT);

  const size_t share = size_t(m / r.world) * n;
  ncclReduceScatter(partial, y, share, ncclBfloat16, ncclSum, r.comm, r.stream);
}

// Many short ops between two collectives. Each matrix of the batch goes through them on its own.
#include <cublas_v2.h>

#include <cuco/step.cuh>

extern "C" void cuco_step(cuco::Rank& r) {
  const int batch = r.dim("batch"), edge = r.dim("edge");
  const long long each = 1LL * edge * edge, count = batch * each;
  const float alpha = 0.01f, beta = 0.9f;
  auto *x = r.buffer<cuco::bf16>("x"), *y = r.buffer<cuco::bf16>("y");

  ncclReduceScatter(r.buffer<void>("terms"), x, count, ncclBfloat16, ncclSum, r.comm, r.stream);
  for (int turn = 0; turn < 12; ++turn, std::swap(x, y)) {
    cudaMemcpyAsync(y, x, count * sizeof *x, cudaMemcpyDeviceToDevice, r.stream);
    cublasGemmStridedBatchedEx(r.cublas(), CUBLAS_OP_N, CUBLAS_OP_N, edge, edge, edge, &alpha, x,
                               CUDA_R_16BF, edge, each, x, CUDA_R_16BF, edge, each, &beta, y,
                               CUDA_R_16BF, edge, each, batch, CUBLAS_COMPUTE_32F,
                               CUBLAS_GEMM_DEFAULT);
  }
  ncclAllGather(x, r.buffer<void>("all"), count, ncclBfloat16, r.comm, r.stream);
}

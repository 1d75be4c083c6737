// A layer in cuBLASLt: fp8 up with a bias and GELU, bfloat16 down onto a residual, and a sum.
#include <cublasLt.h>
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#include <mpi.h>
#include <nccl.h>

#include <vector>

template <typename T>
T* upload(size_t count, int seed) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; ++i) values[i] = T(float(int((i * 7 + seed) % 13) - 6) / 8);
  T* data;
  cudaMalloc(&data, count * sizeof(T));
  cudaMemcpy(data, values.data(), count * sizeof(T), cudaMemcpyHostToDevice);
  return data;
}

template <typename T>
void set(cublasLtMatmulDesc_t matmul, cublasLtMatmulDescAttributes_t which, T value) {
  cublasLtMatmulDescSetAttribute(matmul, which, &value, sizeof value);
}

int main(int argc, char** argv) {
  int rank, world;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world);
  ncclComm_t comm;
  ncclCommInitRank(&comm, world, ncclUniqueId(), rank);
  cudaStream_t stream;
  cudaStreamCreate(&stream);

  const int tokens = 96, model = 64, hidden = 128;
  const size_t workspace_bytes = 4 << 20;
  auto* x = upload<__nv_fp8_e4m3>(tokens * model, rank);
  auto* up = upload<__nv_fp8_e4m3>(hidden * model, 1);
  auto* bias = upload<__nv_bfloat16>(hidden, 2);
  auto* scale = upload<float>(2, 3);
  auto* down = upload<__nv_bfloat16>(model * hidden, 4);
  auto* residual = upload<__nv_bfloat16>(tokens * model, 5);
  __nv_bfloat16 *h, *y;
  void* workspace;
  cudaMalloc(&h, tokens * hidden * sizeof *h);
  cudaMalloc(&y, tokens * model * sizeof *y);
  cudaMalloc(&workspace, workspace_bytes);

  cublasLtHandle_t lt;
  cublasLtCreate(&lt);
  cublasLtMatmulDesc_t first;
  cublasLtMatmulDescCreate(&first, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  set(first, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(first, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_GELU_BIAS);
  set(first, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  set(first, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, scale);
  set(first, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scale + 1);
  set(first, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t(1));
  cublasLtMatrixLayout_t up_layout, x_layout, h_layout;
  cublasLtMatrixLayoutCreate(&up_layout, CUDA_R_8F_E4M3, model, hidden, model);
  cublasLtMatrixLayoutCreate(&x_layout, CUDA_R_8F_E4M3, model, tokens, model);
  cublasLtMatrixLayoutCreate(&h_layout, CUDA_R_16BF, hidden, tokens, hidden);
  cublasLtMatmulPreference_t preference;
  cublasLtMatmulPreferenceCreate(&preference);
  cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                       &workspace_bytes, sizeof workspace_bytes);
  cublasLtMatmulHeuristicResult_t best;
  int found;
  cublasLtMatmulAlgoGetHeuristic(lt, first, up_layout, x_layout, h_layout, h_layout, preference, 1,
                                 &best, &found);

  const float one = 1, zero = 0, share = 1.0f / world;
  const double start = MPI_Wtime();
  cublasLtMatmul(lt, first, &one, up, up_layout, x, x_layout, &zero, nullptr, h_layout, h, h_layout,
                 &best.algo, workspace, workspace_bytes, stream);
  cublasLtMatmulDesc_t second;
  cublasLtMatmulDescCreate(&second, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  set(second, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_RELU);
  cublasLtMatrixLayout_t down_layout, y_layout;
  cublasLtMatrixLayoutCreate(&down_layout, CUDA_R_16BF, model, hidden, model);
  cublasLtMatrixLayoutCreate(&y_layout, CUDA_R_16BF, model, tokens, model);
  cublasLtMatmul(lt, second, &one, down, down_layout, h, h_layout, &share, residual, y_layout, y,
                 y_layout, nullptr, nullptr, 0, stream);
  cublasLtMatmulDescDestroy(second);
  ncclAllReduce(y, y, tokens * model, ncclBfloat16, ncclSum, comm, stream);
  cudaStreamSynchronize(stream);
  return MPI_Wtime() < start;
}

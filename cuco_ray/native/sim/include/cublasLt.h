// cuBLASLt's matmul, with its bias and activation epilogues and fp8's scales for whole tensors.
#pragma once

#include <cublas_v2.h>
#ifndef CUCO_SIM_RUNTIME
#include <cuda_fp8.h>
#endif
#include <string.h>

enum cublasLtEpilogue_t {
  CUBLASLT_EPILOGUE_DEFAULT = 1,
  CUBLASLT_EPILOGUE_RELU = 2,
  CUBLASLT_EPILOGUE_BIAS = 4,
  CUBLASLT_EPILOGUE_RELU_BIAS = 6,
  CUBLASLT_EPILOGUE_GELU = 32,
  CUBLASLT_EPILOGUE_GELU_BIAS = 36,
};

enum cublasLtMatmulDescAttributes_t {
  CUBLASLT_MATMUL_DESC_TRANSA,
  CUBLASLT_MATMUL_DESC_TRANSB,
  CUBLASLT_MATMUL_DESC_EPILOGUE,
  CUBLASLT_MATMUL_DESC_BIAS_POINTER,
  CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
  CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
  CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
  CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
  CUBLASLT_MATMUL_DESC_FAST_ACCUM,
  CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET,
};

enum cublasLtMatrixLayoutAttribute_t {
  CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
  CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
};

enum cublasLtMatmulPreferenceAttributes_t {
  CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
  CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
};

namespace cuco::sim::lt {

// Attributes by their numbers. Each is an integer or a pointer, and must come in its own size.
template <size_t... sizes>
struct Attributes {
  cublasStatus_t set(int which, const void* value, size_t bytes) {
    const size_t wanted[] = {sizes...};
    if (!value || bytes != wanted[which]) return CUBLAS_STATUS_INVALID_VALUE;
    values[which] = 0;
    memcpy(&values[which], value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }

  long long values[sizeof...(sizes)] = {};
};

using Preference = Attributes<8, 4, 4, 4, 4>;

struct Matmul : Attributes<4, 4, 4, 8, 4, 8, 8, 8, 1, 4> {
  cublasComputeType_t compute;
  cudaDataType scale_type;
};

struct Layout : Attributes<4, 8> {
  cudaDataType type;
  long long rows, cols, leading;
};

template <typename Data>
struct Operand {
  Data* data;
  cudaDataType type;
  long long rows, cols, leading;
  int batches;
  long long stride;
};

// What one cublasLtMatmul does. Pointers that it would not read are null.
struct Call {
  cublasComputeType_t compute;
  cudaDataType scale_type;
  double alpha, beta;
  Operand<const void> a, b, c;
  Operand<void> d;
  cublasOperation_t op_a, op_b;
  cublasLtEpilogue_t epilogue;
  const void* bias;
  cudaDataType bias_type;
  bool names_bias_type, fast_accum;
  const float *a_scale, *b_scale, *d_scale;
  int sms;
  void* workspace;
  size_t workspace_bytes;
};

// Fills in `call` from its descriptor. Says why cuBLASLt would refuse it, if it would.
struct Refusal {
  cublasStatus_t status;
  const char* why;
};
Refusal prepare(Call& call, const Matmul& matmul, const void* alpha, const void* beta);

void enqueue(const Call& call, cudaStream_t stream);

template <typename Data>
Operand<Data> operand(Data* data, const Layout& of) {
  return {data,
          of.type,
          of.rows,
          of.cols,
          of.leading,
          int(of.values[CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT]),
          of.values[CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET]};
}

// A whole program's calls are logged first. See native/program/include/cublasLt.h.
#ifndef CUCO_LOGGED
inline cublasStatus_t submit(const Call& call, Refusal refusal, cudaStream_t stream) {
  if (!refusal.status) enqueue(call, stream);
  return refusal.status;
}
#else
static cublasStatus_t submit(const Call& call, Refusal refusal, cudaStream_t stream);
#endif

}  // namespace cuco::sim::lt

using cublasLtHandle_t = struct cublasLtContext*;
using cublasLtMatmulDesc_t = cuco::sim::lt::Matmul*;
using cublasLtMatrixLayout_t = cuco::sim::lt::Layout*;
using cublasLtMatmulPreference_t = cuco::sim::lt::Preference*;
struct cublasLtMatmulAlgo_t {};
struct cublasLtMatmulHeuristicResult_t {
  cublasLtMatmulAlgo_t algo;
  size_t workspaceSize;
  cublasStatus_t state;
  float wavesCount;
};

inline cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(handle);  // it has no state, but is not null
  return CUBLAS_STATUS_SUCCESS;
}

inline const char* cublasLtGetStatusString(cublasStatus_t status) {
  return cublasGetStatusString(status);
}

inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }

inline cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmul,
                                               cublasComputeType_t compute,
                                               cudaDataType scale_type) {
  *matmul = new cuco::sim::lt::Matmul{{}, compute, scale_type};
  (*matmul)->values[CUBLASLT_MATMUL_DESC_EPILOGUE] = CUBLASLT_EPILOGUE_DEFAULT;
  (*matmul)->values[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE] = -1;
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                                 uint64_t rows, uint64_t cols, int64_t leading) {
  *layout = new cuco::sim::lt::Layout{{{1}}, type, int64_t(rows), int64_t(cols), leading};
  return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new cuco::sim::lt::Preference;
  return CUBLAS_STATUS_SUCCESS;
}

#define CUCO_SIM_DESCRIPTOR(name, Attribute)                                                \
  inline cublasStatus_t name##SetAttribute(name##_t of, Attribute which, const void* value, \
                                           size_t bytes) {                                  \
    return of->set(which, value, bytes);                                                    \
  }                                                                                         \
  inline cublasStatus_t name##Destroy(name##_t descriptor) {                                \
    delete descriptor;                                                                      \
    return CUBLAS_STATUS_SUCCESS;                                                           \
  }
CUCO_SIM_DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
CUCO_SIM_DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
CUCO_SIM_DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)
#undef CUCO_SIM_DESCRIPTOR

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                     cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                                     cublasLtMatmulPreference_t, int wanted,
                                                     cublasLtMatmulHeuristicResult_t* results,
                                                     int* found) {
  if ((*found = wanted > 0)) *results = {};
  return CUBLAS_STATUS_SUCCESS;
}

static inline cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t matmul,
                                            const void* alpha, const void* a,
                                            cublasLtMatrixLayout_t a_layout, const void* b,
                                            cublasLtMatrixLayout_t b_layout, const void* beta,
                                            const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                                            cublasLtMatrixLayout_t d_layout,
                                            const cublasLtMatmulAlgo_t*, void* workspace,
                                            size_t workspace_bytes, cudaStream_t stream) {
  using namespace cuco::sim::lt;
  Call call{};
  if (!(matmul && alpha && beta && a_layout && b_layout && c_layout && d_layout)) {
    return submit(call, {CUBLAS_STATUS_INVALID_VALUE, "a descriptor or a factor is null"}, stream);
  }
  call.a = operand(a, *a_layout), call.b = operand(b, *b_layout);
  call.c = operand(c, *c_layout), call.d = operand(d, *d_layout);
  call.workspace = workspace, call.workspace_bytes = workspace ? workspace_bytes : 0;
  return submit(call, prepare(call, *matmul, alpha, beta), stream);
}

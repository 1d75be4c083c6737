// Which matmuls cuBLASLt takes, and what their descriptors mean. blas.cc runs them.
#include <cublasLt.h>

#include "sim/runtime/blas.h"

namespace cuco::sim::lt {
namespace {

template <typename Data>
bool is_well_formed(const Operand<Data>& of, long long rows, long long cols, int batches) {
  return of.rows == rows && of.cols == cols && of.leading >= rows && of.batches == batches;
}

template <typename Data>
bool has_aligned_columns(const Operand<Data>& of) {
  const size_t width = width_of(of.type);
  return (uintptr_t(of.data) | of.rows * width | of.leading * width) % 16 == 0;
}

Refusal refusal_of(const Call& call) {
  const auto invalid = [](const char* why) { return Refusal{CUBLAS_STATUS_INVALID_VALUE, why}; };
  const auto lacking = [](const char* why) { return Refusal{CUBLAS_STATUS_NOT_SUPPORTED, why}; };
  const long long m = call.d.rows, n = call.d.cols, k = call.op_a ? call.a.rows : call.a.cols;
  const int batches = call.d.batches;
  if (!is_well_formed(call.a, call.op_a ? k : m, call.op_a ? m : k, batches) ||
      !is_well_formed(call.b, call.op_b ? n : k, call.op_b ? k : n, batches) ||
      !is_well_formed(call.c, m, n, batches) || !is_well_formed(call.d, m, n, batches)) {
    return invalid("the layouts' sizes do not agree");
  }
  if (call.epilogue & CUBLASLT_EPILOGUE_BIAS && !call.bias) return invalid("its bias is null");
  if ((call.compute == CUBLAS_COMPUTE_64F) != (call.a.type == CUDA_R_64F)) {
    return lacking("the compute type does not suit A");
  }
  if (!is_fp8(call.a.type) || !is_fp8(call.b.type)) {
    if (call.a.type != call.b.type || is_fp8(call.d.type)) return lacking("its types do not agree");
    if (call.a_scale || call.b_scale) return invalid("only fp8 has scale pointers");
    return {};
  }
  if (!call.op_a || call.op_b) return lacking("fp8 needs A transposed, and B not");
  if (!has_aligned_columns(call.a) || !has_aligned_columns(call.b) ||
      !has_aligned_columns(call.d)) {
    return lacking("with fp8, each column must start and end on a multiple of 16 bytes");
  }
  return {};
}

}  // namespace

Refusal prepare(Call& call, const Matmul& matmul, const void* alpha, const void* beta) {
  const long long* values = matmul.values;
  const auto floats = [&](int which) { return reinterpret_cast<const float*>(values[which]); };
  call.compute = matmul.compute, call.scale_type = matmul.scale_type;
  call.alpha = load_as(call.scale_type, alpha), call.beta = load_as(call.scale_type, beta);
  call.op_a = cublasOperation_t(values[CUBLASLT_MATMUL_DESC_TRANSA]);
  call.op_b = cublasOperation_t(values[CUBLASLT_MATMUL_DESC_TRANSB]);
  call.epilogue = cublasLtEpilogue_t(values[CUBLASLT_MATMUL_DESC_EPILOGUE]);
  call.fast_accum = values[CUBLASLT_MATMUL_DESC_FAST_ACCUM];
  call.sms = values[CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET];
  call.a_scale = floats(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
  call.b_scale = floats(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
  if (is_fp8(call.d.type)) call.d_scale = floats(CUBLASLT_MATMUL_DESC_D_SCALE_POINTER);
  if (call.epilogue & CUBLASLT_EPILOGUE_BIAS) call.bias = floats(CUBLASLT_MATMUL_DESC_BIAS_POINTER);

  const int named = values[CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE];
  call.names_bias_type = named >= 0;
  call.bias_type = call.names_bias_type        ? cudaDataType(named)
                   : !is_fp8(call.a.type)      ? call.d.type
                   : call.c.type == CUDA_R_16F ? CUDA_R_16F
                                               : CUDA_R_16BF;
  return refusal_of(call);
}

}  // namespace cuco::sim::lt

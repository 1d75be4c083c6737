// The state behind a cuBLAS handle, and the element types of its matrices.
#pragma once

#include <cuda_runtime.h>

#include "sim/runtime/formats.h"

struct cublasContext {
  cudaStream_t stream;
  int sms;
  bool scalars_on_device = false;
};

namespace cuco::sim {

inline bool is_fp8(cudaDataType type) { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }

inline size_t width_of(cudaDataType type) {
  return type == CUDA_R_64F ? 8 : type == CUDA_R_32F ? 4 : is_fp8(type) ? 1 : 2;
}

inline Format fp8_format(cudaDataType type) {
  return type == CUDA_R_8F_E4M3 ? Format::e4m3 : Format::e5m2;
}

inline double load_as(cudaDataType type, const void* element) {
  if (type == CUDA_R_64F) return *static_cast<const double*>(element);
  if (type == CUDA_R_32F) return *static_cast<const float*>(element);
  if (is_fp8(type)) return widen(fp8_format(type), *static_cast<const uint8_t*>(element));
  const uint16_t bits = *static_cast<const uint16_t*>(element);
  return type == CUDA_R_16BF ? from_bf16(bits) : widen(Format::f16, bits);
}

}  // namespace cuco::sim

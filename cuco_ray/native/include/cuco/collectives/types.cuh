// NCCL's data types as C++ types.
#pragma once

#include <cuda_fp8.h>

#include <stdexcept>

#include <cuco/step.cuh>

namespace cuco::detail {

// Calls `use` with a null pointer to the type.
template <typename Use>
void with_type(ncclDataType_t type, Use use) {
  // clang-format off
  switch (type) {
    case ncclInt8:       return use((int8_t*)nullptr);
    case ncclUint8:      return use((uint8_t*)nullptr);
    case ncclInt32:      return use((int32_t*)nullptr);
    case ncclUint32:     return use((uint32_t*)nullptr);
    case ncclInt64:      return use((int64_t*)nullptr);
    case ncclUint64:     return use((uint64_t*)nullptr);
    case ncclFloat16:    return use((__half*)nullptr);
    case ncclFloat32:    return use((float*)nullptr);
    case ncclFloat64:    return use((double*)nullptr);
    case ncclBfloat16:   return use((bf16*)nullptr);
    case ncclFloat8e4m3: return use((__nv_fp8_e4m3*)nullptr);
    case ncclFloat8e5m2: return use((__nv_fp8_e5m2*)nullptr);
    default:             throw std::invalid_argument("a collective's data type is not NCCL's");
  }
  // clang-format on
}

inline size_t bytes_of(size_t count, ncclDataType_t type) {
  with_type(type, [&](auto* value) { count *= sizeof *value; });
  return count;
}

// What a codec needs to know of a type.
enum class Format : char { bytes, bfloat16, float16, float32 };

inline Format format_of(ncclDataType_t type) {
  return type == ncclBfloat16  ? Format::bfloat16
         : type == ncclFloat16 ? Format::float16
         : type == ncclFloat32 ? Format::float32
                               : Format::bytes;
}

template <typename Use>
__device__ __forceinline__ void with_format(Format format, Use use) {
  if (format == Format::bfloat16) return use((bf16*)nullptr);
  if (format == Format::float16) return use((__half*)nullptr);
  if (format == Format::float32) return use((float*)nullptr);
  use((uint8_t*)nullptr);
}

}  // namespace cuco::detail

#include "runner/kernels.h"

#include <algorithm>

namespace cuco::runner {
namespace {

constexpr int kThreads = 512;

__global__ void move(char* dst, const char* src, size_t bytes) {
  const size_t first = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const size_t stride = size_t(gridDim.x) * blockDim.x;
  const size_t words = (size_t(dst) | size_t(src)) % 16 ? 0 : bytes / 16;
  const uint4 poison = make_uint4(~0u, ~0u, ~0u, ~0u);
  // Last word first: the end of a transfer is what arrives latest.
  for (size_t i = first; i < words; i += stride) {
    const size_t at = words - 1 - i;
    reinterpret_cast<uint4*>(dst)[at] = src ? reinterpret_cast<const uint4*>(src)[at] : poison;
  }
  for (size_t i = words * 16 + first; i < bytes; i += stride) dst[i] = src ? src[i] : char(0xff);
}

__device__ uint64_t now() {
  uint64_t ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void hold(uint64_t ns) {
  for (const uint64_t end = now() + ns; now() < end;) {
  }
}

__global__ void await_host(const volatile uint64_t* word, uint64_t value, uint64_t ns) {
  for (const uint64_t end = now() + ns; *word < value && now() < end;) {
  }
}

__global__ void gate(unsigned long long* arrivals, uint64_t everyone, uint64_t* opened_ns) {
  if (everyone) atomicAdd(arrivals, 1);
  while (everyone && *static_cast<volatile unsigned long long*>(arrivals) < everyone) {
  }
  *opened_ns = now();
}

}  // namespace

void enqueue_moves(const CucoCopy* moves, int count, int rank, int sm_count, cudaStream_t stream) {
  for (const CucoCopy* m = moves; m < moves + count; ++m) {
    if (m->rank != rank || m->bytes == 0) continue;
    const int blocks = std::min<size_t>(4 * sm_count, m->bytes / (16 * kThreads) + 1);
    move<<<blocks, kThreads, 0, stream>>>(static_cast<char*>(m->dst),
                                          static_cast<const char*>(m->src), m->bytes);
  }
}

void enqueue_hold(double ms, cudaStream_t stream) { hold<<<1, 1, 0, stream>>>(ms * 1e6); }

void enqueue_await_host(const volatile uint64_t* word, uint64_t value, double ms,
                        cudaStream_t stream) {
  await_host<<<1, 1, 0, stream>>>(word, value, ms * 1e6);
}

void enqueue_gate(unsigned long long* arrivals, uint64_t everyone, uint64_t* opened_ns,
                  cudaStream_t stream) {
  gate<<<1, 1, 0, stream>>>(arrivals, everyone, opened_ns);
}

}  // namespace cuco::runner

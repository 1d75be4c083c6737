#include "link/landings.h"

#include <cuda/atomic>

namespace cuco::link {
namespace {

constexpr int kThreads = 512;
constexpr int kDepth = 4;  // words that a thread has in flight

// In bytes. A flag that travels with its data relies on whole words.
__host__ __device__ size_t word_size(const Landing& landing) {
  const size_t bits = size_t(landing.dst) | size_t(landing.src) | landing.bytes | sizeof(uint4);
  return bits & -bits;
}

constexpr size_t kBlockBytes = kThreads * kDepth * sizeof(uint4);

__host__ __device__ unsigned blocks_of(const Landing& landing) {
  return (landing.bytes + kBlockBytes - 1) / kBlockBytes;
}

template <typename Word>
__device__ void copy_share(const Landing& landing, unsigned block) {
  const size_t start = block * kBlockBytes;
  const int words = min(kBlockBytes, landing.bytes - start) / sizeof(Word);
  const auto* src = reinterpret_cast<const Word*>(landing.src + start);
  auto* dst = reinterpret_cast<Word*>(landing.dst + start);
#pragma unroll 1
  for (int first = threadIdx.x; first < words; first += kThreads * kDepth) {
    Word held[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (first + i * kThreads < words) held[i] = __ldcg(src + first + i * kThreads);
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (first + i * kThreads < words) __stcg(dst + first + i * kThreads, held[i]);
    }
  }
}

__device__ void copy_share(const Landing& landing, unsigned block) {
  switch (word_size(landing)) {
    case 16:
      return copy_share<uint4>(landing, block);
    case 8:
      return copy_share<uint2>(landing, block);
    case 4:
      return copy_share<unsigned>(landing, block);
    case 2:
      return copy_share<unsigned short>(landing, block);
    default:
      return copy_share<unsigned char>(landing, block);
  }
}

__global__ void __launch_bounds__(kThreads, 4) land(const __grid_constant__ Landings landings) {
  unsigned block = blockIdx.x;
  for (int i = 0; i < landings.count; block -= blocks_of(landings.each[i++])) {
    if (block >= blocks_of(landings.each[i])) continue;
    copy_share(landings.each[i], block);
    break;
  }
  __syncthreads();  // all of the block's stores come before its count
  if (threadIdx.x != 0) return;

  const cuda::atomic_ref<unsigned, cuda::thread_scope_device> finished(*landings.finished_blocks);
  if (finished.fetch_add(1, cuda::memory_order_release) + 1 < gridDim.x) return;
  finished.store(0, cuda::memory_order_relaxed);
  __threadfence();  // the ranks share this GPU
  for (int i = 0; i < landings.count; ++i) {
    const Landing& landing = landings.each[i];
    if (!landing.signal) continue;
    const cuda::atomic_ref<uint64_t, cuda::thread_scope_device> signal(*landing.signal);
    signal.fetch_add(landing.add, cuda::memory_order_release);
  }
  __threadfence_system();
  *landings.last_receipt = landings.receipt;
}

}  // namespace

void enqueue(const Landings& landings, cudaStream_t stream) {
  unsigned blocks = 0;
  for (int i = 0; i < landings.count; ++i) blocks += blocks_of(landings.each[i]);
  land<<<blocks ? blocks : 1, kThreads, 0, stream>>>(landings);
}

}  // namespace cuco::link

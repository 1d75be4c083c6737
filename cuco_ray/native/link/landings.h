// One kernel that makes several copies, then raises their signals, and then tells the host. A call
// into the driver for each of those would cost more than a NIC takes for a whole put.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace cuco::link {

struct Landing {
  char* dst;
  const char* src;
  size_t bytes;
  uint64_t* signal;  // or null
  uint64_t add;
};

struct Landings {
  static constexpr int kMost = 16;
  int count = 0;
  Landing each[kMost];  // the copies run side by side, and the signals in this order
  unsigned* finished_blocks;  // zero between kernels
  volatile uint64_t* last_receipt;
  uint64_t receipt;
};

void enqueue(const Landings& landings, cudaStream_t stream);

}  // namespace cuco::link

// What a kernel and a GEMM cost, given their size at the timed shape.
#pragma once

#include <memory>

#include "sim/runtime/device.h"

namespace cuco::sim {

// A launch at the timed shape: a kernel's grid, or a GEMM's sizes.
struct TimedSize {
  uint64_t blocks = 0;
  int64_t m = 0, n = 0, k = 0, batches = 0;

  explicit operator bool() const { return blocks || m; }
};

// All that a kernel's blocks load and store at the timed shape.
struct KernelWork {
  uint64_t blocks;
  double bytes;  // without those that it touches again, which the caches serve
  double requests;  // a thread's accesses to one 16-byte word count once
  double accesses;  // to any memory, if their number is what bounds the kernel
};

// Blocks like those of `kernel`, which run no code and take the time of `work`.
std::unique_ptr<Grid> modelled_grid(const Grid& kernel, KernelWork work);

struct GemmPlan {
  uint64_t tiles;
  double tile_time;
  Time ramp;  // before the first wave, while the larger operand comes from memory
};

// Picks the tile and split of k that finish first on `sms` SMs, as cuBLAS's heuristics try to.
GemmPlan plan_gemm(TimedSize size, size_t element_bytes, double flop_time, int sms);

}  // namespace cuco::sim

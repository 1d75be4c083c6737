// Brings what a block is about to read into its L1 cache, all at once. A kernel that walks along a
// row and stores as it goes would otherwise wait for memory at every step.
#pragma once

#include <cuco/overlap/schedule/queue.h>

#include <cuco/step.cuh>

namespace cuco::overlap {

// Loads a byte of each sector. The caller must use the result, or the compiler drops the loads.
__device__ inline int fetch(const char* data, unsigned bytes, unsigned thread, unsigned threads) {
  constexpr unsigned kSectorBytes = 32;
  int bits = 0;
  for (unsigned at = thread * kSectorBytes; at < bytes; at += threads * kSectorBytes) {
    bits |= data[at];
  }
  return bits;
}

class Prefetch {
 public:
  // What the blocks of a launch read, and no other block writes. `changing` is left out too.
  static Prefetch of(const Axis& x, const Region& changing) {
    Prefetch found;
    for (const Access& a : x.accesses) {
      const Region all = a.of(0, x.extent);
      const auto is_harmless = [&](const Access& other) {
        return !conflict({all}, {other.of(0, x.extent)}) || has_own_part(a, other);
      };
      const bool suits = !a.writes && !a.pitch && a.stride >= 0 && a.bytes <= kMostBytes &&
                         all.begin == a.begin && a.end_index >= x.extent && !all.meets(changing);
      if (!suits || !std::all_of(x.accesses.begin(), x.accesses.end(), is_harmless)) continue;
      found.runs_[found.count_++] = {reinterpret_cast<const char*>(a.begin), a.stride, a.bytes,
                                     all.end - a.begin};
      if (found.count_ == kMostRuns) break;
    }
    return found;
  }

  // As fetch().
  __device__ int run(unsigned thread, unsigned threads) const {
    int bits = 0;
    for (int i = 0; i < count_; ++i) {
      const Run& run = runs_[i];
      const int64_t start = least(blockIdx.x * run.stride, run.end);
      bits |= fetch(run.data + start, least(run.bytes, run.end - start), thread, threads);
    }
    return bits;
  }

 private:
  static constexpr int kMostRuns = 4;
  static constexpr int64_t kMostBytes = 32 << 10;  // so that all of a block's runs fit into L1

  struct Run {
    const char* data;
    int64_t stride, bytes, end;
  };

  static bool has_own_part(const Access& a, const Access& b) {
    return a.begin == b.begin && a.stride == b.stride && !b.pitch &&
           std::max(a.bytes, b.bytes) <= a.stride;
  }

  Run runs_[kMostRuns] = {};
  int count_ = 0;
};

}  // namespace cuco::overlap

// Where a rank's incoming transfers land: one stream, which keeps the order of the calls.
//
// Every call into the driver takes a lock that all ranks and proxies share. So nobody asks the
// driver what has landed: the stream writes numbered *receipts* to host memory.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <mutex>

#include "link/landings.h"

namespace cuco::link {

struct Signal {
  uint64_t* word = nullptr;
  uint64_t add = 0;
  // The word's value so far, where the link is its only writer. A stream can then store the sum,
  // which is quicker than a kernel that adds.
  uint64_t* mirror = nullptr;
};

class RxQueue {
 public:
  RxQueue();

  // Queues the copy and then the signal, and returns the receipt that will follow them. No kernel
  // can reach `pageable` memory.
  uint64_t deliver(void* dst, const void* src, size_t bytes, bool pageable,
                   const Signal& signal = {});
  // Starts what is queued, with one receipt for all of it.
  void flush();
  bool has_landed(uint64_t receipt) const { return *queued_.last_receipt >= receipt; }

 private:
  bool must_follow_queued(const Landing& landing) const;
  void start_queued();

  std::mutex mutex_;
  cudaStream_t stream_;
  Landings queued_{};
  bool owes_receipt_ = false;
};

}  // namespace cuco::link

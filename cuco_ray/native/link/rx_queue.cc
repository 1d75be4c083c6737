#include "link/rx_queue.h"

#include <algorithm>

#include "runner/failure.h"

namespace cuco::link {

RxQueue::RxQueue() {
  int lowest, highest;
  CUCO_CHECK(cudaDeviceGetStreamPriorityRange, &lowest, &highest);
  CUCO_CHECK(cudaStreamCreateWithPriority, &stream_, cudaStreamNonBlocking, highest);
  CUCO_CHECK(cudaMalloc, &queued_.finished_blocks, sizeof(unsigned));
  CUCO_CHECK(cudaMemsetAsync, queued_.finished_blocks, 0, sizeof(unsigned), stream_);
  CUCO_CHECK(cudaHostAlloc, (void**)&queued_.last_receipt, sizeof(uint64_t), cudaHostAllocMapped);
  *queued_.last_receipt = 0;
  queued_.receipt = 1;
}

uint64_t RxQueue::deliver(void* dst, const void* src, size_t bytes, bool pageable,
                          const Signal& signal) {
  const std::lock_guard lock(mutex_);
  Landing landing{static_cast<char*>(dst), static_cast<const char*>(src), bytes, signal.word,
                  signal.add};
  if (queued_.count && (pageable || must_follow_queued(landing))) start_queued();
  if (pageable && bytes) {
    CUCO_CHECK(cudaMemcpyAsync, dst, src, bytes, cudaMemcpyDefault, stream_);
    landing.bytes = 0;
  }
  if (signal.mirror) *signal.mirror += signal.add;
  if (signal.mirror && !landing.bytes && !queued_.count) {
    CUCO_DRIVER(cuStreamWriteValue64, stream_, CUdeviceptr(signal.word), *signal.mirror, 0);
  } else if (landing.bytes || landing.signal) {
    queued_.each[queued_.count++] = landing;
  }
  owes_receipt_ = true;
  return queued_.receipt;
}

void RxQueue::flush() {
  const std::lock_guard lock(mutex_);
  if (owes_receipt_) start_queued();
}

bool RxQueue::must_follow_queued(const Landing& next) const {
  const auto conflicts = [&](const Landing& queued) {
    const auto overlap = [&](const char* earlier, const char* later) {
      return earlier < later + next.bytes && later < earlier + queued.bytes;
    };
    return overlap(queued.dst, next.dst) || overlap(queued.dst, next.src) ||
           overlap(queued.src, next.dst);
  };
  return queued_.count == Landings::kMost ||
         std::any_of(queued_.each, queued_.each + queued_.count, conflicts);
}

void RxQueue::start_queued() {
  if (queued_.count) {
    enqueue(queued_, stream_);
  } else {
    CUCO_DRIVER(cuStreamWriteValue64, stream_, CUdeviceptr(queued_.last_receipt), queued_.receipt,
                0);
  }
  queued_.count = 0;
  ++queued_.receipt;
  owes_receipt_ = false;
}

}  // namespace cuco::link

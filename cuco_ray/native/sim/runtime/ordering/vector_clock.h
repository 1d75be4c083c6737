// What is known to have happened, at some point of a run.
//
// Finished work is one position for each stream. Only the work of kernels that still run, and
// GIN's transfers, is listed in detail, so a clock stays small however many blocks a step has.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "sim/runtime/ordering/span_set.h"

namespace cuco::sim::ordering {

// Counts the checker's work, in units of a span that is compared or copied.
inline uint64_t effort = 0;

// A value. Copies share their storage, so the threads of a block mostly hold one between them.
class VectorClock {
 public:
  VectorClock() = default;
  VectorClock(const VectorClock& other) : data_(other.data_) {
    if (data_) ++data_->holders;
  }
  VectorClock(VectorClock&& other) noexcept : data_(std::exchange(other.data_, nullptr)) {}
  VectorClock& operator=(VectorClock other) noexcept {
    std::swap(data_, other.data_);
    return *this;
  }
  ~VectorClock() {
    if (data_ && --data_->holders == 0) destroy();
  }

  bool is_empty() const { return !data_; }
  bool is_copy_of(const VectorClock& other) const { return data_ == other.data_; }

  // How many of the stream's operations have finished.
  uint32_t position(uint32_t stream) const {
    return data_ && stream < data_->positions.size() ? data_->positions[stream] : 0;
  }
  bool has_positions_of(const VectorClock& other) const;
  uint64_t hash_of_positions() const;
  const SpanSet& spans() const;
  bool contains(const Span& span) const { return spans().contains(span); }

  void advance(uint32_t stream, uint32_t position);
  void add(const Span& span);
  void set_spans(SpanSet spans);
  void join(const VectorClock& other) {
    if (other.data_ && other.data_ != data_) join_another(other);
  }

 private:
  struct Data {
    uint32_t holders;
    std::vector<uint32_t> positions;
    SpanSet spans;
  };

  void destroy();
  Data& own();
  void join_another(const VectorClock& other);
  VectorClock merged(const VectorClock& other) const;

  Data* data_ = nullptr;
};

}  // namespace cuco::sim::ordering

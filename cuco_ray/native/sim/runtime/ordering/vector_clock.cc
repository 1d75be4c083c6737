#include "sim/runtime/ordering/vector_clock.h"

#include <algorithm>
#include <string_view>

namespace cuco::sim::ordering {

const SpanSet& VectorClock::spans() const {
  static const SpanSet none;
  return data_ ? data_->spans : none;
}

void VectorClock::advance(uint32_t stream, uint32_t position) {
  std::vector<uint32_t>& positions = own().positions;
  if (positions.size() <= stream) positions.resize(stream + 1);
  positions[stream] = position;
}

void VectorClock::add(const Span& span) {
  if (!contains(span)) set_spans(spans().joined(SpanSet(span)));
}

void VectorClock::set_spans(SpanSet spans) {
  if (!spans.is_copy_of(this->spans())) own().spans = std::move(spans);
}

void VectorClock::destroy() { delete data_; }

VectorClock::Data& VectorClock::own() {
  if (data_ && data_->holders == 1) return *data_;
  if (!data_) return *(data_ = new Data{1});
  --data_->holders;
  return *(data_ = new Data{1, data_->positions, data_->spans});
}

bool VectorClock::has_positions_of(const VectorClock& other) const {
  for (uint32_t stream = 0; other.data_ && stream < other.data_->positions.size(); ++stream) {
    if (other.data_->positions[stream] > position(stream)) return false;
  }
  return true;
}

uint64_t VectorClock::hash_of_positions() const {
  if (!data_) return 0;
  const char* const bytes = reinterpret_cast<const char*>(data_->positions.data());
  return std::hash<std::string_view>()({bytes, data_->positions.size() * sizeof(uint32_t)});
}

// Mostly one includes the other. That one is then the result.
VectorClock VectorClock::merged(const VectorClock& other) const {
  effort += spans().size() + other.spans().size();
  SpanSet both = spans().joined(other.spans());
  const bool has_positions = has_positions_of(other);
  if (has_positions && both.is_copy_of(spans())) return *this;
  if (both.is_copy_of(other.spans()) && other.has_positions_of(*this)) return other;

  VectorClock result;
  result.data_ = new Data{1, data_->positions, std::move(both)};
  if (has_positions) return result;
  std::vector<uint32_t>& positions = result.data_->positions;
  positions.resize(std::max(positions.size(), other.data_->positions.size()));
  for (uint32_t stream = 0; stream < positions.size(); ++stream) {
    positions[stream] = std::max(positions[stream], other.position(stream));
  }
  return result;
}

// The threads of a block make the same joins one after another, so recent ones are remembered.
void VectorClock::join_another(const VectorClock& other) {
  struct Join {
    VectorClock left, right, result;
  };
  constexpr size_t kRemembered = 61;
  static Join* const recent = new Join[kRemembered];

  if (!data_) return void(*this = other);
  Join& join = recent[(uintptr_t(data_) + 3 * uintptr_t(other.data_)) % kRemembered];
  if (!join.left.is_copy_of(*this) || !join.right.is_copy_of(other)) {
    join = {*this, other, merged(other)};
  }
  *this = join.result;
}

}  // namespace cuco::sim::ordering

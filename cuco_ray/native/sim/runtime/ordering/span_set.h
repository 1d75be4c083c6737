// Which accesses of running blocks and of channels a clock knows of.
//
// Thousands of blocks can be running, and what two threads know of them is mostly the same. So the
// set is a Patricia trie by ledger, whose versions share all subtrees that they have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace cuco::sim::ordering {

using ActorId = uint32_t;  // 0 is none

// The accesses that some threads of a block stamped `first` to `last`, or those of a channel's
// transfers with these numbers.
struct Span {
  ActorId ledger;
  uint32_t first, last;
  uint32_t warps, lanes;

  static Span of_all(ActorId ledger, uint32_t first, uint32_t last) {
    return {ledger, first, last, ~0u, ~0u};
  }
  static Span of_thread(ActorId block, unsigned thread, uint32_t first, uint32_t last) {
    return {block, first, last, 1u << thread / 32, 1u << thread % 32};
  }

  bool contains(const Span& other) const {
    return ledger == other.ledger && first <= other.first && last >= other.last &&
           !(other.warps & ~warps) && !(other.lanes & ~lanes);
  }
};

// A value that never changes.
class SpanSet {
 public:
  SpanSet() = default;
  explicit SpanSet(const Span& span);
  SpanSet(const SpanSet& other);
  SpanSet(SpanSet&& other) noexcept : node_(std::exchange(other.node_, nullptr)) {}
  SpanSet& operator=(SpanSet other) noexcept {
    std::swap(node_, other.node_);
    return *this;
  }
  ~SpanSet();

  bool is_copy_of(const SpanSet& other) const { return node_ == other.node_; }
  size_t size() const;
  const std::vector<Span>& of_ledger(ActorId ledger) const;
  bool contains(const Span& span) const;
  void for_each(const std::function<void(const Span&)>& visit) const;

  // Each gives a copy of this set if it changes nothing.
  SpanSet joined(const SpanSet& other) const;
  // Calls with the same `key`, other than 0, may get each other's results.
  SpanSet without(const std::function<bool(const Span&)>& is_dropped, uint64_t key = 0) const;

 private:
  struct Node;

  static SpanSet leaf(std::vector<Span> spans);
  static SpanSet branch(SpanSet low, SpanSet high);
  SpanSet with_halves(SpanSet low, SpanSet high) const;
  SpanSet joined_with_peer(const SpanSet& other) const;

  Node* node_ = nullptr;
};

}  // namespace cuco::sim::ordering

#include "sim/runtime/ordering/span_set.h"

#include <algorithm>

namespace cuco::sim::ordering {
namespace {

// Widens `span` by `other`, if the two together are a span.
bool absorb(Span& span, const Span& other) {
  if (span.contains(other)) return true;
  const bool same_stamps = span.first == other.first && span.last == other.last;
  const bool same_warps = span.warps == other.warps, same_lanes = span.lanes == other.lanes;
  const bool stamps_meet = span.first <= other.last + 1 && other.first <= span.last + 1;
  if (same_stamps + same_warps + same_lanes < 2 || !stamps_meet) return false;
  span = {span.ledger, std::min(span.first, other.first), std::max(span.last, other.last),
          span.warps | other.warps, span.lanes | other.lanes};
  return true;
}

void add(std::vector<Span>& spans, Span span) {
  for (size_t i = 0; i < spans.size();) {
    if (spans[i].contains(span)) return;
    if (absorb(span, spans[i])) {
      spans.erase(spans.begin() + i);
      i = 0;  // now that it is wider, it may absorb one that it has passed
    } else {
      ++i;
    }
  }
  spans.push_back(span);
}

bool has(const std::vector<Span>& spans, const Span& span) {
  return std::any_of(spans.begin(), spans.end(), [&](const Span& s) { return s.contains(span); });
}

bool includes(const std::vector<Span>& spans, const std::vector<Span>& others) {
  return std::all_of(others.begin(), others.end(), [&](const Span& s) { return has(spans, s); });
}

uint64_t nodes_made = 0;

// The blocks of a kernel ask for the same results one after another, so recent ones are kept.
template <typename Make>
SpanSet remembered(size_t size, uint64_t left, uint64_t right, Make make) {
  struct Entry {
    uint64_t left, right;
    SpanSet result;
  };
  constexpr size_t kEntries = 65521, kLeastSize = 24;
  if (size < kLeastSize) return make();
  static Entry* const recent = new Entry[kEntries]{};  // one table for each caller
  Entry& entry = recent[(left * 1000003 + right) % kEntries];
  if (entry.left != left || entry.right != right) entry = {left, right, make()};
  return entry.result;
}

}  // namespace

// A leaf has one ledger's spans. A branch's ledgers agree above `bit`, which tells its halves
// apart.
struct SpanSet::Node {
  uint32_t holders;
  ActorId ledger;  // any of its own
  uint32_t bit, size;
  uint64_t serial;
  SpanSet low, high;
  std::vector<Span> spans;

  bool covers(ActorId other) const { return (ledger ^ other) <= (bit ? bit | (bit - 1) : 0); }
};

SpanSet::SpanSet(const Span& span) : SpanSet(leaf({span})) {}

SpanSet::SpanSet(const SpanSet& other) : node_(other.node_) {
  if (node_) ++node_->holders;
}

SpanSet::~SpanSet() {
  if (node_ && --node_->holders == 0) delete node_;
}

SpanSet SpanSet::leaf(std::vector<Span> spans) {
  SpanSet set;
  if (spans.empty()) return set;
  const uint32_t size = spans.size();
  set.node_ = new Node{1, spans[0].ledger, 0, size, ++nodes_made, {}, {}, std::move(spans)};
  return set;
}

// Neither may cover the other's ledgers.
SpanSet SpanSet::branch(SpanSet low, SpanSet high) {
  if (!low.node_ || !high.node_) return low.node_ ? low : high;
  if (low.node_->ledger > high.node_->ledger) std::swap(low.node_, high.node_);
  const ActorId ledger = low.node_->ledger;
  const uint32_t bit = 1u << (31 - __builtin_clz(ledger ^ high.node_->ledger));
  const uint32_t size = low.size() + high.size();
  SpanSet set;
  set.node_ = new Node{1, ledger, bit, size, ++nodes_made, std::move(low), std::move(high), {}};
  return set;
}

SpanSet SpanSet::with_halves(SpanSet low, SpanSet high) const {
  if (low.is_copy_of(node_->low) && high.is_copy_of(node_->high)) return *this;
  return branch(std::move(low), std::move(high));
}

size_t SpanSet::size() const { return node_ ? node_->size : 0; }

const std::vector<Span>& SpanSet::of_ledger(ActorId ledger) const {
  static const std::vector<Span> none;
  const Node* at = node_;
  while (at && at->bit) at = (ledger & at->bit ? at->high : at->low).node_;
  return at && at->ledger == ledger ? at->spans : none;
}

bool SpanSet::contains(const Span& span) const { return has(of_ledger(span.ledger), span); }

void SpanSet::for_each(const std::function<void(const Span&)>& visit) const {
  if (!node_) return;
  for (const Span& span : node_->spans) visit(span);
  if (node_->bit) node_->low.for_each(visit), node_->high.for_each(visit);
}

SpanSet SpanSet::without(const std::function<bool(const Span&)>& is_dropped, uint64_t key) const {
  if (!node_) return {};
  if (node_->bit) {
    return remembered(key ? size() : 0, node_->serial, key, [&] {
      return with_halves(node_->low.without(is_dropped, key), node_->high.without(is_dropped, key));
    });
  }
  const std::vector<Span>& all = node_->spans;
  if (std::none_of(all.begin(), all.end(), std::cref(is_dropped))) return *this;
  std::vector<Span> kept;
  std::remove_copy_if(all.begin(), all.end(), std::back_inserter(kept), std::cref(is_dropped));
  return leaf(std::move(kept));
}

SpanSet SpanSet::joined(const SpanSet& other) const {
  if (node_ == other.node_ || !other.node_) return *this;
  if (!node_) return other;
  const bool is_wider = node_->bit >= other.node_->bit;
  const SpanSet &wide = is_wider ? *this : other, &narrow = is_wider ? other : *this;
  const Node& top = *wide.node_;
  if (!top.covers(narrow.node_->ledger)) return branch(*this, other);
  if (top.bit != narrow.node_->bit) {
    return narrow.node_->ledger & top.bit ? wide.with_halves(top.low, top.high.joined(narrow))
                                          : wide.with_halves(top.low.joined(narrow), top.high);
  }
  return remembered(top.size, node_->serial, other.node_->serial,
                    [&] { return joined_with_peer(other); });
}

// The two cover the same ledgers.
SpanSet SpanSet::joined_with_peer(const SpanSet& other) const {
  const Node &mine = *node_, &theirs = *other.node_;
  if (mine.bit) {
    SpanSet low = mine.low.joined(theirs.low), high = mine.high.joined(theirs.high);
    const bool is_theirs = low.is_copy_of(theirs.low) && high.is_copy_of(theirs.high);
    const bool is_mine = low.is_copy_of(mine.low) && high.is_copy_of(mine.high);
    return is_theirs && !is_mine ? other : with_halves(std::move(low), std::move(high));
  }
  if (includes(mine.spans, theirs.spans)) return *this;
  if (includes(theirs.spans, mine.spans)) return other;
  std::vector<Span> both = theirs.spans;
  for (const Span& span : mine.spans) add(both, span);
  return leaf(std::move(both));
}

}  // namespace cuco::sim::ordering

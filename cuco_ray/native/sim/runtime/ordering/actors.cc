#include "sim/runtime/ordering/actors.h"

#include <map>

namespace cuco::sim::ordering {
namespace {

constexpr size_t kRecentWitnesses = 32;  // pruning may miss one; a verdict may not

std::vector<CallStack> stacks;
std::map<std::pair<const Image*, decltype(CallStack::returns)>, Site> sites;

bool is_witnessed(const VectorClock& clock, const Span& span, size_t depth = SIZE_MAX) {
  const std::vector<Witness>& all = actors[span.ledger].witnesses;
  for (auto witness = all.rbegin(); witness != all.rend() && depth--; ++witness) {
    if (clock.position(witness->stream) >= witness->position && witness->span.contains(span)) {
      return true;
    }
  }
  return false;
}

bool is_implied(const VectorClock& clock, const Span& span) {
  return is_over(clock, actors[span.ledger]) || is_witnessed(clock, span, kRecentWitnesses);
}

}  // namespace

Site current_site() {
  const CallStack stack = CallStack::current();
  const auto [found, added] = sites.try_emplace({stack.image, stack.returns}, stacks.size());
  if (added) stacks.push_back(stack);
  return found->second;
}

std::string describe_site(Site site) { return stacks[site].describe(); }

void reset_actors() {
  actors.assign(1, {});
  operations.clear();
  stacks.assign(1, {});
  sites.clear();
}

ActorId add_actor(Actor::Kind kind, Operation& operation, uint64_t index) {
  const ActorId id = actors.size();
  const uint32_t end = kind == Actor::host ? 0
                       : kind < Actor::put ? operation.position
                                           : Actor::kNever;
  actors.push_back({kind, false, false, operation.rank, operation.stream, end, &operation, index,
                    id, 0, operation.start});
  return id;
}

bool knows(const VectorClock& clock, const Access& access) {
  const Actor& actor = actors[access.actor];
  if (is_over(clock, actor)) return true;
  const auto is_in = [&](ActorId ledger) {
    const Span point = Span::of_thread(ledger, access.thread, access.stamp, access.stamp);
    return clock.contains(point) || is_witnessed(clock, point);
  };
  return is_in(actor.ledger + (actor.kind == Actor::put && access.writes)) ||
         (actor.local_ledger && !access.to_peer && is_in(actor.local_ledger));
}

void prune(VectorClock& clock) {
  const auto is_dropped = [&](const Span& span) { return is_implied(clock, span); };
  clock.set_spans(clock.spans().without(is_dropped, clock.hash_of_positions()));
}

void settle(VectorClock& clock, uint32_t stream) {
  clock.spans().for_each([&](const Span& span) {
    if (is_implied(clock, span)) return;
    actors[span.ledger].witnesses.push_back({stream, clock.position(stream), span});
  });
  clock.set_spans({});
}

}  // namespace cuco::sim::ordering

// What a kernel's threads know, and how barriers and fences pass it on.
#include "sim/runtime/block.h"
#include "sim/runtime/ordering/checker.h"
#include "sim/runtime/ordering/events.h"

namespace cuco::sim::ordering {
namespace {

constexpr size_t kFewSpans = 8;
constexpr uint64_t kEffortPerThread = 3;  // at its start and at each meeting

Span last_meeting(const Thread& thread) {
  const ThreadState& state = thread.order;
  return {thread.block->order.actor, 0, state.met_stamp, 1u << thread.rank / 32, state.met_lanes};
}

void acquire_observed(ThreadState& state, const Fences& fences, Scope scope) {
  for (int i = 0; i < int(scope); ++i) state.known.join(fences.observed[i]);
}

}  // namespace

void start_block(Block& block, Thread* threads, unsigned count) {
  Operation& kernel = *block.grid->operation;
  effort += kEffortPerThread * count;
  block.order = {add_actor(Actor::block, kernel, block.index), {}, kernel.start, 0};
  for (Thread* thread = threads; thread < threads + count; ++thread) {
    thread->order = {kernel.start, 1, 0, 0, {}, nullptr};
  }
}

void meet_in_block(Block& block, Thread* first, bool whole_block) {
  Span met{block.order.actor, 0, 0, 0, ~0u};
  VectorClock known;
  if (whole_block) {
    met.warps = ~0u, met.last = block.order.departed_stamp;
    known = block.order.departed;
  }
  const VectorClock* joined = &known;
  for (const Thread* thread = first; thread; thread = thread->next) {
    const ThreadState& state = thread->order;
    if (!state.known.is_copy_of(*joined)) known.join(state.known);
    joined = &state.known;
    effort += kEffortPerThread;
    met.warps |= 1u << thread->rank / 32;
    met.last = std::max(met.last, state.stamp);
  }
  known.add(met);
  for (Thread* thread = first; thread; thread = thread->next) {
    ThreadState& state = thread->order;
    state.known = known, state.stamp = met.last + 1, state.met_lanes = 0;
  }
}

// Shuffles make this the most frequent call, and it mostly finds nothing to join.
void meet_in_warp(Thread* lanes, unsigned members) {
  if (!members) return;
  effort += kEffortPerThread * __builtin_popcount(members);
  VectorClock known = lanes[__builtin_ctz(members)].order.known;
  uint32_t stamp = 0;
  for (unsigned rest = members; rest; rest &= rest - 1) {
    const Thread& thread = lanes[__builtin_ctz(rest)];
    known.join(thread.order.known);
    if (thread.order.met_lanes & ~members) known.add(last_meeting(thread));
    stamp = std::max(stamp, thread.order.stamp);
  }
  for (unsigned rest = members; rest; rest &= rest - 1) {
    ThreadState& state = lanes[__builtin_ctz(rest)].order;
    if (!state.known.is_copy_of(known)) state.known = known;
    state.met_lanes = members, state.met_stamp = stamp, state.stamp = stamp + 1;
  }
}

void exit_thread(Thread& thread) {
  BlockState& block = thread.block->order;
  block.departed.join(std::exchange(thread.order.known, {}));
  block.departed_stamp = std::max(block.departed_stamp, thread.order.stamp);
  thread.order.fences.reset();
}

// The end of its kernel acquires all that the block has seen.
void end_block(Block& block) {
  const BlockState state = std::exchange(block.order, {});
  if (!state.has_acquired) return;
  Operation& kernel = *actors[state.actor].operation;
  VectorClock seen = state.departed;
  for (const VectorClock& observed : state.fences.observed) seen.join(observed);
  kernel.learned.join(seen);
}

void end_slice() {
  if (has_suspects) judge_suspects();
}

VectorClock release_clock(Thread& thread, Scope scope) {
  const ActorId block = thread.block->order.actor;
  VectorClock clock = thread.order.known;
  if (thread.order.met_lanes) clock.add(last_meeting(thread));
  clock.add(Span::of_thread(block, thread.rank, 0, thread.order.stamp));
  if (scope < Scope::system) return clock;
  VectorClock& released = actors[block].operation->released;
  if (clock.spans().size() > kFewSpans) return released.join(clock), clock;
  released.set_spans(released.spans().joined(clock.spans()));
  return clock;
}

void fence(Thread& thread, Semantics how, bool for_block) {
  if (how.order == Order::relaxed || how.scope == Scope::thread) return;
  ThreadState& state = thread.order;
  BlockState& block = thread.block->order;
  if (how.acquires() && state.fences) acquire_observed(state, *state.fences, how.scope);
  if (how.acquires() && for_block) acquire_observed(state, block.fences, how.scope);
  if (how.releases()) {
    if (!for_block && !state.fences) state.fences = std::make_unique<Fences>();
    Fences& fences = for_block ? block.fences : *state.fences;
    fences.released[int(how.scope) - 1].join(release_clock(thread, how.scope));
    ++state.stamp;
  }
  log_event({Event::fence, how, block.actor, current_site(), 0, thread.rank});
}

}  // namespace cuco::sim::ordering

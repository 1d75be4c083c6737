// GIN. The network is a thread for each transfer: it starts with what the issuer released, and
// others learn of its accesses from signals, counters and flushes.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "cuco/sim/network.h"
#include "sim/runtime/block.h"
#include "sim/runtime/ordering/checker.h"
#include "sim/runtime/ordering/events.h"
#include "sim/runtime/ordering/messages.h"
#include "sim/runtime/ordering/report.h"

namespace cuco::sim::ordering {
namespace {

constexpr size_t kLargestAtomicPut = 8;

struct Ledgers {
  ActorId sources, arrivals, gets;  // in a row
  struct Counts {
    uint32_t puts, gets;
  };
  std::vector<Counts> issued{{0, 0}};  // after each transfer
};

// Who has used a context: the last that had it alone, and those that have shared it since.
struct Users {
  Access exclusive{};
  std::map<ActorId, Access> sharing;
};

std::unordered_map<const void*, Ledgers> channel_ledgers;
std::map<std::pair<const Endpoint*, int>, Users> context_users;

Ledgers& ledgers_of(const void* channel, Operation& kernel) {
  Ledgers& ledgers = channel_ledgers[channel];
  if (ledgers.sources) return ledgers;
  for (ActorId* id : {&ledgers.sources, &ledgers.arrivals, &ledgers.gets}) {
    *id = add_actor(Actor::channel, kernel);
  }
  return ledgers;
}

ActorId local_ledger_of(ActorId block) {
  if (actors[block].local_ledger) return actors[block].local_ledger;
  const ActorId twin = add_actor(Actor::engine, *actors[block].operation);
  return actors[block].local_ledger = twin;
}

// Adds the parts of the span that the kernel has released at system scope.
void keep_released(const Span& span, const Operation& kernel, VectorClock& kept) {
  for (const Span& released : kernel.released.spans().of_ledger(span.ledger)) {
    const Span both{span.ledger, 0, std::min(span.last, released.last), span.warps & released.warps,
                    span.lanes & released.lanes};
    if (both.warps && both.lanes) kept.add(both);
  }
}

// The part of a thread's clock that reaches the network when the call releases at `scope`. Device
// scope leaves out the stores to peers, and none leaves out all that has not been released before.
VectorClock handed_over(Thread& thread, Scope scope) {
  VectorClock clock = release_clock(thread, scope);
  ++thread.order.stamp;
  if (scope == Scope::system) return clock;
  const Operation& kernel = *actors[thread.block->order.actor].operation;
  const auto is_held_back = [&](const Span& span) {
    const Actor& actor = actors[span.ledger];
    const bool is_own = actor.kind == Actor::block && actor.rank == kernel.rank;
    return is_own && (scope != Scope::device || actor.stores_to_peers);
  };
  const SpanSet all = clock.spans();
  clock.set_spans(all.without(is_held_back));
  all.for_each([&](const Span& span) {
    if (!is_held_back(span)) return;
    const Operation& own = *actors[span.ledger].operation;
    keep_released(span, kernel, clock);
    if (&own != &kernel) keep_released(span, own, clock);
    if (scope != Scope::device) return;
    clock.add({local_ledger_of(span.ledger), 0, span.last, span.warps, span.lanes});
  });
  return clock;
}

Access write_of(const Ticket& ticket, bool bulk) {
  Access access = ticket.access;
  access.writes = true, access.bulk = bulk, access.scope = Scope::system;
  return access;
}

void add_to_word(const Ticket& ticket, const uint64_t* word, const VectorClock& clock,
                 const VectorClock& heard) {
  const uint32_t id = next_message(last_write(word), true);
  messages[id].add(ticket.access.actor, Scope::system, clock);
  messages[id].heard.join(heard);
  record({write_of(ticket, false), ticket.known, word, id, nullptr, true}, word, sizeof *word);
}

void log_arrival(const Ticket& ticket, const void* word) {
  log_event(
      {Event::write, {Order::release}, ticket.access.actor, ticket.access.site, uintptr_t(word)});
}

}  // namespace

void reset_transfers() {
  channel_ledgers.clear();
  context_users.clear();
}

Ticket issue_transfer(Thread& thread, const void* channel, bool is_get, Scope released,
                      const void* src, size_t bytes) {
  const ActorId block = thread.block->order.actor;
  Operation& kernel = *actors[block].operation;
  Ledgers& ledgers = ledgers_of(channel, kernel);
  const ActorId id = add_actor(is_get ? Actor::get : Actor::put, kernel, thread.block->index);
  actors[id].ledger = is_get ? ledgers.gets : ledgers.sources;
  actors[id].heard = actors[block].heard;

  Ledgers::Counts counts = ledgers.issued.back();
  const uint32_t number = ++(is_get ? counts.gets : counts.puts);
  ledgers.issued.push_back(counts);
  const Ticket ticket{
      {id, number, thread.rank, 0, false, true, false, Scope::thread, current_site()},
      handed_over(thread, released)};
  const Order order = released == Scope::thread ? Order::relaxed : Order::release;
  log_event({Event::write, {order}, block, ticket.access.site, id, thread.rank});
  log_event({Event::read, {Order::acquire}, id, ticket.access.site, id});
  if (src) record({ticket.access, ticket.known}, src, bytes);
  return ticket;
}

void transfer_lands(const Ticket& ticket, const void* dst, const void* payload, size_t bytes) {
  if (bytes == 0) return;
  actors[ticket.access.actor].carried = ticket.known;
  charge(ticket.known.spans().size() * sizeof(Span));
  const Access write = write_of(ticket, bytes > kLargestAtomicPut);
  record({write, ticket.known, nullptr, 0, payload}, dst, bytes);
  log_arrival(ticket, dst);
}

void transfer_signals(const Ticket& ticket, const uint64_t* word, bool strong) {
  Actor& put = actors[ticket.access.actor];
  put.strong = strong;
  const uint32_t last = ticket.access.stamp, first = strong ? 0 : last;
  VectorClock clock = ticket.known;
  clock.add(Span::of_all(put.ledger, first, last));  // data that has arrived has been read
  clock.add(Span::of_all(put.ledger + 1, first, last));
  add_to_word(ticket, word, clock, put.heard);
  log_arrival(ticket, word);
}

void transfer_counts(const Ticket& ticket, const uint64_t* word) {
  VectorClock clock;
  const uint32_t number = ticket.access.stamp;
  clock.add(Span::of_all(actors[ticket.access.actor].ledger, number, number));
  add_to_word(ticket, word, clock, {});
}

// Only a write can conflict with a put's source, and a write needs no acquire to follow a wait.
void transfers_flushed(Thread& thread, const void* channel, size_t newest, Semantics how) {
  const auto found = channel_ledgers.find(channel);
  if (found == channel_ledgers.end() || newest >= found->second.issued.size()) return;
  const Ledgers& ledgers = found->second;
  const auto [puts, gets] = ledgers.issued.rbegin()[newest];
  ThreadState& state = thread.order;
  BlockState& block = thread.block->order;
  block.has_acquired = true;
  if (puts) state.known.add(Span::of_all(ledgers.sources, 0, puts));
  if (!gets) return;
  const Span fetched = Span::of_all(ledgers.gets, 0, gets);
  actors[block.actor].operation->has_polled = true;
  if (how.acquires()) return state.known.add(fetched);
  if (!state.fences) state.fences = std::make_unique<Fences>();
  for (Fences* fences : {state.fences.get(), &block.fences}) {
    fences->observed[int(Scope::device) - 1].add(fetched);
  }
}

void use_context(Thread& thread, const Context& context) {
  const Scope sharing = context.sharing;
  const ActorId block = thread.block->order.actor;
  Users& users = context_users[{context.endpoint, context.index}];
  const Access use{block,   thread.order.stamp, thread.rank, 0, false, false, false,
                   sharing, current_site()};
  const auto require_apart = [&](const Access& other) {
    const Scope narrower = std::min(sharing, other.scope);
    if (!other.actor || (other.actor == block && narrower == Scope::block)) return;
    if (knows(release_clock(thread, Scope::thread), other)) return;
    const bool to_block = narrower == Scope::block;
    fail(kCucoContract, "NCCL_GIN_RESOURCE_SHARING_", to_block ? "CTA" : "THREAD",
         " promises that one ", to_block ? "block" : "thread",
         " has a GIN context to itself. But context ", context.index, " is used by ",
         describe_actor(other), " at ", describe_site(other.site), ", and at the same time by ",
         describe_actor(use), " at ", describe_site(use.site),
         ". Give each its own context, or use NCCL_GIN_RESOURCE_SHARING_GPU");
  };
  require_apart(users.exclusive);
  if (sharing >= Scope::device) return void(users.sharing[block] = use);
  for (const auto& [id, other] : users.sharing) require_apart(other);
  users = {use, {}};
}

}  // namespace cuco::sim::ordering

// The rest of NCCL's device API: window pointers, waits and barriers.
#include "sim/runtime/block.h"
#include "sim/runtime/network.h"
#include "sim/runtime/profile.h"

namespace cuco::sim {
namespace {

constexpr Time kLsaSignal = kUs;

// Calls `visit` with each world rank of the team, the caller last or not at all.
template <typename Visit>
void each_member(const Barrier& barrier, bool with_self, Visit visit) {
  if (barrier.index >= uint32_t(barrier_count(profile.sm_count))) {
    blame(kCucoCrash, "uses barrier ", barrier.index, ", and a step has ", 2 * profile.sm_count);
  }
  const ncclTeam team = barrier.team;
  for (int i = 1; i < team.nRanks + with_self; ++i) {
    const int peer = here->rank + ((team.rank + i) % team.nRanks - team.rank) * team.stride;
    if (peer < 0 || peer >= profile.world) blame(kCucoCrash, "uses a team that leaves the world");
    visit(peer);
  }
}

void await_arrival(const Barrier& barrier, int context, int peer, const char* what) {
  Endpoint::Inbox& inbox = barrier.endpoint->inbox(barrier, context, peer);
  await_count(&inbox.arrived, ++inbox.awaited, 64, what, peer);
}

}  // namespace

// Making a pointer is never a fault; the access through it is checked.
void* window_pointer(ncclWindow_t window, size_t offset, int ranks_ahead) {
  if (!window || unsigned(window->rank + ranks_ahead) >= unsigned(profile.world)) return nullptr;
  return window->copies[window->rank + ranks_ahead]->data + offset;
}

ncclTeam world_team(ncclWindow_t window) { return {profile.world, window ? window->rank : 0, 1}; }

ncclTeam lsa_team(ncclWindow_t window) {
  return {profile.lsa_ranks, world_team(window).rank % profile.lsa_ranks, 1};
}

uint64_t await_count(const uint64_t* word, uint64_t least, int bits, const char* what, int peer) {
  device_thread().catch_up();
  while (int64_t((*word - least) << (64 - bits)) < 0) await_word(word, {what, peer, least, *word});
  return *word;
}

void lsa_arrive(const Barrier& barrier) {
  device_thread().sleep(kLsaSignal);
  each_member(barrier, false, [&](int peer) {
    if (!profile.same_node(here->rank, peer))
      blame(kCucoCrash, "takes an LSA barrier across nodes");
    uint64_t& arrived = barrier.endpoint->all[peer].inbox(barrier, 0, here->rank).arrived;
    ++arrived;
    written(&arrived, sizeof arrived);
  });
  note_progress(*running->block);
}

void lsa_wait(const Barrier& barrier) {
  each_member(barrier, false, [&](int peer) { await_arrival(barrier, 0, peer, "an LSA barrier"); });
}

// As in NCCL, a strong signal to each member is all that makes a barrier cover earlier puts.
void gin_sync(const Barrier& barrier, int first_context, int contexts, bool puts, bool gets) {
  device_thread().catch_up();
  Endpoint& endpoint = *barrier.endpoint;
  for (int c = first_context; c < first_context + contexts; ++c) {
    each_member(barrier, puts, [&](int peer) {
      uint64_t* word = &endpoint.all[peer].inbox(barrier, c, here->rank).arrived;
      signal_inbox({&endpoint, c}, peer, word);
    });
  }
  for (int c = first_context; c < first_context + contexts; ++c) {
    each_member(barrier, puts, [&](int peer) { await_arrival(barrier, c, peer, "a GIN barrier"); });
    if (gets) flush({&endpoint, c});
  }
}

}  // namespace cuco::sim

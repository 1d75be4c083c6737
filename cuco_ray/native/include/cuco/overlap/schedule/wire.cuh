// How a schedule's messages travel: a few commands, which small kernels or a GEMM's spare warps
// run.
//
// The receiver posts a *card*, which says that the destination is free and where it is. The sender
// then puts or stores the pieces, and each adds one to the receiver's count. Counts only grow, and
// what earlier steps added to them is kept on the device, so a graph can replay a step.
#pragma once

#include <cuco/overlap/schedule/graph.h>
#include <cuco/exchange.cuh>
#include <cuco/packet.cuh>

namespace cuco::overlap {

constexpr int kWindows = 32;  // the first is the workspace
constexpr int kTallies = 4096;
constexpr size_t kWarpBytes = 32 * sizeof(uint4);
constexpr int kCommands = 64;  // in one launch
// A hierarchical collective has a message for each node-mate, node and chunk.
template <Backend kBackend>
constexpr int kFusedCommands = kBackend == Backend::hybrid ? 512 : 160;
constexpr int kStoreTallies = kFusedCommands<Backend::hybrid>;
constexpr size_t kPacketHead = 16;  // two words whose sum is a packed piece's length

// A window's index and an offset into it, in one word.
struct Place {
  static constexpr uint64_t kNowhere = ~uint64_t(0);

  static uint64_t of(int window, size_t offset) { return uint64_t(window) << 56 | offset; }
  __device__ static int window(uint64_t place) { return place >> 56; }
  __device__ static size_t offset(uint64_t place) { return place << 8 >> 8; }
};

// In a fused kernel, how many of its spans and awaits, and of the ops beside it, must be done
// first.
struct Gate {
  uint16_t spans = 0, awaits = 0, ops = 0;

  bool operator==(const Gate& other) const {
    return spans == other.spans && awaits == other.awaits && ops == other.ops;
  }
};

struct Command {
  enum class Verb : uint8_t { ready, send, await, drain, settle, clear };

  Verb verb;
  bool by_stores : 1, packed : 1;
  uint8_t slot;  // of its card
  uint8_t lane : 4, lanes : 4;  // copies that run side by side take every `lanes`th block each
  uint16_t peer;
  Gate gate;
  uint32_t ordinal;  // since the last settle: its card, or for an await the pieces up to its own
  // ready: the destination. send: the source (a pointer, by stores), and the piece's offset and
  // size. settle: the cards taken, and the pieces received. clear: the tallies' number.
  uint64_t place, offset, bytes;
};

// This block's place among those that share a copy by stores. The count is 0 if it is not of them.
template <typename Coop>
__device__ Group<Coop> worker_for(const Command& c) {
  const int blocks = gridDim.x, block = blockIdx.x, lanes = c.lanes, lane = c.lane;
  if (lanes < 2 || blocks < lanes) return {{}, block, blocks};
  return {{}, block / lanes, block % lanes == lane ? cdiv(blocks - lane, lanes) : 0};
}

template <int kCapacity>
struct Commands {
  int count;
  Command at[kCapacity];
};

// The workspace starts with one for each peer.
struct Mailbox {
  uint64_t cards[kCards];
  uint64_t peers_cards[kCards];  // what the peer's own mailbox for this rank holds
};

// It takes the place of one Exchange's share of Rank::control.
struct Ledger {
  static constexpr int kExchange = kExchanges - 2;  // whose signals it takes too

  struct Counts {
    uint64_t cards_come, pieces_come;  // a node-mate's stand-ins for two signals
    uint64_t cards_taken, pieces_received;  // up to the last settle
  };

  uint64_t tallies[kTallies];  // the first kStoreTallies count a copy's workers
  Counts peers[detail::kMaxWorld];
};
static_assert(sizeof(Ledger) <= sizeof(detail::Control));
constexpr size_t kLedgerOffset = Ledger::kExchange * sizeof(detail::Control);

// Unless it says otherwise, one thread runs a command.
template <Backend kBackend>
struct Wire {
  static constexpr bool kPuts = kBackend != Backend::lsa, kStores = kBackend != Backend::gin;

  ncclDevComm comm;
  Watch watch;
  Ledger* ledger;
  Mailbox* mailboxes;
  ncclWindow_t control;
  ncclWindow_t windows[kWindows];

  __device__ Mailbox& mailbox_at(int peer) const {
    return static_cast<Mailbox*>(ncclGetPeerPointer(windows[0], 0, peer))[comm.rank];
  }
  __device__ Ledger::Counts& counts_at(int peer) const {
    return static_cast<Ledger*>(ncclGetPeerPointer(control, kLedgerOffset, peer))->peers[comm.rank];
  }
  __device__ ncclGinSignal_t cards_from(int rank) const {
    return kSignals + 2 * (Ledger::kExchange * comm.nRanks + rank);
  }
  __device__ ncclGinSignal_t pieces_from(int rank) const { return cards_from(rank) + 1; }

  __device__ void ready(const Command& c) const {
    if (has_given_up(watch)) return;
    if (kStores && c.by_stores) {
      mailbox_at(c.peer).cards[c.slot] = c.place;
      PeerFlag{&counts_at(c.peer).cards_come}.raise();
    } else if constexpr (kPuts) {
      // Mostly the card is the last step's, and a bare signal is quicker than one with data.
      const ncclGin gin(comm, 0);
      const ncclGin_StrongSignalInc posted{cards_from(comm.rank)};
      uint64_t& known = mailboxes[c.peer].peers_cards[c.slot];
      if (known == c.place) return gin.signal(ncclTeamWorld(comm), c.peer, posted);
      known = c.place;
      gin.putValue(ncclTeamWorld(comm), c.peer, windows[0],
                   comm.rank * sizeof(Mailbox) + c.slot * sizeof(uint64_t), c.place, posted);
    }
  }

  __device__ void put(const Command& c) const {
    if constexpr (kPuts) {
      const ncclGin gin(comm, 0);
      const uint64_t card = ledger->peers[c.peer].cards_taken + c.ordinal;
      const auto read = [&] { return gin.readSignal(cards_from(c.peer)); };
      wait_for(watch, Awaited::entry, c.peer, card + 1, read);
      if (has_given_up(watch)) return;
      const uint64_t to = mailboxes[c.peer].cards[c.slot];
      const ncclWindow_t source = windows[Place::window(c.place)];
      const size_t from = Place::offset(c.place) + c.offset;
      size_t bytes = c.bytes;
      if (c.packed) {
        const uint64_t* head = static_cast<const uint64_t*>(ncclGetLocalPointer(source, from));
        bytes = head[0] + head[1];
      }
      gin.put(ncclTeamWorld(comm), c.peer, windows[Place::window(to)], Place::offset(to) + c.offset,
              source, from, bytes, ncclGin_StrongSignalInc{pieces_from(comm.rank)});
    }
  }

  // Every thread of every worker in the command's lane calls it. The last worker to finish tells
  // the receiver.
  template <typename Coop>
  __device__ void store(Group<Coop> worker, const Command& c, int tally) const {
    if constexpr (kStores) {
      Ledger::Counts& counts = ledger->peers[c.peer];
      const uint64_t card = counts.cards_taken + c.ordinal;
      const bool leads = worker.coop.thread_rank() == 0;
      if (leads) PeerFlag{&counts.cards_come}.wait(watch, card + 1, Awaited::entry, c.peer);
      worker.coop.sync();
      uint64_t to = Place::kNowhere;  // one thread of each warp reads the card
      if (threadIdx.x % 32 == 0 && !has_given_up(watch)) to = mailboxes[c.peer].cards[c.slot];
      if ((to = __shfl_sync(~0u, to, 0)) != Place::kNowhere) {
        const size_t grain = c.bytes >= worker.count * kWarpBytes ? kWarpBytes : sizeof(uint4);
        const size_t share = cdiv(c.bytes, worker.count * grain) * grain;
        const size_t first = least<size_t>(c.bytes, worker.index * share), at = c.offset + first;
        copy(Group<Coop>{worker.coop, 0, 1},
             ncclGetPeerPointer(windows[Place::window(to)], Place::offset(to) + at, c.peer),
             reinterpret_cast<const char*>(c.place) + at, {least<size_t>(share, c.bytes - first)});
      }
      worker.coop.sync();
      const PeerFlag done{&ledger->tallies[tally]};
      if (leads && done.raise() == worker.count) {
        done.raise(-uint64_t(worker.count));
        if (!has_given_up(watch)) PeerFlag{&counts_at(c.peer).pieces_come}.raise();
      }
    }
  }

  __device__ void await(const Command& c) const {
    const uint64_t expected = ledger->peers[c.peer].pieces_received + c.ordinal;
    if (kStores && c.by_stores) {
      PeerFlag{&ledger->peers[c.peer].pieces_come}.wait(watch, expected, Awaited::arrival, c.peer);
    } else if constexpr (kPuts) {
      const ncclGin gin(comm, 0);
      const auto read = [&] { return gin.readSignal(pieces_from(c.peer)); };
      wait_for(watch, Awaited::arrival, c.peer, expected, read);
    }
  }

  __device__ void drain() const {
    if constexpr (kPuts) {
      const ncclGin gin(comm, 0);
      wait_in(watch, Awaited::source, [&](uint64_t cycles) {
        return gin.flush(ncclCoopThread(), cuda::memory_order_acquire, ncclGin_None(), cycles);
      });
    }
  }

  __device__ void settle(const Command& c) const {
    Ledger::Counts& counts = ledger->peers[c.peer];
    counts.cards_taken += c.offset, counts.pieces_received += c.bytes;
  }
};

template <Backend kBackend>
__global__ void send_pieces(const __grid_constant__ Wire<kBackend> wire,
                            const __grid_constant__ Commands<kCommands> commands) {
  for (int i = 0; i < commands.count; ++i) {
    const Command& c = commands.at[i];
    c.verb == Command::Verb::ready ? wire.ready(c) : wire.put(c);
  }
}

constexpr int kStoreThreads = 512;

template <Backend kBackend>
__global__ void __launch_bounds__(kStoreThreads)
    send_by_stores(const __grid_constant__ Wire<kBackend> wire,
                   const __grid_constant__ Commands<kCommands> commands) {
  for (int i = 0; i < commands.count; ++i) {
    const Group<ncclCoopCta> worker = worker_for<ncclCoopCta>(commands.at[i]);
    if (worker.count) wire.store(worker, commands.at[i], i);
  }
}

template <Backend kBackend>
__global__ void await_pieces(const __grid_constant__ Wire<kBackend> wire,
                             const __grid_constant__ Commands<kCommands> commands) {
  for (int i = 0; i < commands.count; ++i) {
    const Command& c = commands.at[i];
    if (c.verb == Command::Verb::await) wire.await(c);
    if (c.verb == Command::Verb::drain) wire.drain();
    if (c.verb == Command::Verb::settle) wire.settle(c);
    if (c.verb == Command::Verb::clear) {
      for (size_t t = kStoreTallies; t < c.bytes; ++t) wire.ledger->tallies[t] = 0;
    }
  }
}

}  // namespace cuco::overlap

// The RMA plugin: NCCL's GIN proxy hands it the puts and signals that kernels post.
#include <cstring>
#include <map>

#include "link/plugin.h"
#include "runner/failure.h"

namespace cuco::link {
namespace {

constexpr uint64_t kNeverReset = 2;  // a registration flag: signals that no kernel writes
constexpr int kHostMemory = 1;  // a registration's type
constexpr uint32_t kIncrement = 1;  // a signal operation; the other one adds a value

struct Region {
  char* base;
  size_t bytes;
  bool on_host;
  std::vector<uint64_t> mirror;  // see Signal::mirror
};

// One rank's end of a communicator's connections.
struct Endpoint {
  int rank = -1;
  std::vector<Endpoint*> peers;
  std::mutex mutex;
  // Registration is collective, so a region has the same id on every rank.
  std::map<uintptr_t, Region> regions;
  uintptr_t last_id = 0;

  char* locate(uintptr_t id, uint64_t offset, size_t bytes, const char* side) {
    if (bytes == 0) return nullptr;
    const std::lock_guard lock(mutex);
    const auto found = regions.find(id);
    if (found == regions.end()) throw std::runtime_error(runner::text(side, " is not a window"));
    const Region& region = found->second;
    if (offset <= region.bytes && bytes <= region.bytes - offset) return region.base + offset;
    throw std::runtime_error(runner::text(side, " lies outside its window: ", bytes,
                                          " bytes at offset ", offset, " of ", region.bytes));
  }

  bool on_host(uintptr_t id) {
    const std::lock_guard lock(mutex);
    const auto found = regions.find(id);
    return found != regions.end() && found->second.on_host;
  }

  Signal signal(uintptr_t id, uint64_t offset, uint64_t add) {
    auto* word = reinterpret_cast<uint64_t*>(locate(id, offset, sizeof add, "its signal"));
    const std::lock_guard lock(mutex);
    std::vector<uint64_t>& mirror = regions.at(id).mirror;
    return {word, add, mirror.empty() ? nullptr : &mirror[offset / sizeof add]};
  }
};

// A device communicator's GIN contexts. A context's byte here gives it an address, to name a lane.
struct Contexts {
  Endpoint* endpoint;
  std::vector<char> lanes;
};

struct Config {
  int contexts, traffic_class, rank_stride;
};

struct Request {
  Completion completion;
  int sender;
};

ncclResult_t init(void** state, uint64_t, void*) {
  *state = nullptr;
  return ncclSuccess;
}

// Every rank is in this process, so the handle that NCCL carries across is an address. An endpoint
// is never freed, since its peers keep that address.
ncclResult_t listen(void*, int, void* handle, Endpoint** endpoint) {
  *endpoint = new Endpoint;
  std::memcpy(handle, endpoint, sizeof *endpoint);
  return ncclSuccess;
}

ncclResult_t connect(void*, void* handles[], int ranks, int rank, Endpoint* me, Endpoint** out) {
  me->rank = rank;
  me->peers.resize(ranks);
  for (int r = 0; r < ranks; ++r) std::memcpy(&me->peers[r], handles[r], sizeof me);
  *out = me;
  return ncclSuccess;
}

ncclResult_t create_contexts(Endpoint* me, const Config* config, Contexts** contexts) {
  *contexts = new Contexts{me, std::vector<char>(config->contexts)};
  return ncclSuccess;
}

ncclResult_t register_memory(Endpoint* me, char* data, size_t bytes, int type, uint64_t flags,
                             uintptr_t* id) {
  const std::lock_guard lock(me->mutex);
  const size_t mirrored = flags & kNeverReset ? bytes / sizeof(uint64_t) : 0;
  me->regions[*id = ++me->last_id] = {data, bytes, type == kHostMemory,
                                      std::vector<uint64_t>(mirrored)};
  return ncclSuccess;
}

ncclResult_t deregister_memory(Endpoint* me, uintptr_t id) {
  const std::lock_guard lock(me->mutex);
  me->regions.erase(id);
  return ncclSuccess;
}

// Starts the transfer that `describe` returns. One that cannot be made fails the whole link.
template <typename Describe>
ncclResult_t start(const Endpoint& me, uint32_t peer, Request** request, Describe describe) {
  try {
    const Transfer transfer = describe(*me.peers.at(peer));
    *request = new Request{Link::get().start(transfer), transfer.from};
  } catch (const std::exception& error) {
    Link::get().fail(runner::text("rank ", me.rank, " starts a GIN transfer with rank ", peer,
                                  ", but ", error.what()));
    *request = new Request{std::make_shared<std::atomic<bool>>(true), me.rank};
  }
  return ncclSuccess;
}

ncclResult_t put_signal(Contexts* contexts, int context, uint64_t src_offset, uintptr_t src,
                        size_t bytes, uint64_t dst_offset, uintptr_t dst, uint32_t peer,
                        uint64_t signal_offset, uintptr_t signals, uint64_t value,
                        uint32_t operation, bool strong, Request** request) {
  Endpoint& me = *contexts->endpoint;
  return start(me, peer, request, [&](Endpoint& other) {
    const uint64_t add = operation == kIncrement ? 1 : value;
    return Transfer{me.rank,
                    other.rank,
                    me.locate(src, src_offset, bytes, "its source"),
                    other.locate(dst, dst_offset, bytes, "its destination"),
                    bytes,
                    &contexts->lanes.at(context),
                    /*fenced=*/strong,
                    /*may_finish_early=*/true,
                    me.on_host(src) || other.on_host(dst),
                    signals ? other.signal(signals, signal_offset, add) : Signal{}};
  });
}

ncclResult_t put(Contexts* contexts, int context, uint64_t src_offset, uintptr_t src, size_t bytes,
                 uint64_t dst_offset, uintptr_t dst, uint32_t peer, Request** request) {
  return put_signal(contexts, context, src_offset, src, bytes, dst_offset, dst, peer, 0, 0, 0, 0,
                    false, request);
}

// The data travels on the peer's wire.
ncclResult_t get(Contexts* contexts, int context, uint64_t src_offset, uintptr_t src, size_t bytes,
                 uint64_t dst_offset, uintptr_t dst, uint32_t peer, Request** request) {
  Endpoint& me = *contexts->endpoint;
  return start(me, peer, request, [&](Endpoint& other) {
    return Transfer{other.rank,
                    me.rank,
                    other.locate(src, src_offset, bytes, "its source"),
                    me.locate(dst, dst_offset, bytes, "its destination"),
                    bytes,
                    &contexts->lanes.at(context),
                    /*fenced=*/false,
                    /*may_finish_early=*/false,
                    other.on_host(src) || me.on_host(dst)};
  });
}

ncclResult_t flush(Contexts*, int, uintptr_t, uint32_t, Request** request) {
  *request = nullptr;  // what has landed is visible
  return ncclSuccess;
}

ncclResult_t test(Endpoint* me, Request* request, int* done) {
  if (request->sender != me->rank) Link::get().progress(request->sender);
  *done = *request->completion;
  return *done ? destroy(request) : ncclSuccess;
}

// NCCL calls this all the time, so data lands even when nobody asks about it any more.
ncclResult_t progress(Contexts* contexts) {
  Link::get().progress(contexts->endpoint->rank);
  return ncclSuccess;
}

ncclResult_t query_error(Contexts*, bool* failed) {
  *failed = Link::get().error().has_value();
  return ncclSuccess;
}

}  // namespace

extern "C" {
const void* ncclRmaPlugin_v14[] = {
    kName,
    entry(init),
    entry(count_devices),
    entry(get_properties<kGinProxy, 8>),
    entry(listen),
    entry(connect),
    entry(create_contexts),
    entry(register_memory),
    nullptr,  // register a DMA-BUF
    entry(deregister_memory),
    entry(destroy<Contexts>),
    entry(succeed<Endpoint*>),  // close the connections
    entry(succeed<Endpoint*>),  // close the listener
    entry(put),
    entry(put_signal),
    entry(get),
    entry(flush),
    entry(test),
    entry(progress),
    entry(query_error),
    entry(succeed<void*>),  // finalize
};
}

}  // namespace cuco::link

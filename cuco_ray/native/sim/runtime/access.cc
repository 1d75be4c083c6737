// Every load and store of a candidate comes through here: it is compiled with ThreadSanitizer's
// instrumentation, and linked to these hooks in place of that library.
#include "sim/runtime/access.h"

#include "sim/runtime/block.h"
#include "sim/runtime/memory.h"
#include "sim/runtime/observed_grid.h"
#include "sim/runtime/profile.h"

namespace cuco::sim {
namespace {

// A loop that polls with plain loads, and that the compiler has left alone, is found by sampling.
constexpr unsigned kAccessesPerSample = 1 << 12;
constexpr size_t kNearShared = 1 << 16;

enum Verb { kRead, kWrite };

const char* objection_to(const Region& region, uintptr_t address, size_t bytes) {
  const bool own = region.rank == here->rank;
  return access_error(region, address, bytes, own,
                      own || profile.same_node(region.rank, here->rank));
}

[[noreturn, gnu::cold]] void reject_access(const char* verb, const void* address, size_t bytes,
                                           const char* why) {
  const Region* region = arena.find(address);
  const bool outside = region && !region->holds(uintptr_t(address), bytes);
  fail_candidate(kCucoCrash, verb, " ", bytes, " bytes at ", describe_address(address), ", ", why,
                 outside ? text(": it has ", region->bytes) : "");
}

[[noreturn, gnu::cold]] void refuse_stray(const char* verb, const void* address, size_t bytes) {
  const Block& block = *running->block;
  if (uintptr_t(address) - uintptr_t(block.shared) < block.shared_bytes + kNearShared) {
    // Shared memory is on the heap, so the host's own allocations may follow it.
    fail_candidate(kCucoCrash, verb,
                   " past the end of its shared memory, or else through a host pointer");
  }
  if (is_multimem(address)) {
    fail_candidate(kCucoCrash, verb,
                   " a multimem address with an ordinary instruction. Only multimem.* may");
  }
  reject_access(verb, address, bytes,
                "such as a null pointer, a host pointer or one far out of bounds");
}

void host_access(Verb verb, const void* address, size_t bytes) {
  const Region* region = arena.find(address);
  if (!region) return;
  const char* name = verb == kRead ? "reads" : "writes";
  if (region->kind != Region::pinned) reject_access(name, address, bytes, "which is device memory");
  if (const char* why = objection_to(*region, uintptr_t(address), bytes)) {
    reject_access(name, address, bytes, why);
  }
  if (verb == kWrite) written(address, bytes);
}

// A thread's stack or its kernel's parameters. Most accesses are, so the hooks ask this first.
[[gnu::always_inline]] inline bool is_private(const void* pointer) {
  const uintptr_t address = uintptr_t(pointer);
  if (device_stacks.holds(address)) return true;
  return running && address - running->block->closure < running->block->closure_bytes;
}

// Returns whether another thread could see the memory.
template <Verb verb, bool metered = true>
[[gnu::always_inline]] inline bool touch(const void* pointer, size_t bytes, size_t alignment = 1) {
  if (is_private(pointer)) return false;
  if (!running) return host_access(verb, pointer, bytes), false;
  const uintptr_t address = uintptr_t(pointer);
  Block& block = *running->block;

  constexpr const char* name = verb == kRead ? "reads" : "writes";
  if (const size_t offset = address - uintptr_t(block.shared); offset < block.shared_bytes) {
    if (bytes > block.shared_bytes - offset) refuse_stray(name, pointer, bytes);
    ++block.grid->shared_accesses;
  } else {
    if (block.grid->observed) observe_access(pointer, bytes, Touch(verb == kWrite));
    if (const Region* region = arena.find(address)) {
      if (!metered || !region->metered || region->rank != here->rank) note_cooperation();
      if (const char* why = objection_to(*region, address, bytes))
        reject_access(name, pointer, bytes, why);
      if (verb == kWrite && region->rank != here->rank) require_entered(*region);
      if (metered && region->metered) {
        (region->rank == here->rank ? traffic.local_bytes : traffic.peer_bytes) += bytes;
      }
    } else if (!block.grid->launch->image->holds(address)) {
      refuse_stray(name, pointer, bytes);
    }
    if (verb == kWrite) note_progress(block);
  }
  if (address % alignment) reject_access(name, pointer, bytes, "which is misaligned");
  if (verb == kWrite) written(pointer, bytes);
  return true;
}

// An ordinary load or store by the candidate's instruction at `code`.
template <Verb verb, bool metered = true>
[[gnu::always_inline]] inline bool weak(const void* code, const void* pointer, size_t bytes,
                                        size_t alignment = 1) {
  if (!touch<verb, metered>(pointer, bytes, alignment)) return false;
  if (ordering::active) {
    (verb == kRead ? ordering::weak_read : ordering::weak_write)(*running, pointer, bytes, code);
  }
  return true;
}

#define CUCO_SIM_CALLER __builtin_return_address(0)

[[gnu::noinline]] void sample(const void* address, size_t bytes) {
  running->sleep(0);  // a long loop must not look like one that touches no memory
  poll(address, bytes);
}

template <size_t bytes>
[[gnu::noinline]] void plain_read(const void* code, const void* address) {
  // The compiler reports a 16-byte access for any type of that size that is aligned to 8.
  if (!weak<kRead>(code, address, bytes, std::min<size_t>(bytes, 8))) return;
  if (++traffic.accesses % kAccessesPerSample == 0) sample(address, bytes);
}

template <size_t bytes>
[[gnu::noinline]] void plain_write(const void* code, const void* address) {
  weak<kWrite>(code, address, bytes, std::min<size_t>(bytes, 8));
}

// Lets the timeline catch up before a write that others may be waiting for.
void before_publishing() {
  if (running) rng.one_in(32) ? running->stall() : running->catch_up();
}

// Lets others run while the caller polls. Returns whether it is a thread, on memory that they see.
bool before_polling(const void* address, size_t bytes) {
  if (touch<kRead, false>(address, bytes, std::min<size_t>(bytes, 8))) {
    return poll(address, bytes), true;
  }
  if (!running && arena.find(address)) {  // the host polls pinned memory
    note_nap();
    here->nap_host(kUs);
    ordering::host_polls(address, bytes);
  }
  return false;
}

void order_write(const void* address, size_t bytes, Semantics how, Update update, bool changes) {
  if (!ordering::active || device_stacks.holds(uintptr_t(address))) return;
  if (running) return ordering::strong_write(*running, address, bytes, how, update, changes);
  if (!arena.find(address)) return;
  if (update != Update::store) ordering::host_polls(address, bytes);
  if (update != Update::failed) ordering::host_sets(address, bytes);
}

void volatile_write(void* address, size_t bytes) {
  if (touch<kRead, false>(address, bytes)) before_publishing();
  touch<kWrite>(address, bytes, std::min<size_t>(bytes, 8));
  order_write(address, bytes, {}, Update::store, true);
}

}  // namespace

void before_load(const volatile void* at, size_t bytes, Semantics how) {
  const void* address = const_cast<const void*>(at);
  if (before_polling(address, bytes) && ordering::active) {
    ordering::strong_read(*running, address, bytes, how);
  }
}

void fence(Semantics how) {
  if (running && ordering::active) ordering::fence(*running, how, how.order == Order::seq_cst);
}

void before_update(const volatile void* address, size_t bytes) {
  note_update(const_cast<const void*>(address), bytes);
  if (touch<kRead>(const_cast<const void*>(address), bytes, bytes)) before_publishing();
}

void after_update(const volatile void* at, size_t bytes, bool changed, Update update,
                  Semantics how) {
  const void* address = const_cast<const void*>(at);
  order_write(address, bytes, how, update, changed);
  // One that changes nothing is a poll: a lock that is taken, or an addition of zero.
  changed ? touch<kWrite, false>(address, bytes) : before_polling(address, bytes);
}

void reads(const void* address, size_t bytes) {
  if (bytes) weak<kRead, false>(CUCO_SIM_CALLER, address, bytes);
}

void writes(void* address, size_t bytes) {
  if (bytes) weak<kWrite, false>(CUCO_SIM_CALLER, address, bytes);
}

void require_on_device(const void* address, size_t bytes, const char* call) {
  if (bytes == 0 || surveying || here->image->holds(uintptr_t(address))) return;
  const Region* region = arena.find(address);
  const char* why =
      region ? objection_to(*region, uintptr_t(address), bytes) : "such as the host's";
  if (why) reject_access(text("gives ", call).c_str(), address, bytes, why);
}

void require_entered(const Region& region) {
  const CucoRound *mine = here->round, *theirs = rank_contexts[region.rank].round;
  if (!region.declared || !mine || (theirs && theirs >= mine)) return;
  fail(kCucoContract, "In a ", mine->replayed ? "graph-replayed " : "", "round, rank ", region.rank,
       "'s ", region.name, " was written before this rank had entered the round, by ", culprit(),
       " which did not wait for it",
       mine->replayed ? ". A graph freezes r.round and all else that the host computes, so count "
                        "rounds in device memory"
                      : "");
}

void copy_bytes(void* dst, const void* src, size_t bytes) {
  if (bytes == 0 || recorder.skips(bytes)) return;
  std::memmove(dst, src, bytes);
  written(dst, bytes);
}

struct TlsIndex {
  size_t module, offset;
};

// The compiler and the linker choose these names.
extern "C" {

#define CUCO_SIM_HOOKS(n)                                      \
  void __tsan_read##n(void* p) {                               \
    if (!is_private(p)) plain_read<n>(CUCO_SIM_CALLER, p);     \
  }                                                            \
  void __tsan_write##n(void* p) {                              \
    if (!is_private(p)) plain_write<n>(CUCO_SIM_CALLER, p);    \
  }                                                            \
  void __tsan_volatile_read##n(void* p) { before_load(p, n); } \
  void __tsan_volatile_write##n(void* p) { volatile_write(p, n); }
CUCO_SIM_HOOKS(1)
CUCO_SIM_HOOKS(2)
CUCO_SIM_HOOKS(4)
CUCO_SIM_HOOKS(8)
CUCO_SIM_HOOKS(16)

// What std::shared_ptr and std::atomic need in host code.
#define CUCO_SIM_HOST_ATOMIC(n, name, result)                            \
  uint##n##_t __tsan_atomic##n##_##name(uint##n##_t* p, uint##n##_t v) { \
    if (running) host("std::atomic or __atomic_" #name);                 \
    const uint##n##_t old = *p;                                          \
    if (old != uint##n##_t(result)) *p = result;                         \
    return old;                                                          \
  }
#define CUCO_SIM_HOST_ATOMICS(n)             \
  CUCO_SIM_HOST_ATOMIC(n, load, *p)          \
  CUCO_SIM_HOST_ATOMIC(n, store, v)          \
  CUCO_SIM_HOST_ATOMIC(n, exchange, v)       \
  CUCO_SIM_HOST_ATOMIC(n, fetch_add, *p + v) \
  CUCO_SIM_HOST_ATOMIC(n, fetch_sub, *p - v)
CUCO_SIM_HOST_ATOMICS(8)
CUCO_SIM_HOST_ATOMICS(32)
CUCO_SIM_HOST_ATOMICS(64)

void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}

void __tsan_read_range(const void* p, size_t bytes) {
  if (bytes) weak<kRead>(CUCO_SIM_CALLER, p, bytes);
}

void __tsan_write_range(void* p, size_t bytes) {
  if (bytes) weak<kWrite>(CUCO_SIM_CALLER, p, bytes);
}

void* __wrap_memmove(void* dst, const void* src, size_t bytes) {
  if (bytes) weak<kRead>(CUCO_SIM_CALLER, src, bytes), weak<kWrite>(CUCO_SIM_CALLER, dst, bytes);
  return std::memmove(dst, src, bytes);
}

[[gnu::alias("__wrap_memmove")]] void* __wrap_memcpy(void* dst, const void* src, size_t bytes);

void* __wrap_memset(void* dst, int value, size_t bytes) {
  if (bytes) weak<kWrite>(CUCO_SIM_CALLER, dst, bytes);
  return std::memset(dst, value, bytes);
}

// A __shared__ variable is compiled as a thread-local one, and this is how code finds those.
void* __tls_get_addr(TlsIndex*);
void* __wrap___tls_get_addr(TlsIndex* index) {
  return running ? running->block->shared + index->offset : __tls_get_addr(index);
}
}

}  // namespace cuco::sim

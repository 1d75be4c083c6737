// A small all-reduce within a node, in one trip and with no handshake.
//
// Each rank stores its terms into every peer's inbox, in 8-byte words that are half flag. The
// receiver adds them in rank order, so all ranks get the same bits, and clears the words. A pair of
// ranks alternates between two inboxes: a rank that has finished a sum has heard from its peer,
// whose previous sum has therefore ended.
#pragma once

#include <cuco/overlap/schedule/memory.cuh>
#include <cuco/overlap/schedule/prefetch.cuh>

namespace cuco {

// An argument of Schedule: its all-reduces with no chunks are OneShotSums where they can be.
struct LowLatency {};

// The first parameter, a __grid_constant__ one, of a kernel that may do the all-reduce before it,
// each block for the part that it reads. The kernel starts with `sum.run()`, and reads no input
// through __restrict__.
struct OneShotSum {
  static constexpr int kMostRanks = 8;
  static constexpr size_t kMostBytes = 512 << 10;  // beyond it, the flags cost more than they save

  struct State {
    uint64_t parities;  // a bit for each rank of the LSA team
    unsigned finished_blocks;
  };
  static constexpr size_t kStateBytes = 256;

  const char* terms = nullptr;
  char* result = nullptr;
  unsigned bytes = 0, block_bytes = 0;  // with no bytes, there is nothing to do
  detail::Format format{};
  ProcessGroup group{};
  int team_first = 0;  // the world's rank of the LSA team's first
  ncclWindow_t window = nullptr;
  size_t offset = 0, capacity = 0;  // of the state and the inboxes after it; an inbox's words
  Watch watch{};
  overlap::Prefetch prefetch{};  // of the kernel's other inputs

  // Of the workspace, for the state and the inboxes of a team of so many.
  static size_t bytes_to_reserve(size_t workspace_bytes, int team) {
    return kStateBytes + 2 * team * sizeof(uint64_t) * capacity_in(workspace_bytes, team);
  }
  static size_t capacity_in(size_t workspace_bytes, int team) {
    return least(kMostBytes / 4, workspace_bytes / 4 / (2 * team * sizeof(uint64_t)));
  }

  // Every thread of every block calls it, and all the blocks must be resident at once.
  __device__ void run() const {
    if (!bytes) return;
    const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    const unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    const unsigned first = least(bytes, blockIdx.x * block_bytes) / 4 + thread;
    const unsigned end = cdiv(least(bytes, (blockIdx.x + 1) * block_bytes), 4);
    volatile State& state = *static_cast<State*>(ncclGetLocalPointer(window, offset));
    const uint64_t parities = state.parities;
    const unsigned own_bytes = least(block_bytes, bytes - least(bytes, blockIdx.x * block_bytes));
    int fetched = 0;
    if (own_bytes) {
      detail::with_format(format, [&](auto* type) {
        using T = std::remove_pointer_t<decltype(type)>;
        if constexpr (sizeof(T) > 1) {
          const unsigned step = kDepth * threads;
          for (unsigned at = first; at < end; at += step) send<T>({at, threads, end}, parities);
          fetched = prefetch.run(thread, threads);
          for (unsigned at = first; at < end; at += step) add<T>({at, threads, end}, parities);
        }
      });
    }
    __syncthreads_or(fetched);
    // Stores leave nothing in L1.
    __syncthreads_or(overlap::fetch(result + blockIdx.x * block_bytes, own_bytes, thread, threads));
    // The last block to get here knows that all have read the parities.
    if (thread || atomicAdd(const_cast<unsigned*>(&state.finished_blocks), 1u) + 1 < gridDim.x)
      return;
    uint64_t flipped = parities;
    for (int member = 0; member < group.size; ++member) flipped ^= uint64_t(1) << place_of(member);
    state.parities = flipped, state.finished_blocks = 0;
  }

 private:
  static constexpr uint64_t kFlag = uint64_t(1) << 32;

  // A thread asks for so many words before it needs any, since each takes a trip to L2.
  static constexpr int kDepth = 4;
  struct Words {
    unsigned first, stride, end;

    template <typename Visit>
    __device__ void each(Visit visit) const {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (first + i * stride < end) visit(i, first + i * stride);
      }
    }
  };

  template <typename T>
  struct Values {
    static constexpr int kCount = 4 / sizeof(T);
    T at[kCount];
  };

  __device__ int place_of(int member) const {
    return group.first + member * group.stride - team_first;
  }

  // What `from` sends to `to`. One of them is this rank.
  __device__ volatile uint64_t* inbox(int from, int to, uint64_t parities) const {
    const size_t parity = parities >> place_of(from == group.rank ? to : from) & 1;
    const size_t at = kStateBytes + (2 * place_of(from) + parity) * capacity * sizeof(uint64_t);
    return static_cast<uint64_t*>(ncclGetLsaPointer(window, offset + at, place_of(to)));
  }

  // By element, since only elements are sure to be aligned.
  template <typename T>
  __device__ unsigned own(unsigned word) const {
    Values<T> values{};
#pragma unroll
    for (int v = 0; v < values.kCount; ++v) {
      const unsigned at = 4 * word + v * sizeof(T);
      if (at < bytes) values.at[v] = *reinterpret_cast<const T*>(terms + at);
    }
    unsigned bits;
    memcpy(&bits, &values, 4);
    return bits;
  }

  template <typename T>
  __device__ void send(Words words, uint64_t parities) const {
    unsigned bits[kDepth];
    words.each([&](int i, unsigned word) { bits[i] = own<T>(word); });
    for (int step = 1; step < group.size; ++step) {
      volatile uint64_t* const to = inbox(group.rank, (group.rank + step) % group.size, parities);
      words.each([&](int i, unsigned word) { to[word] = kFlag | bits[i]; });
    }
  }

  __device__ void receive(Words words, int member, uint64_t parities,
                          unsigned (&bits)[kDepth]) const {
    volatile uint64_t* const from = inbox(member, group.rank, parities);
    const auto have_come = [&] {
      uint64_t flags = kFlag;
      words.each([&](int i, unsigned word) {
        const uint64_t packet = from[word];
        bits[i] = unsigned(packet), flags &= packet;
      });
      return flags >> 32;
    };
    wait_for(watch, Awaited::arrival, team_first + place_of(member), 1, have_come);
    words.each([&](int, unsigned word) { from[word] = 0; });
  }

  template <typename T>
  __device__ void add(Words words, uint64_t parities) const {
    constexpr int kCount = Values<T>::kCount;
    float sums[kDepth][kCount];
    for (int member = 0; member < group.size; ++member) {
      unsigned bits[kDepth];
      if (member == group.rank) {
        words.each([&](int i, unsigned word) { bits[i] = own<T>(word); });
      } else {
        receive(words, member, parities, bits);
      }
      words.each([&](int i, unsigned) {
        Values<T> values;
        memcpy(static_cast<void*>(&values), &bits[i], 4);
#pragma unroll
        for (int v = 0; v < kCount; ++v) {
          sums[i][v] = member ? sums[i][v] + float(values.at[v]) : float(values.at[v]);
        }
      });
    }
    words.each([&](int i, unsigned word) {
#pragma unroll
      for (int v = 0; v < kCount; ++v) {
        const unsigned at = 4 * word + v * sizeof(T);
        if (at < bytes) *reinterpret_cast<T*>(result + at) = T(sums[i][v]);
      }
    });
  }
};

namespace overlap {

template <typename Sum>
__global__ void sum_in_one_shot(const __grid_constant__ Sum sum) {
  sum.run();
}

// With no bytes if the call does not suit one. All ranks of the group decide alike.
inline OneShotSum one_shot_sum(const Rank& r, const MemoryMap& memory, const void* terms,
                               void* result, size_t bytes, ncclDataType_t type, ncclComm_t comm) {
  const ProcessGroup group = r.group_of(comm);
  const int team = r.dev_comm.lsaSize, span = group.size * group.stride;
  const size_t capacity = OneShotSum::capacity_in(r.workspace.bytes, team);
  const detail::Format format = detail::format_of(type);
  const bool suits = group.size <= OneShotSum::kMostRanks && team % span == 0 && team <= 64 &&
                     bytes <= 4 * capacity && format != detail::Format::bytes;
  if (!suits) return {};
  return {static_cast<const char*>(terms),
          static_cast<char*>(result),
          unsigned(bytes),
          0,
          format,
          group,
          r.rank - r.dev_comm.lsaRank,
          r.workspace.window,
          memory.reserved_at(),
          capacity,
          r.watch};
}

template <typename Sum>
void launch_alone(Sum sum, const Rank& r) {
  constexpr int kThreads = 512;
  const unsigned blocks = least<unsigned>(cdiv(sum.bytes, 4 * kThreads), r.sm_count);
  sum.block_bytes = cdiv(sum.bytes, 4 * blocks) * 4;
  sum_in_one_shot<<<blocks, kThreads, 0, r.stream>>>(sum);
}

// The bytes of the sum that each block of a launch should do, or 0 if the launch cannot do it: a
// block may use no other block's part of the result, and may overwrite no other's terms.
inline unsigned block_bytes_of(const OneShotSum& sum, const Axis& x) {
  const Region result = region(sum.result, sum.bytes, true),
               terms = region(sum.terms, sum.bytes, false);
  int64_t share = x.extent == 1 ? cdiv(sum.bytes, 4) * 4 : 0;
  for (const Access& a : x.accesses) {
    const Region all = a.of(0, x.extent);
    for (const Region& part : {result, terms}) {
      if (x.extent == 1 || !conflict({all}, {part})) continue;
      if (a.begin != part.begin || a.pitch || a.bytes > a.stride) return 0;
      if (share && share != a.stride) return 0;
      share = a.stride;
    }
  }
  const bool covers = share % 4 == 0 && share * x.extent >= sum.bytes;
  return covers && share <= int64_t(OneShotSum::kMostBytes) ? share : 0;
}

inline Prefetch prefetch_of(const OneShotSum& sum, const Axis& x) {
  return Prefetch::of(x, region(sum.result, sum.bytes, true));
}

}  // namespace overlap
}  // namespace cuco

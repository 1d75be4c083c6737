// A step's calls as they wait to be scheduled: ops that compute, and messages between two ranks.
#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <memory>

#include <cuco/overlap/schedule/regions.h>

namespace cuco::overlap {

// One way to cut an op.
struct Axis {
  int64_t extent;
  int64_t grain;  // cuts fall on its multiples
  std::vector<Access> accesses;
  double wave = 0;  // how much of the extent fills the SMs once, if that is known
  int64_t fine_grain = 0;  // if other cuts are right too, but leave a tile partly empty

  bool divides_into(int64_t sections) const {
    const bool is_long = fine_grain && extent >= 8 * sections * grain;
    return extent % (sections * (is_long ? fine_grain : grain)) == 0;
  }
};

// A part of an op, to launch.
struct Piece {
  static constexpr int kWhole = -1;

  int axis;
  int64_t first, count;
  bool is_first;  // of the op's pieces to run
};

// What a tile-fused GEMM adds to its rows before it stores them; see TileOutput.
struct TileSum {
  char* result = nullptr;  // null if nothing is added
  const char* addends = nullptr;
  size_t pitch = 0;
  int count = 0;
};

struct TiledGemm;

struct Op {
  enum class Kind { gemm, kernel, helper };  // a helper copies, packs or reduces for a collective

  Kind kind;
  double work;  // flops, microseconds or bytes, by its kind
  std::vector<Access> whole;
  std::vector<Axis> axes;
  std::function<void(Piece, cudaStream_t)> launch;  // a GEMM's stream is always the rank's

  // Set if TileGemm can compute it. Its axis 0 is then the product's rows from `first_row`.
  std::shared_ptr<TiledGemm> tiled = nullptr;
  int64_t first_row = 0;
  TileSum sum = {};
  int order = 0;

  Regions regions() const { return regions_of(whole, 0, 1); }
};

// Both ends cut a message into the same pieces. They travel in order, and so do a pair's messages.
struct Message {
  int peer;
  bool sends;
  bool by_stores;  // LSA, and otherwise GIN
  bool packed;  // each piece is a slot that starts with its own length
  bool answered;  // whatever overwrites the source follows from its arrival
  char* data;
  uint64_t place;  // of `data` among the windows
  size_t bytes, piece_bytes;
  int number = 0;  // among the step's messages that go the same way between the two ranks
  int lane = 0, lanes = 1;  // its place among copies that run side by side
  int order = 0;  // messages of one order are a phase: they may go in any order

  int pieces() const { return (bytes + piece_bytes - 1) / piece_bytes; }
  size_t bytes_of(int piece) const { return std::min(piece_bytes, bytes - piece * piece_bytes); }
  Region region_of(int piece) const {
    return region(data + piece * piece_bytes, bytes_of(piece), !sends);
  }
};

struct Queue {
  std::vector<Op> ops;
  std::vector<Message> messages;
  int orders = 0;

  void add(Op op) {
    op.order = orders++;
    ops.push_back(std::move(op));
  }

  void add(const std::vector<Message>& phase) {
    for (const Message& message : phase) messages.emplace_back(message).order = orders;
    ++orders;
  }

  // The order of the last op that must come before this access; -1 if none does.
  int last_conflict(const Region& access, bool with_helpers) const {
    for (auto op = ops.rbegin(); op != ops.rend(); ++op) {
      if (!with_helpers && op->kind == Op::Kind::helper) continue;
      if (conflict(op->regions(), {access})) return op->order;
    }
    return -1;
  }

  // Whether a receive must wait for its buffer, later than its data is there to be sent, and with
  // no other round of receiving and computing to run meanwhile. Peers are taken to be at this
  // rank's place in the step, where the data is complete after the op of order `produced`.
  bool waits_for_buffer(const Region& target, int produced) const {
    const int used = last_conflict(target, /*with_helpers=*/false);
    if (used <= produced) return false;
    const int computed = last_conflict(Access::everything().of(0, 1), /*with_helpers=*/false);
    return std::none_of(messages.begin(), messages.end(), [&](const Message& m) {
      return !m.sends && used < m.order && m.order < computed;
    });
  }

  // Equal for queues that have the same plan.
  std::vector<int64_t> signature() const {
    std::vector<int64_t> words;
    words.reserve(256);
    const auto put = [&](auto... values) { (words.push_back(int64_t(values)), ...); };
    const auto put_all = [&](const std::vector<Access>& accesses) {
      put(accesses.size());
      for (const Access& a : accesses) {
        put(a.begin, a.stride, a.bytes, a.pitch, a.end, a.writes, a.first_index, a.end_index);
      }
    };
    put(ops.size());
    for (const Op& op : ops) {
      put(op.order, op.kind, op.work, bool(op.tiled), op.first_row, op.sum.count, op.axes.size());
      put_all(op.whole);
      for (const Axis& axis : op.axes) put(axis.extent, axis.grain), put_all(axis.accesses);
    }
    for (const Message& m : messages) {
      put(m.order, m.number, m.peer, m.sends, m.packed, m.answered, address(m.data), m.bytes,
          m.piece_bytes, m.lanes);
    }
    return words;
  }
};

}  // namespace cuco::overlap

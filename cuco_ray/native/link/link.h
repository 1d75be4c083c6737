// The emulated network between ranks that share a GPU. Each rank has one wire, which carries its
// GIN puts (rma.cc) and its host collectives (net.cc) alike. A transfer is a device copy, each
// part of which is held back until the wire would have carried it.
#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <random>
#include <string>

#include "link/rx_queue.h"

namespace cuco::link {

struct Transfer {
  int from, to;
  const void* src;
  void* dst;
  size_t bytes;
  const void* lane;  // a connection or a GIN context; `fenced` applies within it, per receiver
  bool fenced;  // lands after everything before it in its lane, even on a hostile link
  bool may_finish_early;  // its completion promises only that the source has been read
  bool pageable = false;  // one end is host memory that the GPU cannot reach
  Signal signal{};
};

// Becomes true when the transfer is complete for whoever started it.
using Completion = std::shared_ptr<std::atomic<bool>>;

class Link {
 public:
  static void open(int ranks, double bytes_per_second);
  static Link& get();

  double bytes_per_second() const { return bytes_per_second_; }

  // A hostile link does all that GIN allows: it reads a source late, reports completion long before
  // the data lands, and lets contexts, unsignalled puts and weak signals overtake each other.
  // It also holds back each put's data for `hold_s`. The holds of a step's phases add up, so that
  // ends after a second and kHoldsInTurn holds.
  static constexpr int kHoldsInTurn = 16;
  void begin_batch(bool hostile, double hold_s, uint64_t seed);
  uint64_t bytes_sent(int rank) const { return ports_[rank].bytes_sent; }

  // When a rank's wire was busy, in seconds of the steady clock. Taking them ends the keeping.
  using Bookings = std::vector<std::pair<double, double>>;
  void keep_bookings();
  Bookings take_bookings(int rank);

  Completion start(const Transfer& transfer);

  // Moves on the transfers that `rank` has started. NCCL's proxy threads call it as they poll.
  void progress(int rank);

  // Uses each of its streams. Nothing may be in flight.
  void warm_up();

  // Returns when nothing is in flight.
  void settle();

  // The first thing that went wrong. NCCL would only hang on it, so the runner asks here.
  void fail(const std::string& error);
  std::optional<std::string> error();

 private:
  enum class Phase { waiting, reading, read, landing, done };

  struct InFlightTransfer {
    Transfer transfer;
    Completion completion;
    double read_at, land_at;
    bool staged = false;
    Phase phase = Phase::waiting;
    uint64_t receipt = 0;  // of the receiver's rx_queue, while reading or landing
  };

  struct Port {
    std::mutex sending;  // guards what follows
    std::list<InFlightTransfer> flights;
    std::mt19937_64 random;
    char* staging;
    size_t staged_bytes = 0;
    int staged_flights = 0;
    double out_free_at = 0;
    std::optional<Bookings> bookings;
    std::atomic<uint64_t> bytes_sent = 0;

    std::mutex receiving;  // likewise
    double in_free_at = 0;

    RxQueue rx_queue;
  };

  Link(int ranks, double bytes_per_second);
  double book(const Transfer& transfer, double now);
  void stage(Port& port, InFlightTransfer& flight);
  bool land_carried_part(InFlightTransfer& flight, double time);
  void land(InFlightTransfer& flight);
  void retire_if_done(Port& port, InFlightTransfer& flight);

  const double bytes_per_second_;
  std::deque<Port> ports_;
  std::atomic<bool> hostile_ = false;
  std::atomic<double> hold_s_ = 0, hold_until_ = 0;
  std::mutex error_mutex_;
  std::optional<std::string> error_;
};

}  // namespace cuco::link

#include "link/link.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>
#include <vector>

#include "runner/failure.h"

namespace cuco::link {
namespace {

// Per rank. A put that finds no room completes on landing.
constexpr size_t kStagingBytes = 256 << 20;

constexpr size_t kPartBytes = 1 << 20;  // a longer transfer lands in parts

// Seconds that a hostile link adds. Data is always later than a bare signal can be, and late by
// more than the judge takes to copy an output.
constexpr double kMostReadDelay = 300e-6;
constexpr double kLeastDataDelay = 400e-6, kMostDataDelay = 1200e-6;
constexpr double kMostSignalDelay = 100e-6;

Link* instance = nullptr;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// NCCL's threads may have no context, and the driver's calls need one.
void bind_thread() {
  thread_local const cudaError_t bound = cudaSetDevice(0);
  runner::check(bound, "cudaSetDevice");
}

}  // namespace

void Link::open(int ranks, double bytes_per_second) {
  instance = new Link(ranks, bytes_per_second);
}

Link& Link::get() { return *instance; }

Link::Link(int ranks, double bytes_per_second)
    : bytes_per_second_(bytes_per_second), ports_(ranks) {
  for (Port& port : ports_) CUCO_CHECK(cudaMalloc, &port.staging, kStagingBytes);
}

void Link::begin_batch(bool hostile, double hold_s, uint64_t seed) {
  hostile_ = hostile;
  hold_s_ = hold_s;
  hold_until_ = now() + 1 + kHoldsInTurn * hold_s;
  for (Port& port : ports_) {
    const std::lock_guard lock(port.sending);
    port.random.seed(seed++);
    port.bytes_sent = 0;
  }
}

void Link::keep_bookings() {
  for (Port& port : ports_) {
    const std::lock_guard lock(port.sending);
    port.bookings.emplace();
  }
}

Link::Bookings Link::take_bookings(int rank) {
  const std::lock_guard lock(ports_[rank].sending);
  return std::exchange(ports_[rank].bookings, std::nullopt).value_or(Bookings());
}

// When the last byte is through the sender's wire and the receiver's.
double Link::book(const Transfer& transfer, double start) {
  if (transfer.from == transfer.to || transfer.bytes == 0) return start;
  const double seconds = transfer.bytes / bytes_per_second_;
  Port &sender = ports_[transfer.from], &receiver = ports_[transfer.to];
  sender.bytes_sent += transfer.bytes;
  sender.out_free_at = std::max(sender.out_free_at, start) + seconds;
  if (sender.bookings)
    sender.bookings->emplace_back(sender.out_free_at - seconds, sender.out_free_at);
  const std::lock_guard lock(receiver.receiving);
  receiver.in_free_at = std::max(receiver.in_free_at, start) + seconds;
  return std::max(sender.out_free_at, receiver.in_free_at);
}

Completion Link::start(const Transfer& transfer) {
  Port& port = ports_[transfer.from];
  const std::lock_guard lock(port.sending);
  const double due = book(transfer, now());
  InFlightTransfer flight{transfer, std::make_shared<std::atomic<bool>>(false), due, due};

  if (hostile_ && transfer.may_finish_early) {
    const auto between = [&](double low, double high) {
      return std::uniform_real_distribution(low, high)(port.random);
    };
    if (transfer.bytes == 0) {
      flight.land_at += between(0, kMostSignalDelay);
    } else {
      flight.read_at += between(0, kMostReadDelay);
      const double hold_s = due < hold_until_ ? hold_s_.load() : 0;
      flight.land_at = flight.read_at + hold_s + between(kLeastDataDelay, kMostDataDelay);
    }
    flight.staged = true;
  } else {
    flight.transfer.fenced = true;
  }
  return port.flights.emplace_back(flight).completion;
}

void Link::progress(int rank) try {
  Port& port = ports_[rank];
  const std::unique_lock lock(port.sending, std::try_to_lock);
  if (!lock || port.flights.empty()) return;  // the rank's other proxy is at it
  bind_thread();

  const double time = now();
  std::vector<std::pair<const void*, int>> open_lanes;  // with a transfer that has yet to land
  std::set<int> owed_receipts;
  for (InFlightTransfer& flight : port.flights) {
    retire_if_done(port, flight);
    if (flight.phase == Phase::landing || flight.phase == Phase::done) continue;
    const Phase before = flight.phase;
    if (flight.phase == Phase::waiting && flight.staged && time >= flight.read_at) {
      stage(port, flight);
    }
    const std::pair lane(flight.transfer.lane, flight.transfer.to);
    const bool behind = std::count(open_lanes.begin(), open_lanes.end(), lane);
    const bool ready = flight.phase != Phase::reading && time >= flight.land_at;
    if (ready && !(behind && flight.transfer.fenced)) {
      land(flight);
    } else if (!behind) {
      if (!hostile_ && land_carried_part(flight, time)) owed_receipts.insert(flight.transfer.to);
      open_lanes.push_back(lane);
    }
    if (flight.phase != before) owed_receipts.insert(flight.transfer.to);
  }
  for (const int receiver : owed_receipts) ports_[receiver].rx_queue.flush();
  port.flights.remove_if(
      [](const InFlightTransfer& flight) { return flight.phase == Phase::done; });
} catch (const std::exception& error) {
  fail(error.what());
}

// Takes a copy of the source, so that the sender can be told before the receiver has anything.
void Link::stage(Port& port, InFlightTransfer& flight) {
  Transfer& transfer = flight.transfer;
  const size_t room = (transfer.bytes + 255) / 256 * 256;
  if (room > kStagingBytes - port.staged_bytes) {
    flight.staged = false;
    return;
  }
  char* copy = port.staging + port.staged_bytes;
  port.staged_bytes += room;
  ++port.staged_flights;

  flight.receipt =
      ports_[transfer.to].rx_queue.deliver(copy, transfer.src, transfer.bytes, transfer.pageable);
  transfer.src = copy;
  flight.phase = Phase::reading;
}

// A NIC writes while it receives. Copying a long transfer only at its end would add the copy's
// time.
bool Link::land_carried_part(InFlightTransfer& flight, double time) {
  Transfer& t = flight.transfer;
  const double carried = t.bytes - (flight.land_at - time) * bytes_per_second_;
  if (flight.staged || carried < kPartBytes) return false;
  const size_t bytes = std::min<size_t>(carried, t.bytes) / kPartBytes * kPartBytes;
  ports_[t.to].rx_queue.deliver(t.dst, t.src, bytes, t.pageable);
  t.dst = static_cast<char*>(t.dst) + bytes;
  t.src = static_cast<const char*>(t.src) + bytes;
  t.bytes -= bytes;
  return true;
}

void Link::land(InFlightTransfer& flight) {
  const Transfer& t = flight.transfer;
  flight.receipt = ports_[t.to].rx_queue.deliver(t.dst, t.src, t.bytes, t.pageable, t.signal);
  flight.phase = Phase::landing;
}

void Link::retire_if_done(Port& port, InFlightTransfer& flight) {
  if (flight.phase != Phase::reading && flight.phase != Phase::landing) return;
  if (!ports_[flight.transfer.to].rx_queue.has_landed(flight.receipt)) return;
  *flight.completion = true;
  flight.phase = flight.phase == Phase::reading ? Phase::read : Phase::done;
  if (flight.phase == Phase::done && flight.staged && --port.staged_flights == 0) {
    port.staged_bytes = 0;
  }
}

void Link::warm_up() {
  constexpr size_t kBytes = 1024;
  for (Port& port : ports_) {
    port.rx_queue.deliver(port.staging, port.staging + kBytes, kBytes, /*pageable=*/false);
    port.rx_queue.flush();
  }
}

void Link::settle() {
  for (size_t rank = 0; rank < ports_.size(); ++rank) {
    const auto idle = [&] {
      const std::lock_guard lock(ports_[rank].sending);
      return ports_[rank].flights.empty();
    };
    while (!idle() && !error()) progress(rank);
  }
}

void Link::fail(const std::string& error) {
  const std::lock_guard lock(error_mutex_);
  if (!error_) error_ = error;
}

std::optional<std::string> Link::error() {
  const std::lock_guard lock(error_mutex_);
  return error_;
}

}  // namespace cuco::link

#include "runner/batch.h"

#include <algorithm>
#include <thread>

#include "runner/event_timer.h"
#include "runner/kernels.h"

namespace cuco::runner {
namespace {

constexpr double kTraceLeadMs = 2;
constexpr double kMostQueuingMs = 2;  // a step that waits on the host is never wholly enqueued
// A rank that fills its launch queue blocks inside the driver, where it can hold up the link.
constexpr int kMostLaunchesInFlight = 384;

std::string graph_key(const CucoRound& round) {
  std::string key = text(round.program);
  for (int i = 0; i < round.shape.count; ++i) key += text(' ', round.shape.dims[i].value);
  return key;
}

// CUDA's own waits spin. NCCL's proxy threads yield as they poll, so one that shares a core with
// such a wait stands still for the scheduler's whole time slice, which is milliseconds.
template <typename Query>
void sleep_until_done(Query query) {
  cudaError_t status;
  while ((status = query()) == cudaErrorNotReady) {
    cudaGetLastError();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  check(status, "waiting for a round");
}

}  // namespace

Batch::Batch(RankContext& ctx, Programs& programs, RankThreads& threads, unsigned long long* gate,
             const CucoRound* rounds, int count)
    : ctx_(ctx),
      programs_(programs),
      threads_(threads),
      gate_(gate),
      rounds_(rounds, rounds + count),
      marks_(count) {}

void Batch::run(CucoRoundTiming* timings) {
  capture_graphs();
  events_.resize(rounds_.size() * (2 + kSideStreams));
  for (cudaEvent_t& event : events_) CUCO_CHECK(cudaEventCreate, &event);
  threads_.meet();  // making either may wait for the device, so no rank may be spinning yet
  for (size_t i = 0; i < rounds_.size(); ++i, ++enqueued_) {
    await_room();
    enqueue(rounds_[i], marks_[i]);
    launches_in_flight_ += marks_[i].launches;
  }

  sleep_until_done([&] { return cudaStreamQuery(ctx_.stream); });
  for (cudaStream_t side : ctx_.side_streams) CUCO_CHECK(cudaStreamSynchronize, side);
  for (size_t i = 0; i < rounds_.size(); ++i) {
    timings[i * ctx_.world + ctx_.rank] = read(marks_[i]);
  }
  threads_.meet();  // until every rank is through, stuck_round() may look at these events
  enqueued_ = 0;
  for (cudaEvent_t event : events_) CUCO_CHECK(cudaEventDestroy, event);
  for (const auto& [key, graph] : graphs_) CUCO_CHECK(cudaGraphExecDestroy, graph);
}

int Batch::stuck_round() const {
  const int enqueued = enqueued_;
  for (int i = 0; i < enqueued; ++i) {
    if (cudaEventQuery(marks_[i].end) != cudaSuccess) return i;
  }
  return in_step() ? enqueued : -1;
}

double Batch::longest_step_s() const {
  const Clock::time_point entered = entered_step_;
  if (entered == Clock::time_point()) return longest_step_s_;
  return std::max<double>(longest_step_s_,
                          std::chrono::duration<double>(Clock::now() - entered).count());
}

template <typename Call>
void Batch::enter_step(Call call) {
  entered_step_ = Clock::now();
  call();
  longest_step_s_ = longest_step_s();
  entered_step_ = Clock::time_point();
}

void Batch::capture_graphs() {
  for (const CucoRound& round : rounds_) {
    if (!round.replayed || graphs_.count(graph_key(round))) continue;
    Program& program = *programs_.at(round.program);
    enter_step([&] { graphs_[graph_key(round)] = program.capture(round.shape); });
  }
}

// It never waits for the last round, so rounds still run back to back.
void Batch::await_room() {
  for (; launches_in_flight_ > kMostLaunchesInFlight && ended_ + 1 < enqueued_; ++ended_) {
    sleep_until_done([&] { return cudaEventQuery(marks_[ended_].end); });
    launches_in_flight_ -= marks_[ended_].launches;
  }
}

void Batch::enqueue(const CucoRound& round, Marks& marks) {
  const cudaStream_t stream = ctx_.stream;
  const bool held = round.held_rank == ctx_.rank;
  Program& program = *programs_.at(round.program);

  if (held && round.held_side < 0) enqueue_hold(round.hold_ms, stream);
  enqueue_moves(round.before, round.before_count, ctx_.rank, ctx_.sm_count, stream);
  // The host gets a lead, as it has in a batch of timed rounds.
  if (ctx_.timer.is_armed()) enqueue_hold(kTraceLeadMs, stream);
  if (round.gated) pass_gate(round.queued);
  if (ctx_.timer.is_armed()) ctx_.timer.start(stream);
  marks.start = mark(stream);
  if (held && round.held_side >= 0) {
    const cudaStream_t side = ctx_.side_streams.at(round.held_side);
    CUCO_CHECK(cudaStreamWaitEvent, side, marks.start, 0);
    enqueue_hold(round.hold_ms, side);
  }

  if (round.replayed) {
    program.replay(graphs_.at(graph_key(round)));
  } else {
    enter_step([&] { marks.side_streams = program.step(round.shape); });
  }
  // A call brings events and waits along; the moves are those of all ranks.
  const int hosted = ctx_.placement.shares.size();
  marks.launches = 2 * ctx_.calls_made + (round.before_count + round.after_count) / hosted;

  for (int i = 0; i < kSideStreams; ++i) {
    if (marks.side_streams >> i & 1) marks.side_end[i] = mark(ctx_.side_streams[i]);
  }
  marks.end = mark(stream);
  *ctx_.steps_enqueued = *ctx_.steps_enqueued + 1;
  enqueue_moves(round.after, round.after_count, ctx_.rank, ctx_.sm_count, stream);
  CUCO_CHECK(cudaGetLastError);
}

void Batch::pass_gate(bool queued) {
  // On the host first: a rank that is still in its last step may be waiting for an idle device.
  threads_.meet();
  // Or a short step's time would be the host's: the threads wake from that meeting one by one, and
  // on one GPU they then take turns in the driver.
  if (queued) {
    enqueue_await_host(ctx_.steps_enqueued, *ctx_.steps_enqueued + 1, kMostQueuingMs, ctx_.stream);
  }
  // A word of memory aligns the ranks of one GPU. Between GPUs and nodes it takes NCCL.
  if (!ctx_.placement.emulated) ctx_.enqueue_rendezvous();
  const uint64_t everyone = ctx_.placement.emulated ? ++gates_ * ctx_.world : 0;
  enqueue_gate(gate_, everyone, &ctx_.wait_log->origin_ns, ctx_.stream);
  // So may a kernel's first launch, and a gate that some rank has yet to launch never opens.
  if (enqueued_ == 0) threads_.meet();
}

cudaEvent_t Batch::mark(cudaStream_t stream) {
  const cudaEvent_t event = events_.at(events_used_++);
  CUCO_CHECK(cudaEventRecord, event, stream);
  return event;
}

CucoRoundTiming Batch::read(const Marks& marks) const {
  CucoRoundTiming timing{ms_between(marks.start, marks.end), 0, marks.side_streams};
  for (cudaEvent_t side_end : marks.side_end) {
    if (side_end) timing.overrun_ms = std::max(timing.overrun_ms, ms_between(marks.end, side_end));
  }
  return timing;
}

}  // namespace cuco::runner

// One rank's part in a batch of rounds.
#pragma once

#include <atomic>
#include <memory>

#include "runner/program.h"
#include "runner/threads.h"

namespace cuco::runner {

using Clock = std::chrono::steady_clock;
using Programs = std::map<int, std::unique_ptr<Program>>;

class Batch {
 public:
  // `gate` is a zeroed word of device memory that the ranks of an emulated network share.
  Batch(RankContext& ctx, Programs& programs, RankThreads& threads, unsigned long long* gate,
        const CucoRound* rounds, int count);

  // On the rank's thread. `timings` is the whole batch's table.
  void run(CucoRoundTiming* timings);

  // From any thread, while run() is stuck: the first round that has not ended, or -1.
  int stuck_round() const;
  int host_round() const { return enqueued_; }
  bool in_step() const { return entered_step_.load() != Clock::time_point(); }
  double longest_step_s() const;  // on the host, the present call included

 private:
  struct Marks {
    cudaEvent_t start, end;
    std::array<cudaEvent_t, kSideStreams> side_end{};
    uint32_t side_streams = 0;
    int launches = 0;
  };

  template <typename Call>
  void enter_step(Call call);
  void capture_graphs();
  void await_room();
  void enqueue(const CucoRound& round, Marks& marks);
  void pass_gate(bool queued);
  cudaEvent_t mark(cudaStream_t stream);
  CucoRoundTiming read(const Marks& marks) const;

  RankContext& ctx_;
  Programs& programs_;
  RankThreads& threads_;
  unsigned long long* gate_;
  const std::vector<CucoRound> rounds_;

  std::map<std::string, cudaGraphExec_t> graphs_;
  std::vector<Marks> marks_;
  std::vector<cudaEvent_t> events_;
  size_t events_used_ = 0;
  int ended_ = 0, launches_in_flight_ = 0;  // as far as the host knows
  uint64_t gates_ = 0;
  std::atomic<int> enqueued_ = 0;
  std::atomic<Clock::time_point> entered_step_{};
  std::atomic<double> longest_step_s_ = 0;
};

}  // namespace cuco::runner

// One thread per rank, and a caller that watches them instead of joining them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "runner/failure.h"

namespace cuco::runner {

class RankThreads {
 public:
  using Job = std::function<void(int index)>;  // of a rank among those of this process

  // The threads are never joined: after a failure they may be stuck, and the process is killed.
  RankThreads(int first_rank, int ranks) : first_rank_(first_rank), ranks_(ranks) {
    for (int index = 0; index < ranks; ++index) std::thread([=] { serve(index); }).detach();
  }

  // Runs `job` on every rank. Throws the first failure at once, or what `watch` throws, while other
  // ranks may still be in the job: it must own what it uses.
  void run(Job job, const std::function<void()>& watch = [] {}) {
    std::unique_lock lock(mutex_);
    job_ = std::move(job);
    busy_ = ranks_;
    ++jobs_;
    changed_.notify_all();
    const auto over = [&] { return busy_ == 0 || failure_; };
    while (!changed_.wait_for(lock, std::chrono::milliseconds(20), over)) watch();
    if (failure_) throw *failure_;
    job_ = nullptr;
  }

  // Called from a job: returns when every rank of this process has called it.
  void meet() {
    std::unique_lock lock(mutex_);
    const uint64_t everyone = (meetings_++ / ranks_ + 1) * ranks_;
    if (meetings_ == everyone) changed_.notify_all();
    changed_.wait(lock, [&] { return meetings_ >= everyone; });
  }

 private:
  void serve(int index) {
    std::unique_lock lock(mutex_);
    for (uint64_t next = 1;; ++next) {
      changed_.wait(lock, [&] { return jobs_ >= next; });
      lock.unlock();
      const std::optional<Failure> failure = attempt(index);
      lock.lock();
      if (!failure_) failure_ = failure;
      --busy_;
      changed_.notify_all();
    }
  }

  std::optional<Failure> attempt(int index) {
    const int rank = first_rank_ + index;
    try {
      job_(index);
      return std::nullopt;
    } catch (const Failure& failure) {
      return Failure(failure.outcome, "rank ", rank, ": ", failure.what());
    } catch (const std::exception& error) {
      return Failure(kCucoCrash, "rank ", rank, ": ", error.what());
    }
  }

  const int first_rank_, ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Job job_;
  uint64_t jobs_ = 0, meetings_ = 0;
  int busy_ = 0;
  std::optional<Failure> failure_;
};

}  // namespace cuco::runner

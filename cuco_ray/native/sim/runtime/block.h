// A candidate's kernel as it runs: blocks of threads, each thread a fiber with a clock of its own.
//
// A thread runs until it must wait. Its clock may run ahead of the timeline, and it lets the
// timeline catch up before it does anything that another block could be waiting for.
#pragma once

#include <list>

#include "sim/runtime/failure.h"
#include "sim/runtime/polls.h"
#include "sim/runtime/rank_context.h"

extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace cuco::sim {

class Block;

struct Launch {
  Image* image;
  const Kernel* kernel;
  dim3 grid, block;
  size_t dynamic_shared;
  std::shared_ptr<char> closure;
  size_t closure_bytes;
  void (*run)(const void*);
};

struct Thread {
  enum State : uint8_t { ready, at_barrier, at_warp_sync, parked, exited };

  Fiber fiber;
  Block* block;
  Thread* next;  // in the one queue that it is in
  Time time;
  uint16_t rank;
  State state;
  uint8_t source;  // these are its part in a warp's exchange, and then the result
  unsigned mask;
  uint64_t value;
  std::unique_ptr<Polls> polls;
  ordering::ThreadState order;

  // For the running thread: charges it for `traffic`.
  void settle();
  void catch_up();
  void sleep(Time duration);
  void stall();

  void wake(Time at);
  std::string describe() const;
};

struct Queue {
  Thread *first = nullptr, *last = nullptr;

  void push_back(Thread* thread) {
    thread->next = nullptr;
    last = (first ? last->next : first) = thread;
  }
  void push_front(Thread* thread) {
    if (!first) last = thread;
    thread->next = std::exchange(first, thread);
  }
};

class KernelGrid : public Grid {
 public:
  // With `sampled`, only so many of its blocks run.
  KernelGrid(RankContext& ctx, std::shared_ptr<const Launch> launch, uint64_t sampled = 0);
  void start(uint64_t block, Sm& sm) override;
  void describe_waits(std::vector<std::string>& lines) const override;
  std::string title() const override { return launch->kernel->name; }

  RankContext& ctx;
  const std::shared_ptr<const Launch> launch;
  std::list<Block> resident;
  bool observed = false;  // see observed_grid.h
  uint64_t shared_accesses = 0;
  double sm_charge = 1, memory_charge = 1;  // the share of its accesses' cost that a thread pays

 private:
  uint64_t laggard_;
};

class Block {
 public:
  static constexpr unsigned kBarriers = 16;

  ~Block() { std::free(shared); }

  void start(KernelGrid& grid, uint64_t index, Sm& sm, std::list<Block>::iterator self, bool lags);

  // Runs these threads, and those that they release, until none is ready.
  void run(Thread* first);

  unsigned sync_block(Thread& thread, unsigned id, unsigned threads, bool vote);
  Exchanged sync_warp(Thread& thread, unsigned mask, uint64_t offer, unsigned source);

  // Ends the running thread where it is, and the others at their next barrier.
  void stop(Thread& thread);

  // The thread that says most about why the block is stuck; null if it has ended.
  const Thread* stuck_thread() const;

  KernelGrid* grid;
  uint64_t index;
  uint64_t serial;  // later blocks have higher ones
  Sm* sm;
  uintptr_t closure;
  size_t closure_bytes;
  char* shared = nullptr;
  size_t shared_bytes;
  uint64_t progress = 0;  // counts what a spinning block would not do
  ordering::BlockState order;

 private:
  struct Barrier {
    Queue waiting;
    unsigned arrived = 0, votes = 0;
    Time time = 0;
    bool reverses = false;
  };
  struct Warp {
    unsigned alive, waiting;
  };

  static void thread_main();
  void leave(Thread& thread);
  void open(Barrier& barrier);
  void stall_a_warp(Queue& threads);
  void run_at(Time time, Queue threads);
  bool try_exchange(unsigned warp, unsigned mask);

  std::list<Block>::iterator self_;
  std::unique_ptr<Thread[]> threads_;
  unsigned capacity_ = 0, count_, alive_, openings_;
  size_t shared_capacity_ = 0;
  Time end_;
  bool stopped_;
  Queue ready_;
  Barrier barriers_[kBarriers];
  Warp warps_[32];
};

inline Thread* running = nullptr;  // null in host code

// The running thread, for something that only device code may do.
inline Thread& device_thread() {
  if (!running) fail_candidate(kCucoCrash, "calls a device function");
  return *running;
}

// What the running thread has done since it was last charged.
struct Traffic {
  size_t local_bytes = 0, peer_bytes = 0;
  unsigned accesses = 0;  // since it was resumed
};
inline Traffic traffic;

inline uint64_t progress = 0;  // of all blocks
inline void note_progress(Block& block) { block.progress = ++progress; }

}  // namespace cuco::sim

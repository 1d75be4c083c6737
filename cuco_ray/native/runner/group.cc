// abi.h on GPUs.
#include <algorithm>
#include <cstdio>
#include <deque>

#include "cuco/detail/rank_resources.h"
#include "link/link.h"
#include "runner/batch.h"
#include "runner/views.h"
#include "runner/waits.h"

namespace cuco::runner {
namespace {

// Upper bounds only, so they are generous: 8-bit tensor-core arithmetic at the boost clock, and a
// cache that is several times as fast as the memory behind it.
void describe_device(int sm_count, CucoDevice* device) {
  cudaDeviceProp properties;
  CUCO_CHECK(cudaGetDeviceProperties, &properties, 0);
  int core_khz, memory_khz;
  CUCO_CHECK(cudaDeviceGetAttribute, &core_khz, cudaDevAttrClockRate, 0);
  CUCO_CHECK(cudaDeviceGetAttribute, &memory_khz, cudaDevAttrMemoryClockRate, 0);
  const double flops_per_cycle = properties.major >= 10  ? 32768
                                 : properties.major == 9 ? 8192
                                                         : 4096;
  std::snprintf(device->name, sizeof device->name, "%.127s", properties.name);
  device->sm_count = sm_count;
  device->peak_flops = flops_per_cycle * sm_count * core_khz * 1e3;
  device->peak_bytes = 4 * (2.0 * memory_khz * 1e3 * properties.memoryBusWidth / 8);
}

void describe_fabric(const ncclCommProperties_t& fabric, CucoDevice* device) {
  if (!fabric.deviceApiSupport) return;
  device->lsa_ranks = fabric.nRanks / std::max(fabric.nLsaTeams, 1);
  device->gin_type = detail::usable_gin_type(fabric.ginType);
  device->railed_gin_type = detail::usable_gin_type(fabric.railedGinType);
}

constexpr std::chrono::seconds kDryRunLimit(20);

std::string describe_host(const RankContext& ctx) {
  const char* call = ctx.host_call;
  const int made = ctx.calls_made;
  if (call) return text("rank ", ctx.rank, " is in ", call, ", call ", made, " of cuco_step");
  return text("rank ", ctx.rank, " has made ", made, " launches and library calls");
}

// The ranks of this process. Its jobs name them by their index here.
class Group {
 public:
  explicit Group(const CucoGroup& group)
      : placement_(group),
        ranks_(placement_.shares.size()),
        wait_deadline_s_(group.wait_deadline_s),
        link_(placement_.emulated ? &link::Link::get() : nullptr),
        threads_(placement_.first_rank, ranks_),
        rank_contexts_(ranks_),
        programs_(ranks_),
        votes_(ranks_) {}

  void open(const CucoGroup& group, CucoDevice* device) {
    CUCO_CHECK(cudaMalloc, &gate_, sizeof *gate_);
    threads_.run([=](int i) {
      rank_contexts_[i] =
          std::make_unique<RankContext>(group, placement_, placement_.first_rank + i);
    });
    describe_device(rank_contexts_[0]->sm_count, device);
    describe_fabric(rank_contexts_[0]->fabric, device);
  }

  void add_process_group(const char* name, int size, int stride) {
    threads_.run([=](int i) { rank_contexts_[i]->add_process_group(name, size, stride); });
  }

  void add_buffer(const char* name, size_t bytes, bool symmetric, void** addresses) {
    threads_.run([=](int i) {
      RankContext& ctx = *rank_contexts_[i];
      addresses[ctx.rank] = (ctx.buffers[name] = ctx.allocate(bytes, symmetric)).data;
    });
  }

  void move_buffer(const char* name, ptrdiff_t by) {
    for (auto& ctx : rank_contexts_) {
      Memory& memory = ctx->buffers.at(name);
      memory = {static_cast<char*>(memory.data) + by, memory.bytes - by};
    }
  }

  int load(const char* const* paths, CucoShape shape) {
    const int id = loaded_++;
    threads_.run([=](int i) {
      programs_[i][id] =
          std::make_unique<Program>(*rank_contexts_[i], paths[rank_contexts_[i]->rank]);
    });
    // Only now is every rank's workspace zeroed.
    threads_.run([=](int i) { programs_[i][id]->set_up(shape); });
    // A stream's first work after a load can stall until other streams' kernels end. Beside a
    // spinning peer that is a deadlock, so each stream has that behind it before the first round.
    threads_.run([=](int i) { rank_contexts_[i]->warm_up(); });
    if (link_) link_->warm_up();
    threads_.run([](int) { CUCO_CHECK(cudaDeviceSynchronize); });
    check_faults();
    return id;
  }

  void unload(int id) {
    if (link_) link_->settle();
    threads_.run([=](int i) {
      programs_[i].at(id)->unload();
      programs_[i].erase(id);
    });
  }

  // On a rank's own thread, in cuco_setup, once its streams are idle. An export loads kernels,
  // runs steps and frees memory in there, so this does for it what load() and unload() do.
  double most_when_idle(int rank, double value) {
    const int index = rank - placement_.first_rank;
    threads_.meet();
    votes_[index] = value;
    if (link_ && index == 0) {
      link_->settle();
      link_->begin_batch(false, 0, 0);
      link_->warm_up();
    }
    rank_contexts_[index]->warm_up();
    threads_.meet();
    CUCO_CHECK(cudaDeviceSynchronize);
    const double most = *std::max_element(votes_.begin(), votes_.end());
    threads_.meet();
    return most;
  }

  void dry_run(int id, CucoShape shape) {
    const auto deadline = Clock::now() + kDryRunLimit;
    threads_.run([=](int i) { programs_[i].at(id)->dry_run(shape); },
                 [&] {
                   if (!link_ || Clock::now() < deadline) return;  // a real fabric may take long
                   std::string where;
                   for (const auto& ctx : rank_contexts_) where += "; " + describe_host(*ctx);
                   throw Failure(kCucoTimeout, "a dry run under graph capture never ends", where);
                 });
  }

  void run(const CucoRound* rounds, int count, bool hostile, uint64_t seed, double timeout_s,
           CucoRoundTiming* timings, uint64_t* link_bytes) {
    const double link_hold_s = rounds[0].held_rank < 0 ? rounds[0].hold_ms * 1e-3 : 0;
    if (link_) link_->begin_batch(hostile, link_hold_s, seed);
    // A wait for what the judge itself holds back must not count as a deadlock.
    double held_s = link::Link::kHoldsInTurn * link_hold_s;
    for (int i = 0; i < count; ++i)
      held_s += rounds[i].held_rank < 0 ? 0 : rounds[i].hold_ms * 1e-3;
    for (auto& ctx : rank_contexts_) ctx->watch.deadline_ns = (wait_deadline_s_ + held_s) * 1e9;
    CUCO_CHECK(cudaMemset, gate_, 0, sizeof *gate_);
    CUCO_CHECK(cudaDeviceSynchronize);  // and with it the judge's inputs

    batches_.clear();
    for (int i = 0; i < ranks_; ++i) {
      batches_.emplace_back(*rank_contexts_[i], programs_[i], threads_, gate_, rounds, count);
    }
    const auto deadline = Clock::now() + std::chrono::duration<double>(timeout_s);
    threads_.run([=](int i) { batches_[i].run(timings); },
                 [&] {
                   check_faults();
                   if (Clock::now() > deadline) throw describe_hang(timeout_s);
                 });
    if (link_) link_->settle();
    check_faults();
    for (int rank = 0; link_ && rank < ranks_; ++rank) link_bytes[rank] = link_->bytes_sent(rank);
  }

  const std::vector<CucoWait>& trace(const CucoRound* round, double timeout_s) {
    threads_.run([=](int i) {
      RankContext& ctx = *rank_contexts_[i];
      CUCO_CHECK(cudaMemsetAsync, ctx.wait_log, 0, sizeof(WaitLog), ctx.stream);
      ctx.watch.log = ctx.wait_log;
      ctx.timer.arm();
    });
    if (link_) link_->keep_bookings();
    std::vector<CucoRoundTiming> timings(placement_.world);
    std::vector<uint64_t> link_bytes(placement_.world);
    run(round, 1, false, 0, timeout_s, timings.data(), link_bytes.data());
    collect_spans();
    waits_.clear();
    for (auto& ctx : rank_contexts_) {
      WaitLog log;
      CUCO_CHECK(cudaMemcpy, &log, ctx->wait_log, sizeof log, cudaMemcpyDeviceToHost);
      list_waits(log, ctx->rank, waits_);
      ctx->watch.log = nullptr;
    }
    return waits_;
  }

  const Spans& spans() const { return spans_; }

 private:
  void collect_spans() {
    const auto tables = std::make_shared<std::vector<Spans>>(ranks_);
    threads_.run([=](int i) {
      Spans& own = (*tables)[i];
      RankContext& ctx = *rank_contexts_[i];
      ctx.timer.finish(ctx.rank, own);
      if (!link_) return;
      const double origin_s = ctx.timer.origin_on_host(ctx.stream);
      for (const auto& [start_s, end_s] : link_->take_bookings(ctx.rank)) {
        own.add(ctx.rank, kCucoLink, "sending", (start_s - origin_s) * 1e3,
                (end_s - origin_s) * 1e3);
      }
    });
    spans_.clear();
    for (const Spans& theirs : *tables) spans_.insert(spans_.end(), theirs.begin(), theirs.end());
  }

  void check_faults() const {
    if (const auto error = link_ ? link_->error() : std::nullopt) throw Failure(kCucoCrash, *error);
    std::string report;
    for (const auto& ctx : rank_contexts_) {
      const volatile Fault& fault = *ctx->watch.fault;
      if (fault.what == Awaited::nothing) continue;
      report += text(report.empty() ? "" : "; ", "rank ", ctx->rank, ", block ", fault.block,
                     ", waited ", wait_deadline_s_, " s for ", describe(fault.what));
      if (fault.peer >= 0) report += text(" (rank ", fault.peer, ")");
      if (fault.expected) report += text(": it needs ", fault.expected, " and sees ", fault.seen);
    }
    if (!report.empty()) throw Failure(kCucoDeadlock, report, describe_stalls());
  }

  std::string describe_stalls() const {
    for (size_t i = 0; i < batches_.size(); ++i) {
      if (batches_[i].longest_step_s() < wait_deadline_s_ / 2) continue;
      return text(
          ". Meanwhile rank ", rank_contexts_[i]->rank, "'s host was held up in cuco_step (",
          describe_host(*rank_contexts_[i]), "). If a library was ",
          "loading a kernel, which waits for an idle GPU, make that call in cuco_setup too");
    }
    return "";
  }

  Failure describe_hang(double timeout_s) const {
    std::string where;
    // A call that is stuck in the driver may hold its lock, so the driver is not asked.
    if (std::any_of(rank_contexts_.begin(), rank_contexts_.end(),
                    [](auto& s) { return s->host_call.load(); })) {
      for (int i = 0; i < ranks_; ++i) {
        where +=
            text("; ", describe_host(*rank_contexts_[i]), ", in round ", batches_[i].host_round());
      }
      return Failure(kCucoTimeout, "after ", timeout_s, " s, a call has not returned", where);
    }
    bool on_device = false;
    for (int i = 0; i < ranks_; ++i) {
      const int round = batches_[i].stuck_round();
      if (round < 0) continue;
      const bool on_host = batches_[i].in_step();
      on_device |= !on_host;
      where += text(where.empty() ? "" : "; ", "rank ", rank_contexts_[i]->rank,
                    on_host ? " has not returned from cuco_step" : " has a kernel that never ends",
                    " in round ", round, " of the batch");
    }
    if (where.empty()) return Failure(kCucoDeadlock, "work on a side stream never ends");
    return Failure(on_device ? kCucoDeadlock : kCucoTimeout, "after ", timeout_s, " s, ", where,
                   ". Waits made with cuco::wait_for say what they wait for");
  }

  const RankPlacement placement_;
  const int ranks_;
  const double wait_deadline_s_;
  link::Link* const link_;  // null on a real network
  RankThreads threads_;
  std::vector<std::unique_ptr<RankContext>> rank_contexts_;
  std::vector<Programs> programs_;
  std::vector<double> votes_;
  std::deque<Batch> batches_;
  std::vector<CucoWait> waits_;
  Spans spans_;
  unsigned long long* gate_ = nullptr;
  int loaded_ = 0;
};

Group* group = nullptr;  // never destroyed: its threads may be stuck
std::string message;

template <typename Call>
int outcome_of(Call call) {
  try {
    call();
    return kCucoOk;
  } catch (const Failure& failure) {
    message = failure.what();
    return failure.outcome;
  } catch (const std::exception& error) {
    message = error.what();
    return kCucoEnvironment;
  }
}

}  // namespace
}  // namespace cuco::runner

using namespace cuco::runner;

const char* cuco_message() { return message.c_str(); }

int cuco_open(const CucoGroup* settings, CucoDevice* device) {
  return outcome_of([&] {
    group = new Group(*settings);
    group->open(*settings, device);
  });
}

int cuco_add_process_group(const char* name, int size, int stride) {
  return outcome_of([&] { group->add_process_group(name, size, stride); });
}

int cuco_add_buffer(const char* name, size_t bytes, bool symmetric, void** addresses) {
  return outcome_of([&] { group->add_buffer(name, bytes, symmetric, addresses); });
}

int cuco_move_buffer(const char* name, ptrdiff_t by) {
  return outcome_of([&] { group->move_buffer(name, by); });
}

int cuco_forbid_view(const char* buffer, const char* type, const char* reason) {
  forbidden_views.add(buffer, type, reason);
  return kCucoOk;
}

int cuco_load(const char* const* paths, CucoShape shape, int* program) {
  return outcome_of([&] { *program = group->load(paths, shape); });
}

int cuco_unload(int program) {
  return outcome_of([&] { group->unload(program); });
}

// For the adapter through which an export is judged. A failure is thrown through its cuco_setup.
extern "C" double cuco_most_when_idle(int rank, double value) {
  return group->most_when_idle(rank, value);
}

int cuco_dry_run(int program, CucoShape shape) {
  return outcome_of([&] { group->dry_run(program, shape); });
}

int cuco_run(const CucoRound* rounds, int count, bool hostile, uint64_t seed, double timeout_s,
             CucoRoundTiming* timings, uint64_t* link_bytes) {
  return outcome_of(
      [&] { group->run(rounds, count, hostile, seed, timeout_s, timings, link_bytes); });
}

int cuco_trace(const CucoRound* round, double timeout_s, const CucoWait** waits, int* count) {
  return outcome_of([&] {
    const std::vector<CucoWait>& found = group->trace(round, timeout_s);
    *waits = found.data();
    *count = found.size();
  });
}

int cuco_spans(const CucoSpan** spans, int* count) {
  *spans = group->spans().data();
  *count = group->spans().size();
  return kCucoOk;
}

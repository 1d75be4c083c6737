#include "sim/runtime/observed_grid.h"

#include <set>
#include <unordered_map>

#include "sim/runtime/memory.h"
#include "sim/runtime/profile.h"

namespace cuco::sim {
namespace {

// Accesses that a sample of blocks may make: in one block, and in the whole step.
constexpr uint64_t kBlockBudget = 1 << 20, kStepBudget = 24 << 20;
uint64_t step_accesses = 0;
// Those to shared memory, in one launch: by a sample, and by one block alone.
constexpr uint64_t kSharedBudget = 16 << 20, kLoneSharedBudget = 64 << 20;

bool is_at_an_end(int rank) { return rank == 0 || rank == profile.world - 1; }

struct Range {
  uintptr_t start, end;
};

// A set of addresses.
class ByteSet {
 public:
  void add(uintptr_t start, size_t bytes) {
    for (const uintptr_t end = start + bytes; start < end; start = (start | 63) + 1) {
      const size_t count = std::min<size_t>(end - start, 64 - start % 64);
      if (start / 64 != last_line_) last_ = &lines_[last_line_ = start / 64];
      *last_ |= ~0ull >> (64 - count) << start % 64;
    }
  }

  std::vector<Range> ranges() const {
    std::vector<std::pair<uintptr_t, uint64_t>> lines(lines_.begin(), lines_.end());
    std::sort(lines.begin(), lines.end());
    std::vector<Range> out;
    for (auto [line, bits] : lines) {
      while (bits) {
        const int first = __builtin_ctzll(bits);
        const uint64_t carried = bits + (1ull << first);  // clears the lowest run of ones
        const Range run{line * 64 + first, line * 64 + (carried ? __builtin_ctzll(carried) : 64)};
        if (!out.empty() && out.back().end == run.start) {
          out.back().end = run.end;
        } else {
          out.push_back(run);
        }
        bits &= carried;
      }
    }
    return out;
  }

 private:
  std::unordered_map<uintptr_t, uint64_t> lines_;
  uintptr_t last_line_ = 0;
  uint64_t* last_;
};

// A launch's loads from one allocation, or its stores.
struct Tally {
  const Region* region;
  bool writes;
  double bytes = 0, requests = 0;
  Range hull{UINTPTR_MAX, 0};
  const Thread* last_thread = nullptr;
  uintptr_t last_word = 0;
};

struct BlockTrace {
  ByteSet touched[3];  // by Touch
  uint64_t accesses = 0;
  bool stopped = false;
};

// Along each axis the first blocks, the middle one and the last. Ranks in the middle run one block.
std::vector<uint64_t> sample_of(dim3 grid, int rank) {
  const bool thorough = is_at_an_end(rank) && !recorder.one_block;
  const int axes = (grid.x > 1) + (grid.y > 1) + (grid.z > 1);
  const auto along = [&](unsigned size) {
    std::set<unsigned> picks{axes < 3 || !thorough ? size / 2 : 0};
    if (thorough) picks.insert({0, std::min(1u, size - 1), std::min(2u, size - 1), size - 1});
    return picks;
  };
  std::vector<uint64_t> blocks;
  for (const uint64_t z : along(grid.z)) {
    for (const uint64_t y : along(grid.y)) {
      for (const uint64_t x : along(grid.x)) blocks.push_back((z * grid.y + y) * grid.x + x);
    }
  }
  return blocks;
}

// Its blocks run at no cost, and then modelled blocks take the time.
class ObservedGrid : public KernelGrid {
 public:
  ObservedGrid(RankContext& ctx, std::shared_ptr<const Launch> launch, uint64_t timed_blocks,
               RecordedOp* op, std::vector<uint64_t> sample)
      : KernelGrid(ctx, launch, sample.size()),
        timed_blocks_(timed_blocks),
        op_(op),
        sample_(std::move(sample)) {
    observed = true;
    sm_charge = memory_charge = 0;
  }

  void start(uint64_t block, Sm& sm) override {
    const bool is_left_out = recorder.no_blocks || (recorder.one_block && !is_at_an_end(ctx.rank));
    if (is_left_out) return stopped_ = true, retire(sm, timeline.now);
    KernelGrid::start(sample_.empty() ? block : sample_[block], sm);
  }

  void finish() override {
    const KernelWork work = timed_work();
    if (op_) report(work);
    on_finish = [this, work, done = std::move(on_finish)] {
      auto model = std::make_shared<std::unique_ptr<Grid>>(modelled_grid(*this, work));
      (*model)->lane = lane;
      (*model)->on_finish = done;
      timeline.after(0, [model, device = device] { device->launch(std::move(*model)); });
    };
  }

  void access(uintptr_t address, size_t bytes, Touch kind) {
    ++accesses_;
    if (recorder.sampled && !take_from_budget()) stop();
    const Region* region = arena.find(address);
    if (!region && kind != Touch::read) escape = "it writes a __device__ variable";
    if (!region || !region->holds(address, bytes)) return;
    if (region->rank != ctx.rank) return note_sending("it reaches another rank's memory");
    if (op_) trace().touched[int(kind)].add(address, bytes);
    if (kind != Touch::atomic) count(tally_of(*region, kind == Touch::write), address, bytes);
  }

  void note_sending(const char* how) { escape = how, transfers_ = true; }

  // Ends the running thread, and the rest of its block at their next access.
  void stop() {
    trace().stopped = stopped_ = true;
    running->block->stop(*running);
  }

  std::vector<std::string> sources() {
    std::vector<std::string> names;
    for (const Tally& tally : tallies_) {
      if (!tally.writes) names.push_back(tally.region->name);
    }
    if (trace().stopped) names.push_back("the shared memory of threads that were stopped");
    return names;
  }

  const char* escape = "";  // what it does that no footprint can describe
  double flops = 0;
  bool waits = false;

 private:
  BlockTrace& trace() {
    const uint64_t index = running->block->index;
    if (!last_trace_ || index != last_index_) last_trace_ = &traces_[last_index_ = index];
    return *last_trace_;
  }

  bool take_from_budget() {
    BlockTrace& block = trace();
    const bool is_long = recorder.one_block
                             ? shared_accesses > kLoneSharedBudget
                             : shared_accesses > kSharedBudget || ++block.accesses > kBlockBudget;
    return !block.stopped && !is_long && ++step_accesses <= kStepBudget;
  }

  Tally& tally_of(const Region& region, bool writes) {
    for (Tally& tally : tallies_) {
      if (tally.region == &region && tally.writes == writes) return tally;
    }
    tallies_.push_back({&region, writes});
    return tallies_.back();
  }

  static void count(Tally& tally, uintptr_t address, size_t bytes) {
    tally.bytes += bytes;
    tally.hull = {std::min(tally.hull.start, address), std::max(tally.hull.end, address + bytes)};
    const bool same_thread = std::exchange(tally.last_thread, running) == running;
    const bool same_word = std::exchange(tally.last_word, address / 16) == address / 16;
    if (!same_thread || !same_word) tally.requests += (bytes + 15) / 16;
  }

  // How many blocks each one that ran stands for.
  double unseen() const { return sample_.empty() ? 1 : double(timed_blocks_) / sample_.size(); }

  KernelWork timed_work() const {
    KernelWork work{timed_blocks_, 0, 0, 0};
    const auto found = profile.access_scales.find(launch->kernel->name);
    if (found != profile.access_scales.end()) {
      work.accesses = double(accesses_ + shared_accesses) * found->second;
    }
    for (const Tally& tally : tallies_) {
      const Region& region = *tally.region;
      if (!region.metered) continue;
      const double most = sample_.empty() ? tally.hull.end - tally.hull.start : region.bytes;
      const bool is_table = region.declared && !region.scale && sample_.empty();
      const double bytes = is_table ? tally.bytes : std::min(tally.bytes * unseen(), most);
      const double scale = region.scale ? region.scale : profile.byte_scale;
      work.bytes += bytes * scale;
      work.requests += tally.requests / tally.bytes * bytes * scale;
    }
    return work;
  }

  void report(const KernelWork& work) {
    ByteSet written;
    for (const auto& [block, trace] : traces_) {
      for (const Touch kind : {Touch::read, Touch::write, Touch::atomic}) {
        for (const auto [start, end] : trace.touched[int(kind)].ranges()) {
          const Region& region = *arena.find(start);
          const uintptr_t base = uintptr_t(region.data);
          recorder.touched.push_back({int64_t(op_->index), int64_t(block),
                                      recorder.index_of(region), kind, int64_t(start - base),
                                      int64_t(end - base)});
          if (kind == Touch::write && !recorder.sampled) written.add(start, end - start);
        }
      }
    }
    uint64_t digest = 0;
    for (const auto [start, end] : written.ranges()) {
      const std::string_view bytes(reinterpret_cast<const char*>(start), end - start);
      digest = digest * 31 + (start - uintptr_t(arena.find(start)->data));
      digest = digest * 31 + std::hash<std::string_view>()(bytes);
    }
    op_->add("digest", digest).add("bytes", work.bytes).add("flops", flops);
    op_->add("stopped", stopped_).add("waits", waits).add_text("escape", escape);
    op_->add("transfers", transfers_).add("accesses", accesses_ * unseen());
    op_->add("shared_accesses", shared_accesses * unseen());
  }

  const uint64_t timed_blocks_;
  RecordedOp* const op_;
  const std::vector<uint64_t> sample_;  // empty if all blocks run
  std::vector<Tally> tallies_;
  std::map<uint64_t, BlockTrace> traces_;
  BlockTrace* last_trace_ = nullptr;
  uint64_t last_index_ = 0, accesses_ = 0;
  bool stopped_ = false, transfers_ = false;
};

ObservedGrid& observed_grid() { return static_cast<ObservedGrid&>(*running->block->grid); }

}  // namespace

std::unique_ptr<Grid> kernel_grid(RankContext& ctx, std::shared_ptr<const Launch> launch,
                                  TimedSize timed, RecordedOp* op) {
  const dim3 grid = launch->grid;
  const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
  if (op || (timed && !launch->kernel->cooperates)) {
    auto sample = recorder.sampled ? sample_of(grid, ctx.rank) : std::vector<uint64_t>();
    return std::make_unique<ObservedGrid>(ctx, launch, op ? blocks : timed.blocks, op, sample);
  }
  // Others see when it does things, so it pays as it goes. Its SMs stand for those of the timed
  // grid.
  auto plain = std::make_unique<KernelGrid>(ctx, launch);
  const auto sms = [](uint64_t count) { return std::min<double>(count, profile.sm_count); };
  if (timed) plain->sm_charge = sms(blocks) / sms(std::max(blocks, timed.blocks));
  return plain;
}

void observe_access(const void* address, size_t bytes, Touch kind) {
  observed_grid().access(uintptr_t(address), bytes, kind);
}

void observe_flops(double flops) {
  observed_grid().flops += flops;
  if (recorder.sampled) observed_grid().stop();
}

void observe_wait() {
  observed_grid().waits = true;
  if (recorder.sampled) observed_grid().stop();  // what it waits for may never run
}

void observe_failure() {
  if (recorder.sampled) recorder.culprit_read = observed_grid().sources();
}

void note_update(const void* address, size_t bytes) {
  const Region* region = arena.find(address);
  if (!running || !region) return;
  if (!region->declared) note_cooperation();  // it may be a flag that another kernel polls
  if (is_observed()) observe_access(address, bytes, Touch::atomic);
}

void note_transfer() {
  note_cooperation();
  if (is_observed()) observed_grid().note_sending("it communicates");
}

}  // namespace cuco::sim

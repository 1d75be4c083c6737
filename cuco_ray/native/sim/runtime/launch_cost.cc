#include "sim/runtime/launch_cost.h"

#include <cmath>

#include "sim/runtime/profile.h"

namespace cuco::sim {
namespace {

constexpr Time kModelledBlockStart = 500 * kNs;
constexpr Time kRequest = 200 * kNs;  // a load's latency, with about three in flight
constexpr int kWarp = 32;
constexpr uint64_t kMostWaves = 8;  // beyond them, one modelled block stands for several
constexpr int64_t kLeastDepth = 2048;  // of each part, when cuBLAS splits k among idle SMs

struct TileChoice {
  int m, n;
  double efficiency;
};
constexpr TileChoice kTileChoices[] = {
    {256, 128, 1}, {128, 256, 1}, {128, 128, 0.9}, {128, 64, 0.6}, {64, 128, 0.6}};

uint64_t modelled_blocks(const Footprint& footprint, uint64_t blocks) {
  return std::min(blocks, kMostWaves * profile.sm_count * std::max(1, footprint.blocks_per_sm()));
}

class ModelledGrid : public Grid {
 public:
  ModelledGrid(const Grid& kernel, KernelWork work)
      : Grid(kernel.name, kernel.footprint, modelled_blocks(kernel.footprint, work.blocks)),
        title_(kernel.title()),
        // The profile's rates are for a byte at sim_dims.
        bytes_(work.bytes / blocks / profile.byte_scale),
        issue_(work.accesses / blocks / kWarp / profile.clock_ghz * kNs),
        latency_(double(kModelledBlockStart) * work.blocks / blocks +
                 kRequest * work.requests / blocks / footprint.threads) {}

  void start(uint64_t, Sm& sm) override {
    const Time now = timeline.now;
    retire(sm, std::max({now + latency_,
                         sm.memory.serve(now, std::max(bytes_ * profile.sm_byte, issue_)),
                         device->memory.serve(now, bytes_ * profile.memory_byte)}));
  }

  std::string title() const override { return title_; }

 private:
  const std::string title_;
  const double bytes_;
  const double issue_;  // an SM issues one warp's load or store in a cycle
  const Time latency_;
};

}  // namespace

std::unique_ptr<Grid> modelled_grid(const Grid& kernel, KernelWork work) {
  return std::make_unique<ModelledGrid>(kernel, work);
}

GemmPlan plan_gemm(TimedSize size, size_t element_bytes, double flop_time, int sms) {
  const double flop = flop_time / profile.flop_scale;
  const double operand = double(std::max(size.m, size.n)) * size.k * size.batches * element_bytes;
  const double byte_time = profile.memory_byte / profile.byte_scale;
  GemmPlan best{0, 0, Time(operand * byte_time)};
  double least = INFINITY;
  for (const auto& [m, n, efficiency] : kTileChoices) {
    const int64_t outputs = size.batches * ((size.m - 1) / m + 1) * ((size.n - 1) / n + 1);
    const int64_t parts = std::max<int64_t>(1, std::min(sms / outputs, size.k / kLeastDepth));
    const uint64_t tiles = outputs * parts;
    // A second kernel adds the parts up, which are stored and loaded in float32.
    const double sums = 2.0 * sizeof(float) * size.m * size.n * size.batches * parts;
    const double adding = parts > 1 ? profile.launch + sums * byte_time : 0;
    const double each = 2.0 * m * n * size.k * flop / efficiency / parts + adding;
    const double total = ((tiles - 1) / sms + 1) * each;
    if (total < least) least = total, best.tiles = tiles, best.tile_time = each;
  }
  return best;
}

}  // namespace cuco::sim

// A GEMM that TileGemm computes, in one kernel with the commands around it.
//
// The kernel works through *spans* of rows. One spare warp awaits the pieces in order and counts
// them for the tiles that need them. Others run each ready and send once its spans are stored.
// Light ops between the spans run beside the kernel, on a side stream and the SMs that it leaves.
#pragma once

#include <cuco/gemm.cuh>
#include <cuco/overlap/schedule/helpers.cuh>

namespace cuco {

// Among a Schedule's arguments: TileGemm takes the GEMMs of this type and layout.
template <typename T, Weights W>
struct Fuse {};

namespace overlap {

template <typename>
constexpr bool kIsFuse = false;
template <typename T, Weights W>
constexpr bool kIsFuse<Fuse<T, W>> = true;

constexpr int kSpans = 96;  // in one launch

struct RowSpan {
  int first_row, rows;
  int end_tile;  // of all tiles up to its own
  Gate to_load, to_store;
  TileSum sum;  // its pointers are those of row 0
};

struct FusedTiles {
  int first_tally;  // see Progress
  int spare_sms;
  int span_count;
  RowSpan spans[kSpans];
};

template <Backend kBackend>
struct FusedProgram : FusedTiles {
  Commands<kFusedCommands<kBackend>> commands;
};

// The tallies of one fused kernel.
struct Progress {
  static constexpr int kFirstSpan = 2;

  const Watch& watch;
  uint64_t* tallies;

  __device__ LocalFlag awaits() const { return {tallies}; }
  __device__ LocalFlag ops() const { return {tallies + 1}; }
  __device__ LocalFlag tiles_of(int span) const { return {tallies + kFirstSpan + span}; }

  // `passed` is the number of spans that the caller has already seen done.
  template <typename TilesIn>
  __device__ void pass(Gate gate, int& passed, TilesIn tiles_in) const {
    for (; passed < gate.spans; ++passed) tiles_of(passed).wait(watch, tiles_in(passed));
    pass(gate);
  }

  __device__ void pass(Gate gate) const {
    if (gate.awaits) awaits().wait(watch, gate.awaits, Awaited::arrival);
    if (gate.ops) ops().wait(watch, gate.ops);
  }
};

// What runs on the side stream before and after each op beside a fused kernel.
struct Turnstile {
  Watch watch;
  uint64_t* tallies;
  bool follows_an_op;
  int passed;
  Gate gate;
  int tiles[kSpans];
};

template <int = 0>
__global__ void await_tiles(const __grid_constant__ Turnstile at) {
  const Progress progress{at.watch, at.tallies};
  if (at.follows_an_op) progress.ops().raise();
  int passed = at.passed;
  progress.pass(at.gate, passed, [&](int span) { return at.tiles[span]; });
}

struct TiledGemm {
  ncclDataType_t type;
  int tile_rows, tiles_across;
  char* c;
  size_t row_bytes;  // of C; 0 if its rows do not lie end to end
  std::function<void(const FusedTiles&, const std::vector<Command>&)> launch;
};

template <typename Gemm, Backend kBackend>
struct FusedHooks {
  using T = typename Gemm::Element;

  const Wire<kBackend>& wire;
  const FusedProgram<kBackend>& program;
  int n;
  float alpha;

  __device__ float scale() const { return alpha; }
  __device__ int tiles() const { return program.spans[program.span_count - 1].end_tile; }
  __device__ int first_tile(int span) const { return span ? program.spans[span - 1].end_tile : 0; }
  __device__ Progress progress() const {
    return {wire.watch, wire.ledger->tallies + program.first_tally};
  }

  __device__ int span_of(int tile) const {
    int low = 0;
    for (int high = program.span_count - 1; low < high;) {
      const int middle = (low + high) / 2;
      tile < program.spans[middle].end_tile ? high = middle : low = middle + 1;
    }
    return low;
  }

  __device__ Tile tile(int i) const {
    const int s = span_of(i);
    const RowSpan& span = program.spans[s];
    return tile_in_groups<Gemm>(span.first_row, span.rows, n, i - first_tile(s));
  }

  __device__ void before_load(int i) const { progress().pass(program.spans[span_of(i)].to_load); }

  template <typename Crew>
  __device__ TileOutput<T> output(Crew crew, int i) const {
    const RowSpan& span = program.spans[span_of(i)];
    if (span.to_store.awaits || span.to_store.ops) {
      if (crew.thread_rank() == 0) progress().pass(span.to_store);
      crew.sync();
    }
    const TileSum& sum = span.sum;
    return {nullptr, (const T*)sum.addends, sum.count, sum.pitch / sizeof(T), (T*)sum.result};
  }

  template <typename Crew>
  __device__ void after_store(Crew crew, int i) const {
    if (crew.thread_rank() == 0) progress().tiles_of(span_of(i)).raise();
  }

  __device__ void assist(int warp) const {
    if (warp == 0 && blockIdx.x == 0 && threadIdx.x % 32 == 0) receive();
    if (warp == 0 && blockIdx.x == 1 && threadIdx.x % 32 == 0 && puts_apart()) send_on_network();
    if (warp == 1 && (Wire<kBackend>::kStores || blockIdx.x == 0)) send();
  }

  // If so, a put that waits holds up no stores, nor they the put.
  __device__ bool puts_apart() const { return kBackend == Backend::hybrid && gridDim.x > 1; }

  __device__ __forceinline__ void run_alone(const Command& c, int& spans) const {
    progress().pass(c.gate, spans, [&](int s) { return first_tile(s + 1) - first_tile(s); });
    if (c.verb == Command::Verb::ready) wire.ready(c);
    if (c.verb == Command::Verb::drain) wire.drain();
    if (c.verb == Command::Verb::send && !c.by_stores) wire.put(c);
  }

  __device__ void send_on_network() const {
    int spans = 0;
    for (int i = 0; i < program.commands.count; ++i) {
      const Command& c = program.commands.at[i];
      if (c.verb != Command::Verb::await && !c.by_stores) run_alone(c, spans);
    }
  }

  __device__ void receive() const {
    for (int i = 0; i < program.commands.count; ++i) {
      if (program.commands.at[i].verb != Command::Verb::await) continue;
      wire.await(program.commands.at[i]);
      progress().awaits().raise();
    }
  }

  // The blocks share a copy by stores. The first does the rest.
  __device__ void send() const {
    int spans = 0;
    for (int i = 0; i < program.commands.count; ++i) {
      const Command& c = program.commands.at[i];
      const bool is_shared = c.verb == Command::Verb::send && c.by_stores;
      if (c.verb == Command::Verb::await || (!is_shared && blockIdx.x)) continue;
      const Group<ncclCoopWarp> worker = worker_for<ncclCoopWarp>(c);
      if (is_shared ? !worker.count : !c.by_stores && puts_apart()) continue;
      if (threadIdx.x % 32 == 0) run_alone(c, spans);
      if (is_shared) wire.store(worker, c, i);
    }
  }
};

template <typename Gemm, Backend kBackend>
__global__ void __launch_bounds__(Gemm::threads_with_spares, 1)
    fused_gemm(const __grid_constant__ typename Gemm::Problem problem,
               const __grid_constant__ Wire<kBackend> wire,
               const __grid_constant__ FusedProgram<kBackend> program, int n, float alpha) {
  Gemm::run_with(problem, FusedHooks<Gemm, kBackend>{wire, program, n, alpha});
}

// Null if TileGemm would be slow on these matrices. `wire` must outlive the result.
template <typename T, Weights W, Backend kBackend>
std::shared_ptr<TiledGemm> tiled_gemm(const Rank& r, const Wire<kBackend>& wire, Matrices<T> o,
                                      float alpha) {
  using Gemm = TileGemm<128, 256, 4, T, W>;
  if (!Gemm::accepts(o)) return nullptr;
  const auto launch = [&r, &wire, o, alpha](const FusedTiles& rows,
                                            const std::vector<Command>& commands) {
    FusedProgram<kBackend> program{rows, {int(commands.size())}};
    std::copy(commands.begin(), commands.end(), program.commands.at);
    // All blocks must be resident, since each may wait for the others.
    const int tiles = program.spans[program.span_count - 1].end_tile;
    const int sms = r.sm_count - program.spare_sms;
    size_t useful = tiles;
    for (const Command& c : commands) {
      if (c.verb == Command::Verb::send && c.by_stores)
        useful = std::max<size_t>(useful, c.bytes * std::max<int>(c.lanes, 1) / kWarpBytes);
    }
    const int blocks = least<size_t>(useful, sms);
    launch_assisted<Gemm>(fused_gemm<Gemm, kBackend>, blocks, r.stream, Gemm::problem(r, o), wire,
                          program, o.n, alpha);
  };
  const ncclDataType_t type = std::is_same_v<T, bf16> ? ncclBfloat16 : ncclFloat16;
  const size_t row_bytes = o.ldc == size_t(o.n) ? o.n * sizeof(T) : 0;
  return std::make_shared<TiledGemm>(
      TiledGemm{type, Gemm::tile_m, cdiv(o.n, Gemm::tile_n), (char*)o.c, row_bytes, launch});
}

// The same op for `count` of its rows from `first`.
inline Op rows_of(Op op, int64_t first, int64_t count) {
  Axis rows = op.axes[0];
  op.work *= double(count) / rows.extent;
  op.whole.clear();
  for (Access& access : rows.accesses) {
    const Region all = access.of(first, count);
    op.whole.push_back({all.begin, 0, all.bytes, all.pitch, all.end, all.writes});
    access.begin += first * access.stride;
  }
  rows.extent = count;
  op.axes = {rows};
  op.first_row += first;
  op.launch = nullptr;
  return op;
}

// If a queued GEMM makes the rank's own term of the sum, those rows are put off until the other
// terms come, and their tiles do the reduction.
inline bool add_to_gemm(Queue& queue, const Reduction& sum, ncclDataType_t type) {
  const Regions own{region(sum.own, sum.bytes, false)};
  int index = -1;
  for (size_t i = 0; i < queue.ops.size(); ++i) {
    const bool is_later = index < 0 || queue.ops[i].order > queue.ops[index].order;
    if (is_later && conflict(queue.ops[i].regions(), own)) index = i;
  }
  if (index < 0 || !queue.ops[index].tiled || sum.op != ncclSum) return false;
  const Op gemm = queue.ops[index];
  const int64_t row = gemm.tiled->row_bytes, all = gemm.axes[0].extent;
  const int64_t skipped = sum.own - gemm.tiled->c;
  if (gemm.sum.count || gemm.tiled->type != type || !row || skipped % row || sum.bytes % row ||
      size_t(sum.result) % 16 || size_t(sum.addends) % 16) {
    return false;
  }
  const int64_t first = skipped / row - gemm.first_row, count = sum.bytes / row;
  if (first < 0 || first + count > all) return false;

  Op moved = rows_of(gemm, first, count);
  const Regions touched = moved.regions();
  if (sum.result != sum.own && conflict(touched, {region(sum.result, sum.bytes, true)}))
    return false;
  for (const Op& op : queue.ops) {
    if (op.order > gemm.order && op.tiled != gemm.tiled && conflict(op.regions(), touched)) {
      return false;
    }
  }
  for (const Message& m : queue.messages) {
    if (m.order > gemm.order && conflict({region(m.data, m.bytes, !m.sends)}, touched))
      return false;
  }

  const int64_t result = address(sum.result), addends = address(sum.addends), pitch = sum.pitch;
  const int64_t bytes = sum.bytes, end = addends + (sum.count - 1) * pitch + bytes;
  moved.axes[0].accesses.push_back({result, row, row, 0, result + bytes, true});
  moved.axes[0].accesses.push_back({addends, row, row, pitch, end, false});
  moved = rows_of(moved, 0, count);
  moved.sum = {sum.result - skipped, sum.addends - skipped, sum.pitch, sum.count};
  queue.ops.erase(queue.ops.begin() + index);
  if (first) queue.ops.push_back(rows_of(gemm, 0, first));
  if (first + count < all) queue.ops.push_back(rows_of(gemm, first + count, all - first - count));
  queue.add(std::move(moved));
  return true;
}

}  // namespace overlap
}  // namespace cuco

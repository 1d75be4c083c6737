// Tile-fused: a persistent GEMM for K and one for V, whose compute warps send what they have just
// finished. The link is the bottleneck, and idles until K's first wave of tiles ends. The first
// `lead_panels` are therefore computed in narrow tiles, which are slower but finish sooner.
#include <cuco/exchange.cuh>
#include <cuco/gemm.cuh>

using cuco::bf16;

// EVOLVE-BLOCK-START
struct Directive {
  static constexpr auto placement = cuco::Placement::tile_fused;
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::warp;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr int contexts = 1;
  // one of: per_chunk per_tile
  static constexpr auto granularity = cuco::Granularity::per_chunk;
  static inline int panels_per_put = 4;  // one of: 1 2 4 8
  static constexpr int tile_m = 128;  // one of: 64 128
  static constexpr int tile_n = 128;  // one of: 64 128 256
  static constexpr int stages = 6;  // one of: 3 4 6
  static inline int lead_panels = 8;  // one of: 0 4 8 16
  // require: lead_panels == 0 or tile_n > 64  # the lead's tiles are 64 wide
  // require: lead_panels == 0 or panels_per_put <= 4  # its first put must not wait a second wave
  // require: (granularity == per_tile) == (panels_per_put == 1)  # per_tile is the one-panel case
  // require: stages * (tile_m + tile_n) * 128 <= 224 * 1024  # an SM's shared memory
};

using Gemm = cuco::TileGemm<Directive::tile_m, Directive::tile_n, Directive::stages>;
using LeadGemm = cuco::TileGemm<Directive::tile_m, 64, 8>;
using Exchange = cuco::Exchange<Directive>;

static int rows_per_put() { return Directive::panels_per_put * Gemm::tile_m; }

template <typename Body>
__global__ void __launch_bounds__(Body::threads, 1)
    project_and_send(const __grid_constant__ typename Body::Problem problem,
                     const __grid_constant__ Exchange exchange, cuco::Address output,
                     int first_tally, int put_rows) {
  const int decoder = exchange.rank() + exchange.world() / 2;
  const size_t row_bytes = problem.n * sizeof(bf16);
  __shared__ bool completes_chunk;

  Body::run(problem, [&](auto crew, cuco::Tile tile) {
    // Stores can take a tile as it is. A GIN put is contiguous, so it waits for whole rows.
    if (Directive::granularity == cuco::Granularity::per_tile && exchange.by_stores(decoder)) {
      const cuco::Address at = output + tile.row * row_bytes + tile.col * sizeof(bf16);
      exchange.put_tile(crew, decoder, at, at,
                        {tile.cols * sizeof(bf16), size_t(tile.rows), row_bytes});
      return;
    }
    const int chunk = tile.row / put_rows;
    const int chunk_rows = cuco::least(put_rows, problem.m - chunk * put_rows);
    if (crew.thread_rank() == 0) {
      const uint64_t done = exchange.tally(first_tally + chunk).raise(tile.rows * tile.cols);
      completes_chunk = done == uint64_t(chunk_rows) * problem.n;
    }
    crew.sync();
    if (completes_chunk) {
      const cuco::Address at = output + chunk * put_rows * row_bytes;
      exchange.put(crew, decoder, at, at, chunk_rows * row_bytes, chunk);
    }
  });
}

// The tokens from `first` to `end`. Each of their chunks takes a tally, from `first_tally` up.
template <typename Body>
void project(cuco::Rank& r, const Exchange& exchange, const char* weight, const char* output,
             int first, int end, int first_tally) {
  if (first == end) return;
  const int hidden = r.dim("hidden"), width = r.dim("width");
  const cuco::Operands whole{
      r.buffer<bf16>("x"), r.buffer<bf16>(weight), r.buffer<bf16>(output), end, width, hidden};
  const cuco::Address at{r.window(output), size_t(first) * width * sizeof(bf16)};
  cuco::launch_persistent<Body>(project_and_send<Body>, r.sm_count, r.stream,
                                Body::problem(r, whole.rows(first, end - first)), exchange, at,
                                first_tally, rows_per_put());
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int tokens = r.dim("tokens"), chunks = cuco::cdiv(tokens, rows_per_put());
  const int lead = cuco::least(tokens, Directive::lead_panels * Gemm::tile_m);
  const Exchange exchange(r);

  exchange.open(r.stream, 2 * chunks);
  if (r.rank < r.world / 2) {
    project<LeadGemm>(r, exchange, "wk", "k", 0, lead, 0);
    project<Gemm>(r, exchange, "wk", "k", lead, tokens, lead / rows_per_put());
    project<Gemm>(r, exchange, "wv", "v", 0, tokens, chunks);
  }
  exchange.close(r.stream);
}
// EVOLVE-BLOCK-END

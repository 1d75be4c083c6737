// Tile-fused: one persistent kernel, whose compute warps send what they have just finished. No SM
// is set aside for communication, and the link starts after the first wave of tiles. Where the link
// is the bottleneck it pays to shorten that wave: `lead_panels` are computed in half-width tiles.
#include <algorithm>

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
  static constexpr auto granularity = cuco::Granularity::per_tile;
  static inline int panels_per_put = 1;  // one of: 1 2 4 8
  static constexpr int tile_m = 128;  // one of: 64 128
  static constexpr int tile_n = 256;  // one of: 64 128 256
  static constexpr int stages = 4;  // one of: 3 4 6
  static inline int lead_panels = 0;  // one of: 0 2 4 8
  // require: lead_panels == 0 or (tile_n > 64 and panels_per_put < lead_panels)
  // require: (granularity == per_tile) == (panels_per_put == 1)
  // require: stages * (tile_m + tile_n) * 128 <= 224 * 1024
};

using Gemm = cuco::TileGemm<Directive::tile_m, Directive::tile_n, Directive::stages>;
using LeadGemm =
    cuco::TileGemm<Directive::tile_m, std::max(Directive::tile_n / 2, 64), Directive::stages>;
using Exchange = cuco::Exchange<Directive>;

static int rows_per_put() { return Directive::panels_per_put * Gemm::tile_m; }

// Stores can take a tile as it is. A GIN put is contiguous, so it waits for whole rows.
__device__ bool takes_tiles(const Exchange& exchange, int peer) {
  return Directive::granularity == cuco::Granularity::per_tile && exchange.by_stores(peer);
}

// `problem` is the rows from `first_row` on, of `m` in all.
template <typename Body>
__global__ void __launch_bounds__(Body::threads, 1)
    gemm_and_send(const __grid_constant__ typename Body::Problem problem,
                  const __grid_constant__ Exchange exchange, cuco::Address mine, int first_row,
                  int m, int put_rows) {
  const size_t row_bytes = problem.n * sizeof(bf16);
  __shared__ bool completes_chunk;

  Body::run(problem, [&](auto crew, cuco::Tile tile) {
    const int row = first_row + tile.row, chunk = row / put_rows;
    const int chunk_rows = cuco::least(put_rows, m - chunk * put_rows);
    if (crew.thread_rank() == 0) {
      const uint64_t done = exchange.tally(chunk).raise(tile.rows * tile.cols);
      completes_chunk = done == uint64_t(chunk_rows) * problem.n;
    }
    crew.sync();

    for (int i = 0; i < exchange.peers(); ++i) {
      const int peer = exchange.peer(i);
      if (takes_tiles(exchange, peer)) {
        const cuco::Address at = mine + row * row_bytes + tile.col * sizeof(bf16);
        exchange.put_tile(crew, peer, at, at,
                          {tile.cols * sizeof(bf16), size_t(tile.rows), row_bytes});
      } else if (completes_chunk) {
        const cuco::Address at = mine + chunk * put_rows * row_bytes;
        exchange.put(crew, peer, at, at, chunk_rows * row_bytes, chunk);
      }
    }
  });
}

template <typename Body>
void launch_rows(cuco::Rank& r, const Exchange& exchange, int first_row, int rows) {
  if (rows == 0) return;
  const int m = r.dim("m"), n = r.dim("n"), k = r.dim("k");
  const size_t slice = size_t(m) * n;
  bf16* c = r.buffer<bf16>("c") + r.rank * slice;
  const cuco::Operands whole{r.buffer<bf16>("a"), r.buffer<bf16>("b"), c, m, n, k};
  const cuco::Address mine{r.window("c"), r.rank * slice * sizeof(bf16)};
  cuco::launch_persistent<Body>(gemm_and_send<Body>, r.sm_count, r.stream,
                                Body::problem(r, whole.rows(first_row, rows)), exchange, mine,
                                first_row, m, rows_per_put());
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int m = r.dim("m"), lead = cuco::least(m, Directive::lead_panels * Gemm::tile_m);
  const Exchange exchange(r);
  exchange.open(r.stream, cuco::cdiv(m, rows_per_put()));
  launch_rows<LeadGemm>(r, exchange, 0, lead);
  launch_rows<Gemm>(r, exchange, lead, m - lead);
  exchange.close(r.stream);
}
// EVOLVE-BLOCK-END

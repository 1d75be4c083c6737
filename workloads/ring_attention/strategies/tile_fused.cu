// Tile-fused: one persistent kernel. The ring turns head by head, so a tile of queries meets every
// block of its head in one go and its sums never leave the registers. Keys are loaded as soon as
// the count of posts says that their piece is here.
//
// The first head has to wait for all its hops. With `own_first`, a launch of its own attends to the
// rank's own block meanwhile, at the cost of storing the sums once.
//
// `comm_blocks` blocks do nothing but relay the pieces. With none, spare warps of the others do.
#include <algorithm>

#include <cuco/kv_ring.cuh>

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
  static inline int piece_size = 1;  // one of: 1 2 8 16
  static inline int lag = 1;  // one of: 1 2 4
  static inline int own_first = 0;  // one of: 0 1
  static inline int comm_blocks = 0;  // one of: 0 1 4
  // require: (granularity == per_chunk) == (piece_size <= 2)  # heads, or else tiles of keys
  // require: backend != gin or comm_blocks <= 1  # only stores take more blocks
  // require: sync != barrier  # under a barrier nothing arrives before the exchange closes
  // require: not rails_only  # the ring changes rails between nodes
};

using Attention = cuco::TileAttention;
using Exchange = cuco::Exchange<Directive>;

// A block travels in pieces of `piece_size` heads or tiles of keys. In turn t, each rank sends
// piece t - lag * hop of every hop, last hop first. The lag lets a piece arrive before it is due
// to leave, so that the link stays busy. The `early` hops, none or one, come before all turns.
struct Timetable {
  int piece_rows, pieces, lag, early;

  explicit Timetable(const cuco::AttentionOperands& o)
      : piece_rows(Directive::piece_size * (Directive::granularity == cuco::Granularity::per_tile
                                                ? Attention::tile_k
                                                : std::max(o.tokens, 1))),
        pieces(cuco::cdiv(o.block_rows(), piece_rows)),
        lag(Directive::lag),
        early(Directive::own_first) {}

  // How many posts a rank that sends `hops` hops has made once this piece has left.
  __device__ int posts(int piece, int hop, int hops) const {
    if (hop < early) return piece + 1;
    int count = early * pieces;
    for (int h = early; h < hops; ++h) {
      count += min(max(piece + lag * (hop - h) + (h >= hop), 0), pieces);
    }
    return count;
  }
};

template <typename Crew>
__device__ void relay(Crew crew, cuco::Share crews, const Exchange& exchange,
                      const cuco::KvRing& ring, Timetable table, cuco::Span blocks) {
  if (!exchange.by_stores(ring.next)) crews.count = 1;  // a GIN put needs no help
  if (crews.index >= crews.count) return;
  __shared__ bool completes_piece;

  const int first = blocks.first, last = min(ring.sends, first + blocks.count) - 1;
  for (int turn = 0; turn < table.pieces + table.lag * (last - first); ++turn) {
    for (int hop = last; hop >= first; --hop) {
      const int piece = turn - table.lag * (hop - first), row = piece * table.piece_rows;
      if (piece < 0 || piece >= table.pieces) continue;
      if (hop > 0) exchange.await(crew, ring.previous, table.posts(piece, hop - 1, ring.receives));

      const cuco::Span rows{row, cuco::least(table.piece_rows, ring.operands.block_rows() - row)};
#pragma unroll 1
      for (int tensor = 0; tensor < 2; ++tensor) {
        cuco::put_together(exchange, crew, crews, ring.transfer(tensor, hop, rows),
                           2 * piece + tensor);
      }
      crew.sync();  // the crew's stores come before its count, and its last look at the flag too
      if (crew.thread_rank() == 0) {
        completes_piece = exchange.tally(hop * table.pieces + piece).raise() == crews.count;
      }
      crew.sync();
      if (!completes_piece) continue;
      const bool is_last = hop == ring.sends - 1 && piece == table.pieces - 1;
      is_last ? exchange.leave(crew) : exchange.post(crew, ring.next);
    }
  }
}

__global__ void __launch_bounds__(Attention::threads, 1)
    attend_and_relay(const __grid_constant__ Attention::Problem problem,
                     const __grid_constant__ Exchange exchange,
                     const __grid_constant__ cuco::KvRing ring, Timetable table, int comm_blocks) {
  const cuco::Share block = cuco::this_block();
  if (block.index < comm_blocks) {
    return relay(ncclCoopCta(), {block.index, comm_blocks}, exchange, ring, table, problem.blocks);
  }

  int seen = 0;
  const auto gate = [&](auto crew, const cuco::TokenTile& keys) {
    if (keys.block == 0) return false;
    const int piece = (keys.row + keys.rows - 1) / table.piece_rows;
    const int needed = table.posts(piece, keys.block - 1, ring.receives);
    if (needed <= seen) return false;
    exchange.await(crew, ring.previous, seen = needed);
    return true;
  };
  const auto aside = [&](auto crew) {
    if (comm_blocks == 0) relay(crew, block, exchange, ring, table, problem.blocks);
  };
  Attention::run(problem, {block.index - comm_blocks, block.count - comm_blocks}, gate, aside);
}

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::KvRing ring(r);
  const Timetable table(ring.operands);
  const Exchange exchange(r);
  const int comm_blocks = cuco::least(Directive::comm_blocks, r.sm_count - 1);

  exchange.open(r.stream, ring.sends * table.pieces);
  const int all = ring.operands.all_blocks;
  for (const cuco::Span blocks : {cuco::Span{0, table.early}, {table.early, all - table.early}}) {
    if (blocks.count == 0) continue;
    cuco::AttentionOperands part = ring.operands;
    part.blocks = blocks;
    cuco::launch_persistent<Attention>(attend_and_relay, r.sm_count, r.stream,
                                       Attention::problem(r, part), exchange, ring, table,
                                       comm_blocks);
  }
  exchange.close(r.stream);
}
// EVOLVE-BLOCK-END

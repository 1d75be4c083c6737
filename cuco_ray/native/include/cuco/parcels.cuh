// cuco::Parcels: a GEMM's output that travels compressed. Each tile is packed by the warps that
// have just computed it, straight into the *parcel* of its rows, and unpacked as that arrives.
//
//   cuco::Depot depot(r, exchange, "parcels", r.world);
//   const auto parcels = depot.parcels<Gemm>(operands, rows_in_each);
//   exchange.open(r.stream, depot.tallies());
//   Gemm::run(problem, [&](auto crew, cuco::Tile tile) { parcels.ship(crew, tile, peer); });
//   cuco::receive(parcels, peer, there, 0, r.sm_count, r.stream);  // on the peer
//   exchange.close(r.stream);
//
// The depot takes the exchange's tallies and posts. Senders and receivers ask it for the same
// parcels in the same order, and their kernels run in that order. A receiver counts all of a
// sender's parcels, so they all go to the same peers.
#pragma once

#include <stdexcept>

#include <cuco/packet.cuh>
#include <cuco/send_recv.cuh>
#include <cuco/tiles.cuh>

namespace cuco {

template <typename D, typename Gemm>
struct Parcels {
  static_assert(D::sync != Sync::barrier, "a parcel is unpacked before the exchange closes");
  using Parcel = Packet<D::compression, bf16>;

  Exchange<D> exchange;
  Operands operands;
  int rows;  // in each parcel, a multiple of Gemm::tile_m
  int first;  // how many parcels go before these
  // A box has these parcels of one sender, `pitch` apart, at the same place on every rank.
  char* boxes;
  Address boxes_address;
  int box_count;
  size_t box_bytes, pitch;

  // Every thread of the crew calls it. The crew that completes a parcel sends it to `peer`, which
  // may be kEveryPeer.
  template <typename Crew>
  __device__ __forceinline__ void ship(Crew crew, Tile tile, int peer) const {
    __shared__ bool completes_parcel;
    const int index = tile.row / rows, number = first + index;
    const size_t offset = offset_of(exchange.rank(), index);
    const Parcel parcel{boxes + offset, units_in(index)};
    uint64_t* const cursor = exchange.tally(2 * number + 2).word;

    parcel.pack(warps_of(crew), patch(operands.c, tile), first_unit(tile), cursor);
    crew.sync();  // the tile is packed before it is counted
    if (crew.thread_rank() == 0) {
      completes_parcel = exchange.tally(2 * number + 1).raise() == Gemm::tiles(part(index));
    }
    crew.sync();
    if (!completes_parcel) return;

    const Address at = boxes_address + offset;
    const size_t bytes = parcel.bytes(cursor);
    detail::for_peers(exchange, peer,
                      [&](int to) { exchange.put(crew, to, at, at, bytes, number); });
    // Receivers count posts, so these go in order. Earlier parcels never wait for later ones.
    const LocalFlag posted = exchange.tally(0);
    if (crew.thread_rank() == 0) posted.wait(exchange.watch(), number);
    detail::for_peers(exchange, peer, [&](int to) { exchange.post(crew, to); });
    if (crew.thread_rank() == 0) posted.raise();
  }

  // Waits for the parcel that holds the tile, and unpacks the tile to its place in `matrix`.
  template <typename Crew>
  __device__ __forceinline__ void collect(Crew crew, Tile tile, int sender, bf16* matrix) const {
    const int index = tile.row / rows;
    exchange.await(crew, sender, first + index + 1);
    const Parcel parcel{boxes + offset_of(sender, index), units_in(index)};
    parcel.unpack(warps_of(crew), patch(matrix, tile), first_unit(tile), exchange.watch());
  }

  // The most that a parcel can take.
  size_t capacity(int index) const {
    size_t bytes = Parcel::table_bytes(units_in(index));
    for (int i = 0; i < Gemm::tiles(part(index)); ++i) {
      const Tile tile = Gemm::tile(part(index), i);
      bytes += padded(tile.rows * tile.cols * sizeof(bf16));
    }
    return bytes;
  }

 private:
  static constexpr unsigned kTileUnits = cdiv(Gemm::tile_m * Gemm::tile_n, kUnitValues);

  __host__ __device__ Operands part(int index) const {
    return operands.rows(index * rows, least(rows, operands.m - index * rows));
  }
  __host__ __device__ unsigned units_in(int index) const {
    return Gemm::tiles(part(index)) * kTileUnits;
  }
  __device__ unsigned first_unit(Tile tile) const {
    const int across = cdiv(operands.n, Gemm::tile_n);
    return (tile.row % rows / Gemm::tile_m * across + tile.col / Gemm::tile_n) * kTileUnits;
  }
  __device__ size_t offset_of(int sender, int index) const {
    return sender % box_count * box_bytes + index * pitch;
  }
  __device__ Patch<bf16> patch(bf16* matrix, Tile tile) const {
    return {matrix + size_t(tile.row) * operands.n + tile.col, unsigned(tile.cols),
            unsigned(tile.rows), size_t(operands.n)};
  }
};

// Deals out a symmetric scratch buffer. An m x n matrix in one or two sets of parcels takes at most
// (m + 8) * (n + 16) * 9 / 4 bytes of it for each box, in the simulator's small tiles too.
template <typename D>
class Depot {
 public:
  // Rank p's parcels lie in box p % boxes. One box will do if each rank only sends, or only
  // receives from one.
  Depot(const Rank& r, const Exchange<D>& exchange, const char* buffer, int boxes)
      : exchange_(exchange), memory_(r.memory(buffer)), window_(r.window(buffer)), boxes_(boxes) {}

  template <typename Gemm>
  Parcels<D, Gemm> parcels(const Operands& operands, int rows) {
    if (rows <= 0 || rows % Gemm::tile_m) {
      throw std::invalid_argument("a parcel's rows must be a multiple of the tile's");
    }
    char* const data = static_cast<char*>(memory_.data) + used_;
    Parcels<D, Gemm> parcels{exchange_, operands, rows, count_, data, {window_, used_}, boxes_};
    if (const int count = cdiv(operands.m, rows)) {
      parcels.pitch = parcels.capacity(0);
      parcels.box_bytes = (count - 1) * parcels.pitch + parcels.capacity(count - 1);
      count_ += count;
      used_ += boxes_ * parcels.box_bytes;
    }
    if (parcels.pitch >> 32) throw std::length_error("a parcel holds less than 4 GiB");
    if (used_ > memory_.bytes) throw std::length_error("the parcels' scratch buffer is too small");
    return parcels;
  }

  int tallies() const { return 1 + 2 * count_; }

 private:
  const Exchange<D> exchange_;
  const Memory memory_;
  const ncclWindow_t window_;
  const int boxes_;
  int count_ = 0;
  size_t used_ = 0;
};

namespace detail {

template <typename D, typename Gemm>
__global__ void __launch_bounds__(int(Gemm::threads))
    collect_parcels(const __grid_constant__ Parcels<D, Gemm> parcels, int peer, bf16* matrix,
                    size_t stride) {
  const int senders = peer == kEveryPeer ? parcels.exchange.peers() : 1;
  for (int i = blockIdx.x; i < senders * Gemm::tiles(parcels.operands); i += gridDim.x) {
    const int sender = peer == kEveryPeer ? parcels.exchange.peer(i % senders) : peer;
    parcels.collect(ncclCoopCta(), Gemm::tile(parcels.operands, i / senders), sender,
                    matrix + sender * stride);
  }
}

}  // namespace detail

// Unpacks the parcels of `peer`, or of kEveryPeer, as they arrive: rank p's to matrix + p * stride.
// Its blocks wait, so it must not start before this rank's own GEMMs have their SMs.
template <typename D, typename Gemm>
void receive(const Parcels<D, Gemm>& parcels, int peer, bf16* matrix, size_t stride, int blocks,
             cudaStream_t stream) {
  if (parcels.operands.m == 0) return;
  detail::collect_parcels<<<blocks, int(Gemm::threads), 0, stream>>>(parcels, peer, matrix, stride);
}

}  // namespace cuco

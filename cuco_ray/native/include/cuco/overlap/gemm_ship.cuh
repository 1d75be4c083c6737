// A GEMM whose compute warps compress each tile as they finish it, and send whole rows as parcels.
//
//   const auto parcels = depot.parcels<Gemm>(operands, rows_in_each);  // see cuco/parcels.cuh
//   cuco::gemm_ship(r, parcels, peer);                                 // or cuco::kEveryPeer
//   cuco::receive(parcels, sender, c, 0, r.sm_count, r.stream);        // on the peer
//
// An all-gather takes gemm_ship_to_all and receive_from_all. On rails, parcels then go only to
// other nodes, and node-mates get plain tiles by stores, which are quicker than a codec.
#pragma once

#include <cuco/gemm.cuh>
#include <cuco/parcels.cuh>
#include <cuco/relay.cuh>

namespace cuco {

namespace detail {

template <typename D, typename Gemm>
__global__ void __launch_bounds__(Gemm::threads, 1)
    gemm_and_ship(const __grid_constant__ typename Gemm::Problem problem,
                  const __grid_constant__ Parcels<D, Gemm> parcels, int peer) {
  Gemm::run(problem, [&](auto crew, Tile tile) { parcels.ship(crew, tile, peer); });
}

// With the peers known at compile time, the epilogue is far shorter.
template <typename D, typename Gemm>
__global__ void __launch_bounds__(Gemm::threads, 1)
    gemm_and_ship_to_all(const __grid_constant__ typename Gemm::Problem problem,
                         const __grid_constant__ Parcels<D, Gemm> parcels) {
  Gemm::run(problem, [&](auto crew, Tile tile) { parcels.ship(crew, tile, kEveryPeer); });
}

template <typename D, typename Gemm, typename Crew>
__device__ __forceinline__ void share_tile(const Parcels<D, Gemm>& parcels, Crew crew,
                                           Address matrix, Tile tile) {
  const size_t row_bytes = parcels.operands.n * sizeof(bf16);
  put_to_mates(parcels.exchange, crew, matrix + (tile.row * row_bytes + tile.col * sizeof(bf16)),
               {tile.cols * sizeof(bf16), size_t(tile.rows), row_bytes});
}

template <typename D, typename Gemm>
__global__ void __launch_bounds__(Gemm::threads, 1)
    gemm_ship_and_share(const __grid_constant__ typename Gemm::Problem problem,
                        const __grid_constant__ Parcels<D, Gemm> parcels, Address own) {
  Gemm::run(problem, [&](auto crew, Tile tile) {
    parcels.ship(crew, tile, kRailPeers);
    share_tile(parcels, crew, own, tile);
  });
}

template <typename D, typename Gemm>
__global__ void __launch_bounds__(int(Gemm::threads))
    collect_and_share(const __grid_constant__ Parcels<D, Gemm> parcels, Address first,
                      size_t stride) {
  const int senders = parcels.exchange.rail_peers();
  for (int i = blockIdx.x; i < senders * Gemm::tiles(parcels.operands); i += gridDim.x) {
    const int sender = parcels.exchange.peer(i % senders);
    const Address matrix = first + sender * stride * sizeof(bf16);
    const Tile tile = Gemm::tile(parcels.operands, i / senders);
    parcels.collect(ncclCoopCta(), tile, sender,
                    static_cast<bf16*>(ncclGetLocalPointer(matrix.window, matrix.offset)));
    share_tile(parcels, ncclCoopCta(), matrix, tile);
  }
}

inline Address address_in(const Memory& memory, const void* pointer) {
  return {memory.window, size_t(pointer) - size_t(memory.data)};
}

}  // namespace detail

// Computes parcels.operands on r.stream.
template <typename D, typename Gemm>
void gemm_ship(const Rank& r, const Parcels<D, Gemm>& parcels, int peer) {
  if (parcels.operands.m == 0) return;
  launch_persistent<Gemm>(detail::gemm_and_ship<D, Gemm>, r.sm_count, r.stream,
                          Gemm::problem(r, parcels.operands), parcels, peer);
}

// The same for every rank. parcels.operands.c lies in this rank's slice of the symmetric buffer
// `all`.
template <typename D, typename Gemm>
void gemm_ship_to_all(const Rank& r, const Parcels<D, Gemm>& parcels, const Memory& all) {
  if constexpr (Exchange<D>::kMayUseRails) {
    if (parcels.exchange.on_rails() && parcels.operands.m > 0) {
      return launch_persistent<Gemm>(detail::gemm_ship_and_share<D, Gemm>, r.sm_count, r.stream,
                                     Gemm::problem(r, parcels.operands), parcels,
                                     detail::address_in(all, parcels.operands.c));
    }
  }
  if (parcels.operands.m == 0) return;
  launch_persistent<Gemm>(detail::gemm_and_ship_to_all<D, Gemm>, r.sm_count, r.stream,
                          Gemm::problem(r, parcels.operands), parcels);
}

// Fills the same rows of the other ranks' slices, which have `slice` values each, on r.stream.
template <typename D, typename Gemm>
void receive_from_all(const Rank& r, const Parcels<D, Gemm>& parcels, const Memory& all,
                      size_t slice) {
  bf16* const first = parcels.operands.c - r.rank * slice;
  if constexpr (Exchange<D>::kMayUseRails) {
    if (parcels.exchange.on_rails() && parcels.operands.m > 0) {
      detail::collect_and_share<<<r.sm_count, int(Gemm::threads), 0, r.stream>>>(
          parcels, detail::address_in(all, first), slice);
      return;
    }
  }
  receive(parcels, kEveryPeer, first, slice, r.sm_count, r.stream);
}

}  // namespace cuco

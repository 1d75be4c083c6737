// The all-to-all of all_to_all.cuh, compressed: each segment travels as one packet.
//
//   const cuco::PackedRoute<Directive, bf16> packed(r, route, "packets", traffic.parts);
//   exchange.open(r.stream, packed.tallies());
//   cuco::send_segments(exchange, traffic.outgoing(), packed, lane, r.sm_count, stream);
//   exchange.close(stream);
//   cuco::unpack_segments(exchange, traffic.incoming(), packed, r.sm_count, stream);
#pragma once

#include <cuco/all_to_all.cuh>
#include <cuco/packet.cuh>

namespace cuco {

// A route, and a symmetric scratch buffer with an outbox and an inbox of packets for each rank.
// A box takes at most capacity * (row_bytes * 513 / 512 + 17) + 32 * parts bytes.
template <typename D, typename T>
struct PackedRoute {
  static_assert(sizeof(T) > 1, "bytes do not compress");

  Route route;
  Address boxes;
  int world, parts;

  PackedRoute(const Rank& r, const Route& route, const char* buffer, int parts)
      : route(route), boxes{r.window(buffer)}, world(r.world), parts(parts) {
    if (box_bytes() >> 32) throw std::length_error("a box of packets holds less than 4 GiB");
    if (2 * world * box_bytes() > r.memory(buffer).bytes) {
      throw std::length_error("the packets' scratch buffer is too small");
    }
  }

  int tallies() const { return 2 * world * parts; }

  __device__ Address outbox(const Segment& s) const { return place(s.box, s); }
  __device__ Address inbox(int sender, const Segment& s) const { return place(world + sender, s); }

  // A segment's rows in the box `s.box` of `matrix`.
  __device__ Patch<T> values(Address matrix, const Segment& s) const {
    const size_t row = size_t(s.box) * route.capacity + s.row;
    return {local<T>(matrix + row * route.row_bytes),
            unsigned(s.rows * route.row_bytes / sizeof(T))};
  }

  __device__ static Packet<D::compression, T> packet(Address at, const Patch<T>& values) {
    return {local<char>(at), values.units()};
  }

 private:
  static constexpr size_t kPadding = 32;  // of a packet's table and of its last record

  template <typename Value>
  __device__ static Value* local(Address at) {
    return static_cast<Value*>(ncclGetLocalPointer(at.window, at.offset));
  }

  __host__ __device__ size_t row_room() const {
    return padded(route.row_bytes + cdiv(route.row_bytes, 512));
  }
  __host__ __device__ size_t box_bytes() const {
    return route.capacity * row_room() + parts * kPadding;
  }
  __device__ Address place(int box, const Segment& s) const {
    return boxes + (box * box_bytes() + s.row * row_room() + s.part * kPadding);
  }
};

namespace detail {

// All blocks pack each segment, and the last to finish sends it.
template <typename D, typename T>
__global__ void __launch_bounds__(kCodecThreads, 1)
    pack_boxes(const __grid_constant__ Exchange<D> exchange, Segments segments,
               PackedRoute<D, T> packed, int lane) {
  const ncclCoopCta crew;
  for (int i = 0; i < segments.size(); ++i) {
    const Segment s = segments[i];
    const int tally = 2 * (s.box * packed.parts + s.part);
    const Patch<T> values = packed.values(packed.route.src, s);
    const auto packet = packed.packet(packed.outbox(s), values);
    uint64_t* const cursor = exchange.tally(tally).word;

    packet.pack(warps_of(crew, this_block()), values, 0, cursor);
    __syncthreads();  // the block's part is packed before it is counted
    const bool is_last = threadIdx.x == 0 && exchange.tally(tally + 1).raise() == gridDim.x;
    if (!__syncthreads_or(is_last)) continue;
    exchange.put(crew, s.box, packed.inbox(exchange.rank(), s), packed.outbox(s),
                 packet.bytes(cursor), lane + s.part);
  }
}

template <typename D, typename T>
__global__ void __launch_bounds__(kCodecThreads, 1)
    unpack_boxes(Segments segments, PackedRoute<D, T> packed, Watch watch) {
  for (int i = 0; i < segments.size(); ++i) {
    const Segment s = segments[i];
    const Patch<T> values = packed.values(packed.route.dst, s);
    packed.packet(packed.inbox(s.box, s), values)
        .unpack(warps_of(ncclCoopCta(), this_block()), values, 0, watch);
  }
}

}  // namespace detail

// Packs the selected segments of the peers' boxes with `blocks` blocks, and sends each at once.
template <typename D, typename T>
void send_segments(const Exchange<D>& exchange, const Segments& segments,
                   const PackedRoute<D, T>& packed, int lane, int blocks, cudaStream_t stream) {
  const size_t most = packed.route.capacity * packed.route.row_bytes / sizeof(T);
  detail::pack_boxes<<<blocks, codec_threads(most, blocks), 0, stream>>>(
      exchange, segments.but_box(exchange.rank()), packed, lane);
}

// Gives the segments that have arrived the places that they would have had uncompressed.
template <typename D, typename T>
void unpack_segments(const Exchange<D>& exchange, const Segments& segments,
                     const PackedRoute<D, T>& packed, int blocks, cudaStream_t stream) {
  const size_t most = packed.route.capacity * packed.route.row_bytes / sizeof(T);
  detail::unpack_boxes<<<blocks, codec_threads(most, blocks), 0, stream>>>(
      segments.but_box(exchange.rank()), packed, exchange.watch());
}

}  // namespace cuco

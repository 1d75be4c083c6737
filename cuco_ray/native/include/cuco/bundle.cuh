// cuco::Bundle: a dense array that travels compressed, in one put.
//
//   cuco::pack(bundle, values, r.sm_count, stream);
//   bundle.put(exchange, crew, peer, there);   // in a later kernel
//   bundle.unpack(warps, values, watch);       // on the peer, once it has arrived
//
// A bundle holds its own length, so a receiver can pass it on without packing it again.
#pragma once

#include <stdexcept>

#include <cuco/exchange.cuh>
#include <cuco/packet.cuh>

namespace cuco {

// A place in symmetric memory for `count` values: a packet's cursor, and then the packet.
template <Compression kCompression, typename T>
struct Bundle {
  static constexpr size_t kHead = 16;

  char* data;
  Address address;
  unsigned count;

  // `offset` is a multiple of 16.
  Bundle(const Rank& r, const char* buffer, size_t offset, size_t count)
      : data(r.buffer<char>(buffer) + offset), address{r.window(buffer), offset}, count(count) {
    if (capacity(count) >> 32) throw std::length_error("a bundle holds less than 4 GiB");
    if (offset + capacity(count) > r.memory(buffer).bytes) {
      throw std::length_error("a bundle's scratch buffer is too small");
    }
  }

  // A multiple of 16, and at most 48 more than 257/256 of the values' bytes.
  __host__ __device__ static size_t capacity(size_t count) {
    const size_t table = Packet<kCompression, T>::table_bytes(cdiv(count, kUnitValues));
    return kHead + table + padded(count * sizeof(T));
  }

  template <typename D, typename Crew>
  __device__ void put(const Exchange<D>& exchange, Crew crew, int peer, Address there,
                      int lane = 0) const {
    exchange.put(crew, peer, there, address, kHead + packet().bytes(cursor()), lane);
  }

  __device__ __forceinline__ void unpack(Share warps, T* values, const Watch& watch) const {
    packet().unpack(warps, {values, count}, 0, watch);
  }

  __host__ __device__ uint64_t* cursor() const { return reinterpret_cast<uint64_t*>(data); }
  __device__ Packet<kCompression, T> packet() const {
    return {data + kHead, cdiv(count, kUnitValues)};
  }
};

namespace detail {

template <Compression kCompression, typename T>
__global__ void __launch_bounds__(kCodecThreads, 1)
    pack_bundle(Bundle<kCompression, T> bundle, T* values) {
  const Share warps = warps_of(ncclCoopCta(), this_block());
  bundle.packet().pack(warps, {values, bundle.count}, 0, bundle.cursor());
}

}  // namespace detail

template <Compression kCompression, typename T>
void pack(const Bundle<kCompression, T>& bundle, const T* values, int blocks, cudaStream_t stream) {
  cudaMemsetAsync(bundle.cursor(), 0, bundle.kHead, stream);
  detail::pack_bundle<<<blocks, codec_threads(bundle.count, blocks), 0, stream>>>(
      bundle, const_cast<T*>(values));
}

}  // namespace cuco

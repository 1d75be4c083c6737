// Compressed point-to-point transfers on a stream, beside those of send_recv.cuh.
//
//   sender:    cuco::pack(bundle, values, ...);  cuco::send(exchange, bundle, peer, there, ...);
//              cuco::post(exchange, peer, s);
//   receiver:  cuco::receive(exchange, peer, 1, s);  cuco::unpack(bundle, values, ...);
//
// A bundle holds its own length, so a receiver can send it on without packing it again.
#pragma once

#include <stdexcept>

#include <cuco/packet.cuh>
#include <cuco/send_recv.cuh>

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
  }

  // A multiple of 16, and at most 48 more than 257/256 of the values' bytes.
  __host__ __device__ static size_t capacity(size_t count) {
    const size_t table = Packet<kCompression, T>::table_bytes(cdiv(count, kUnitValues));
    return kHead + table + padded(count * sizeof(T));
  }

  __host__ __device__ uint64_t* cursor() const { return reinterpret_cast<uint64_t*>(data); }
  __device__ Packet<kCompression, T> packet() const {
    return {data + kHead, cdiv(count, kUnitValues)};
  }
};

namespace detail {

constexpr int kCodecThreads = 1024;

template <Compression kCompression, typename T>
__global__ void __launch_bounds__(kCodecThreads, 1)
    pack_bundle(Bundle<kCompression, T> bundle, T* values) {
  const Share warps = warps_of(ncclCoopCta(), this_block());
  bundle.packet().pack(warps, {values, bundle.count}, 0, bundle.cursor());
}

template <Compression kCompression, typename T>
__global__ void __launch_bounds__(kCodecThreads, 1)
    unpack_bundle(Bundle<kCompression, T> bundle, T* values, Watch watch) {
  bundle.packet().unpack(warps_of(ncclCoopCta(), this_block()), {values, bundle.count}, 0, watch);
}

template <typename D, typename T>
__global__ void __launch_bounds__(kStoreThreads)
    send_bundle(const __grid_constant__ Exchange<D> exchange, Bundle<D::compression, T> bundle,
                int peer, Address dst, int lane) {
  // One that has missed its deadline has no length yet.
  const size_t bytes =
      least(bundle.kHead + bundle.packet().bytes(bundle.cursor()), bundle.capacity(bundle.count));
  put_together(exchange, ncclCoopCta(), this_block(), {peer, dst, bundle.address, bytes}, lane);
}

// A warp for each unit, as far as `sms` SMs hold them.
struct CodecGrid {
  int blocks, threads;

  CodecGrid(unsigned count, int sms)
      : blocks(least<size_t>(cdiv(count, kUnitValues), sms)),
        threads(least<size_t>(32 * cdiv(count, kUnitValues * blocks), kCodecThreads)) {}
};

}  // namespace detail

template <Compression kCompression, typename T>
void pack(const Bundle<kCompression, T>& bundle, const T* values, int sms, cudaStream_t stream) {
  cudaMemsetAsync(bundle.cursor(), 0, bundle.kHead, stream);
  if (bundle.count == 0) return;
  const detail::CodecGrid grid(bundle.count, sms);
  detail::pack_bundle<<<grid.blocks, grid.threads, 0, stream>>>(bundle, const_cast<T*>(values));
}

template <Compression kCompression, typename T>
void unpack(const Bundle<kCompression, T>& bundle, T* values, const Watch& watch, int sms,
            cudaStream_t stream) {
  if (bundle.count == 0) return;
  const detail::CodecGrid grid(bundle.count, sms);
  detail::unpack_bundle<<<grid.blocks, grid.threads, 0, stream>>>(bundle, values, watch);
}

// Starts one put of as many bytes as the bundle holds. If it goes by stores, `blocks` blocks make
// them.
template <typename D, typename T>
void send(const Exchange<D>& exchange, const Bundle<D::compression, T>& bundle, int peer,
          Address dst, int lane, int blocks, cudaStream_t stream) {
  const bool stores = exchange.by_stores(peer);
  const int threads = stores ? detail::kStoreThreads : detail::kPutThreads;
  detail::send_bundle<D, T>
      <<<stores ? blocks : 1, threads, 0, stream>>>(exchange, bundle, peer, dst, lane);
}

}  // namespace cuco

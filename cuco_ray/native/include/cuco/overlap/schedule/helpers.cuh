// The ops that a collective needs besides its messages: copies, reductions and the codec.
#pragma once

#include <cuco/collectives/reduce_copy.cuh>
#include <cuco/collectives/types.cuh>
#include <cuco/overlap/schedule/wire.cuh>

namespace cuco::overlap {

// An op that goes through `bytes` bytes in order. `launch` gets the first of a piece's and their
// number.
template <typename Launch>
Op bytewise(size_t bytes, size_t grain, const std::vector<Access>& accesses, Launch launch) {
  std::vector<Access> whole;
  for (const Access& a : accesses) {
    const Region all = a.of(0, bytes);
    whole.push_back({all.begin, 0, all.bytes, all.pitch, all.end, all.writes});
  }
  return {Op::Kind::helper,
          double(bytes) * accesses.size(),
          whole,
          {{int64_t(bytes), int64_t(grain), accesses}},
          [=](Piece piece, cudaStream_t stream) {
            if (piece.axis == Piece::kWhole) return launch(0, bytes, stream);
            launch(piece.first, piece.count, stream);
          }};
}

inline Op copy_op(void* to, const void* from, size_t bytes, size_t grain) {
  return bytewise(bytes, grain,
                  {Access::by_byte(to, bytes, true), Access::by_byte(from, bytes, false)},
                  [=](size_t first, size_t count, cudaStream_t stream) {
                    cudaMemcpyAsync((char*)to + first, (const char*)from + first, count,
                                    cudaMemcpyDeviceToDevice, stream);
                  });
}

// `rows` runs of `width` bytes, each end with its own pitch.
inline Op copy_rows_op(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                       size_t rows) {
  const auto by_row = [=](const void* data, int64_t pitch, bool writes) -> Access {
    const int64_t begin = address(data), bytes = width;
    return {begin, pitch, bytes, 0, begin + int64_t(rows - 1) * pitch + bytes, writes};
  };
  Op op = bytewise(rows, 1, {by_row(to, to_pitch, true), by_row(from, from_pitch, false)},
                   [=](size_t first, size_t count, cudaStream_t stream) {
                     cudaMemcpy2DAsync((char*)to + first * to_pitch, to_pitch,
                                       (const char*)from + first * from_pitch, from_pitch, width,
                                       count, cudaMemcpyDeviceToDevice, stream);
                   });
  op.work *= width;
  return op;
}

// `result` becomes `own` combined with `count` addends, in their order.
struct Reduction {
  char* result;
  const char *own, *addends;
  size_t pitch;
  int count;
  size_t bytes;
  ncclRedOp_t op;
};

template <typename T, typename Word>
__device__ void reduce_words(const Reduction& r, size_t begin, size_t end) {
  using W = detail::Wide<T>;
  constexpr int kValues = sizeof(Word) / sizeof(T);
  const size_t stride = size_t(gridDim.x) * blockDim.x * sizeof(Word);
  size_t at = begin + (size_t(blockIdx.x) * blockDim.x + threadIdx.x) * sizeof(Word);
  for (; at < end; at += stride) {
    Word word = *reinterpret_cast<const Word*>(r.own + at);
    T* const narrow = reinterpret_cast<T*>(&word);
    W values[kValues];
#pragma unroll
    for (int v = 0; v < kValues; ++v) values[v] = W(narrow[v]);
    for (int i = 0; i < r.count; ++i) {
      word = *reinterpret_cast<const Word*>(r.addends + i * r.pitch + at);
      detail::with_operator<W>(r.op, [&](auto combine) {
#pragma unroll
        for (int v = 0; v < kValues; ++v) values[v] = combine(values[v], W(narrow[v]));
      });
    }
#pragma unroll
    for (int v = 0; v < kValues; ++v) {
      narrow[v] = T(r.op == ncclAvg ? values[v] / W(r.count + 1) : values[v]);
    }
    *reinterpret_cast<Word*>(r.result + at) = word;
  }
}

template <typename T>
__global__ void reduce_piece(Reduction r, size_t begin, size_t end) {
  const bool is_aligned = (size_t(r.result) | size_t(r.own) | size_t(r.addends) | begin) % 16 == 0;
  const size_t tail = is_aligned ? end / 16 * 16 : begin;
  reduce_words<T, uint4>(r, begin, tail);
  reduce_words<T, T>(r, tail, end);
}

template <typename T>
Op reduce_op(const Reduction& r, size_t grain, int sms) {
  const int64_t addends = address(r.addends), pitch = r.pitch;
  const Access others{addends, 1, 1, pitch, addends + (r.count - 1) * pitch + int64_t(r.bytes),
                      false};
  return bytewise(
      r.bytes, grain,
      {Access::by_byte(r.result, r.bytes, true), Access::by_byte(r.own, r.bytes, false), others},
      [=](size_t first, size_t count, cudaStream_t stream) {
        constexpr int kThreads = 256;
        const int blocks = least<size_t>(cdiv(count, 16 * kThreads), 8 * sms);
        reduce_piece<T><<<blocks, kThreads, 0, stream>>>(r, first, first + count);
      });
}

// Values, and the slots in which each piece of them is packed.
struct Packing {
  char *values, *slots;
  size_t bytes, piece_bytes;
  detail::Format format;

  __host__ __device__ size_t slot_bytes() const {
    return kPacketHead + padded(cdiv(piece_bytes, 2 * kUnitValues) * sizeof(uint32_t)) +
           piece_bytes;
  }
  size_t pieces() const { return cdiv(bytes, piece_bytes); }
};

template <Compression kCompression>
__global__ void clear_slots(Packing p, size_t first, size_t count) {
  for (size_t piece = first + threadIdx.x; piece < first + count; piece += blockDim.x) {
    *reinterpret_cast<uint64_t*>(p.slots + piece * p.slot_bytes()) = 0;
  }
}

// Row y of the grid packs or unpacks piece `first` + y.
template <Compression kCompression, bool kPacks>
__device__ __forceinline__ void code_piece(const Packing& p, size_t first, const Watch& watch) {
  detail::with_format(p.format, [&](auto* type) {
    using T = std::remove_pointer_t<decltype(type)>;
    const size_t piece = first + blockIdx.y, at = piece * p.piece_bytes;
    const unsigned count = least(p.piece_bytes, p.bytes - at) / sizeof(T);
    const Patch<T> patch{reinterpret_cast<T*>(p.values + at), count};
    char* const slot = p.slots + piece * p.slot_bytes();
    const Packet<kCompression, T> packet{slot + kPacketHead, patch.units()};
    const Share warps = warps_of(ncclCoopCta(), this_block());
    if constexpr (kPacks) {
      uint64_t* const length = reinterpret_cast<uint64_t*>(slot);
      packet.pack(warps, patch, 0, length);
      if (blockIdx.x == 0 && threadIdx.x == 0) {
        *(length + 1) = kPacketHead + packet.table_bytes(packet.units);
      }
    } else {
      packet.unpack(warps, patch, 0, watch);
    }
  });
}

template <Compression kCompression>
__global__ void __launch_bounds__(kCodecThreads, 1) pack_pieces(Packing p, size_t first) {
  code_piece<kCompression, true>(p, first, {});
}

template <Compression kCompression>
__global__ void __launch_bounds__(kCodecThreads, 1)
    unpack_pieces(Packing p, size_t first, Watch watch) {
  code_piece<kCompression, false>(p, first, watch);
}

template <Compression kCompression>
Op codec_op(const Packing& p, bool packs, const Rank& r) {
  const int64_t piece = p.piece_bytes, slot = p.slot_bytes(), pieces = p.pieces();
  const int64_t values = address(p.values), slots = address(p.slots);
  const auto launch = [=, sms = r.sm_count, watch = r.watch](Piece part, cudaStream_t stream) {
    if (part.axis == Piece::kWhole) part.first = 0, part.count = pieces;
    const size_t units = cdiv(p.piece_bytes, 2 * kUnitValues);
    const dim3 grid(least<size_t>(cdiv(units, 4), cdiv(sms, part.count)), part.count);
    const int threads = codec_threads(p.piece_bytes / 2, grid.x);
    if (!packs)
      return unpack_pieces<kCompression><<<grid, threads, 0, stream>>>(p, part.first, watch);
    clear_slots<kCompression><<<1, 32, 0, stream>>>(p, part.first, part.count);
    pack_pieces<kCompression><<<grid, threads, 0, stream>>>(p, part.first);
  };
  return {
      Op::Kind::helper,
      3.0 * p.bytes,
      {Access::all_of(p.values, p.bytes, !packs), Access::all_of(p.slots, pieces * slot, packs)},
      {{pieces,
        1,
        {{values, piece, piece, 0, values + int64_t(p.bytes), !packs},
         {slots, slot, slot, 0, slots + pieces * slot, packs}}}},
      launch};
}

}  // namespace cuco::overlap

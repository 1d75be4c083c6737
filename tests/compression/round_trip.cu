// The `patterns` workload by way of a packet, whose size and rounding it asserts. With fp8 the
// output is put right again after that.
#include <cassert>

#include <cuco/packet.cuh>

constexpr auto kCompression = cuco::Compression::COMPRESSION;
constexpr bool kRounds = kCompression == cuco::Compression::fp8;
constexpr int kBlocks = 2, kThreads = 64;

template <typename T>
struct Trip {
  cuco::Patch<T> x, y;
  cuco::Packet<kCompression, T> packet;
  uint64_t* cursor;
  cuco::Watch watch;
  bool is_normal;

  template <typename Act>
  __device__ void for_values(Act act) const {
    for (unsigned v = blockIdx.x * kThreads + threadIdx.x; v < x.values();
         v += kBlocks * kThreads) {
      act(v / x.cols * x.pitch + v % x.cols);
    }
  }
};

__device__ cuco::Share warps() { return cuco::warps_of(ncclCoopCta(), cuco::this_block()); }

template <typename T>
__global__ void pack(Trip<T> trip, cuco::Patch<T> from) {
  trip.packet.pack(warps(), from, 0, trip.cursor);
}

template <typename T>
__global__ void spoil(Trip<T> trip) {
  trip.for_values([&](size_t at) { trip.y.data[at] = T(12345.f); });
}

template <typename T>
__global__ void unpack(Trip<T> trip) {
  const size_t plain = trip.x.values() * sizeof(T), sent = trip.packet.bytes(trip.cursor);
  assert(sent <= cuco::padded(plain) + trip.packet.table_bytes(trip.packet.units));
  if (trip.is_normal && trip.x.values() >= 32 * 1024) {
    constexpr int kLossless = std::is_same_v<T, cuco::bf16> ? 73 : sizeof(T) == 2 ? 92 : 87;
    assert(100 * sent <= plain * (kRounds ? 104 / sizeof(T) + 1 : kLossless) + SLACK);
  }
  trip.packet.unpack(warps(), trip.y, 0, trip.watch);
}

template <typename T>
__device__ bool same_bits(T a, T b) {
  using Bits = std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>;
  return *reinterpret_cast<Bits*>(&a) == *reinterpret_cast<Bits*>(&b);
}

// A value is off by half a step of e4m3 at most: its own, or a denormal's under its unit's peak.
template <typename T>
__global__ void assert_rounded(Trip<T> trip) {
  const auto at = [&](unsigned v) { return v / trip.x.cols * trip.x.pitch + v % trip.x.cols; };
  for (unsigned u = threadIdx.x; u < trip.x.units(); u += blockDim.x) {
    const unsigned first = u * cuco::kUnitValues;
    const unsigned end = cuco::least(first + cuco::kUnitValues, trip.x.values());
    float peak = 0x1p-118f;  // the least scale's
    for (unsigned v = first; v < end; ++v) peak = fmaxf(peak, fabsf(float(trip.x.data[at(v)])));
    for (unsigned v = first; v < end; ++v) {
      const T sent = trip.x.data[at(v)], got = trip.y.data[at(v)];
      const float step = fmaxf(fabsf(float(sent)) / 16, peak * 0x1p-17f);
      assert(same_bits(sent, got) || (step < INFINITY && fabsf(float(got) - float(sent)) <= step));
    }
  }
}

template <typename T>
__global__ void round_off(Trip<T> trip, cuco::Patch<T> to, cuco::Patch<T> from) {
  if constexpr (kRounds) {
    for (unsigned u = warps().index; u < from.units(); u += warps().count) {
      trip.packet.round_off(to, from, u);
    }
  }
}

template <typename T>
__global__ void assert_equal(Trip<T> trip, const T* other) {
  trip.for_values([&](size_t at) { assert(same_bits(trip.y.data[at], other[at])); });
}

template <typename T>
void travel(cuco::Rank& r) {
  const unsigned rows = r.dim("rows"), cols = r.dim("cols");
  const size_t pitch = r.dim("pitch"), skew = r.dim("skew");
  char* const workspace = static_cast<char*>(r.workspace.data);
  const auto patch = [&](T* data) { return cuco::Patch<T>{data + skew, cols, rows, pitch}; };
  const auto x = patch(r.buffer<T>("x")), y = patch(r.buffer<T>("y"));
  const Trip<T> trip{x,
                     y,
                     {workspace + 16, x.units()},
                     reinterpret_cast<uint64_t*>(workspace),
                     r.watch,
                     r.dim("pattern") == 0};
  const auto copy = [&] {
    cudaMemcpyAsync(r.buffer<T>("y"), r.buffer<T>("x"), (skew + rows * pitch) * sizeof(T),
                    cudaMemcpyDeviceToDevice, r.stream);
  };
  const auto send = [&](cuco::Patch<T> from) {
    cudaMemsetAsync(trip.cursor, 0, sizeof *trip.cursor, r.stream);
    pack<<<kBlocks, kThreads, 0, r.stream>>>(trip, from);
    spoil<<<kBlocks, kThreads, 0, r.stream>>>(trip);
    unpack<<<kBlocks, kThreads, 0, r.stream>>>(trip);
  };

  copy();  // for what lies between the rows, which must stay as it is
  send(x);
  if constexpr (kRounds) {
    const auto kept = patch(reinterpret_cast<T*>(workspace + r.workspace.bytes / 2));
    assert_rounded<<<1, kThreads, 0, r.stream>>>(trip);
    round_off<<<kBlocks, kThreads, 0, r.stream>>>(trip, kept, x);
    assert_equal<<<kBlocks, kThreads, 0, r.stream>>>(trip, kept.data);
    send(kept);  // a second trip changes nothing
    assert_equal<<<kBlocks, kThreads, 0, r.stream>>>(trip, kept.data);
    copy();
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int type = r.dim("type");
  (type == 0 ? travel<cuco::bf16> : type == 1 ? travel<__half> : travel<float>)(r);
}

// y[rank] = 2 * x on every rank. Each block packs what it has computed, and the last one sends.
#include <cuco/exchange.cuh>
#include <cuco/packet.cuh>

struct Directive {
  static constexpr auto placement = cuco::Placement::deferred;
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::cta;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr int contexts = 1;
  static constexpr auto granularity = cuco::Granularity::per_peer;  // one of: per_peer
  static constexpr auto compression = cuco::Compression::lossless;  // one of: lossless
};

using Exchange = cuco::Exchange<Directive>;
using Packet = cuco::Packet<Directive::compression, float>;

// Block b's values of an array: one unit.
__device__ cuco::Patch<float> part(float* data, unsigned n) {
  const unsigned first = blockIdx.x * cuco::kUnitValues;
  return {data + first, cuco::least(cuco::kUnitValues, n - first)};
}

__global__ void twice_and_send(Exchange exchange, float* x, float* y, unsigned n, Packet packet,
                               cuco::Address at) {
  ncclCoopCta crew;
  const cuco::Patch<float> from = part(x, n), to = part(y, n);
  for (unsigned i = threadIdx.x; i < to.cols; i += blockDim.x) to.data[i] = 2 * from.data[i];
  crew.sync();
  uint64_t* cursor = exchange.tally(0).word;
  packet.pack(cuco::warps_of(crew), to, blockIdx.x, cursor);
  crew.sync();
  if (!__syncthreads_or(threadIdx.x == 0 && exchange.tally(1).raise() == gridDim.x)) return;
  for (int i = 0; i < exchange.peers(); ++i) {
    exchange.put(crew, exchange.peer(i), at, at, packet.bytes(cursor));
  }
}

__global__ void unpack(Packet packet, float* y, unsigned n, cuco::Watch watch) {
  packet.unpack(cuco::warps_of(ncclCoopCta()), part(y, n), blockIdx.x, watch);
}

extern "C" void cuco_step(cuco::Rank& r) {
  const unsigned n = r.dim("n"), units = cuco::cdiv(n, cuco::kUnitValues);
  const size_t room = Packet::table_bytes(units) + cuco::padded(n * sizeof(float));
  const auto packet = [&](int rank) {
    return Packet{(char*)r.workspace.data + rank * room, units};
  };
  float* y = r.buffer<float>("y");

  const Exchange exchange(r);
  exchange.open(r.stream, 2);
  twice_and_send<<<units, 32, 0, r.stream>>>(exchange, r.buffer<float>("x"), y + r.rank * n, n,
                                             packet(r.rank), {r.workspace.window, r.rank * room});
  exchange.close(r.stream);
  for (int i = 0; i < exchange.peers(); ++i) {
    const int peer = exchange.peer(i);
    unpack<<<units, 32, 0, r.stream>>>(packet(peer), y + peer * n, n, r.watch);
  }
}

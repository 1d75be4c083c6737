// Two ranks hand a small put back and forth. Each is followed by its signal.
#include <cuco/exchange.cuh>

struct Knobs {
  static constexpr int trips = 8;  // one of: 8 72
};

struct Policy {
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::thread;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr int contexts = 1;
};

constexpr size_t kBytes = 4096;

__global__ void ping_pong(const __grid_constant__ cuco::Exchange<Policy> exchange,
                          cuco::Address dst, cuco::Address src) {
  const int peer = 1 - exchange.rank();
  for (int trip = 0; trip < Knobs::trips; ++trip) {
    exchange.await(ncclCoopThread(), peer, trip + exchange.rank());
    exchange.put(ncclCoopThread(), peer, dst, src, kBytes);
    exchange.post(ncclCoopThread(), peer);
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::Exchange<Policy> exchange(r);
  exchange.open(r.stream);
  ping_pong<<<1, 1, 0, r.stream>>>(exchange, {r.window("c"), kBytes}, {r.window("c"), 0});
  exchange.close(r.stream);
}

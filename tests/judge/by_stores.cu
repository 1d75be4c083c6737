// The `shift` workload by stores. One build serves every case: the tests patch `mood`.
#include <cuco/exchange.cuh>

static volatile char mood[] = "mood:-";

struct Directive {
  static constexpr auto placement = cuco::Placement::deferred;
  static constexpr auto backend = cuco::Backend::lsa;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto issuer = cuco::Issuer::cta;
  static constexpr auto ordering = cuco::Ordering::acquire;
  static constexpr auto scope = cuco::Scope::local;
  static constexpr int contexts = 1;
  static constexpr auto granularity = cuco::Granularity::per_peer;
};

__global__ void send(cuco::Exchange<Directive> exchange, cuco::Address to, cuco::Address from,
                     size_t bytes) {
  exchange.put(ncclCoopCta(), exchange.peer(0), to, from, bytes);
}

extern "C" void cuco_step(cuco::Rank& r) {
  const char own = r.rank == 0 ? mood[5] : '-';
  if (own == 'h') return;
  const cuco::Exchange<Directive> exchange(r);
  exchange.open(r.stream);
  const size_t bytes = (r.dim("n") - (own == 'w')) * sizeof(int);
  send<<<1, 256, 0, r.stream>>>(exchange, {r.window("y")}, {r.window("x")}, bytes);
  exchange.close(r.stream);
}

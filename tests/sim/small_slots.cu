// The `shift` workload by the collectives, from plain memory that is larger than their slots.
#include <cuco/collectives.cuh>

struct Directive {
  static constexpr auto backend = cuco::Backend::gin;
  static constexpr auto sync = cuco::Sync::signal;
  static constexpr auto scope = cuco::Scope::world;
  static constexpr auto issuer = cuco::Issuer::warp;
  static constexpr auto ordering = cuco::Ordering::acq_rel;
  static constexpr auto compression = cuco::Compression::COMPRESSION;
  static constexpr int contexts = 1, blocks = 2, threads = 256, unroll = 4, chunks = 1;
};

static cuco::Collectives<Directive> collectives;

extern "C" void cuco_step(cuco::Rank& r) {
  const int n = r.dim("n"), next = (r.rank + 1) % r.world;
  const int previous = (r.rank + r.world - 1) % r.world;
  r.workspace.bytes = (Directive::compression == cuco::Compression::none ? 16 : 80) << 10;
  collectives.bind(r, {"y"});
  collectives.group_start();
  collectives.send(r.buffer<int>("x"), n, ncclInt, next, r.comm, r.stream);
  collectives.recv(r.buffer<int>("y"), n, ncclInt, previous, r.comm, r.stream);
  collectives.group_end();
}

// The `shift` workload in a way that leans on every wait of cuco::Exchange. The first half of the
// numbers is consumed as soon as it is posted, and the second is left to close().
#include <cuco/send_recv.cuh>

enum class Style { put, put_tile, stream };

struct Directive {
  static constexpr auto backend = cuco::Backend::BACKEND;
  static constexpr auto sync = cuco::Sync::SYNC;
  static constexpr auto scope = cuco::Scope::SCOPE;
  static constexpr auto issuer = cuco::Issuer::warp;
  static constexpr auto ordering = cuco::Ordering::acq_rel;
  static constexpr int contexts = backend == cuco::Backend::lsa ? 1 : 2;
};

constexpr Style kStyle = Style::STYLE;
constexpr bool kPosts = Directive::sync != cuco::Sync::barrier;
constexpr int kThreads = 128;
using Exchange = cuco::Exchange<Directive>;

struct Shift {
  const int* x;
  int *staged, *received, *y;
  cuco::Transfer early, late;
  int n, posted, previous;
};

// From the end, so that no thread sends or has received just what it copies.
__device__ void copy_backwards(int* to, const int* from, int count) {
  for (int i = count - 1 - threadIdx.x; i >= 0; i -= blockDim.x) to[i] = from[i];
}

__global__ void copy(int* to, const int* from, int count) { copy_backwards(to, from, count); }

template <typename E>
__global__ void fused(const __grid_constant__ E exchange, Shift s) {
  const ncclCoopCta crew;
  const auto put = [&](const cuco::Transfer& t, int lane) {
    if constexpr (kStyle == Style::put_tile) {
      exchange.put_tile(crew, t.peer, t.dst, t.src, {t.bytes});
    } else {
      exchange.put(crew, t.peer, t.dst, t.src, t.bytes, lane);
    }
  };
  copy_backwards(s.staged, s.x, s.n);
  if constexpr (kPosts) {
    put(s.early, 0);
    exchange.post(crew, s.early.peer);
    exchange.await(crew, s.previous);
    copy_backwards(s.y, s.received, s.posted);
  }
  put(s.late, 1);
  if constexpr (kPosts && kStyle == Style::put_tile) exchange.leave(crew);
}

template <typename E>
void enqueue(const E& exchange, const Shift& s, cudaStream_t stream) {
  if constexpr (kStyle == Style::stream) {
    copy<<<1, kThreads, 0, stream>>>(s.staged, s.x, s.n);
    cuco::send(exchange, s.early, 2, 0, 2, stream);
    cuco::post(exchange, s.early.peer, stream);
    cuco::receive(exchange, s.previous, 1, stream);
    copy<<<1, kThreads, 0, stream>>>(s.y, s.received, s.posted);
    cuco::send(exchange, s.late, 1, 0, 2, stream);
  } else {
    fused<<<1, kThreads, 0, stream>>>(exchange, s);
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int n = r.dim("n"), posted = kPosts ? n / 2 : 0, next = (r.rank + 1) % r.world;
  const size_t split = posted * sizeof(int);
  const cuco::Address staged{r.window("staged")};
  const Shift shift{r.buffer<int>("x"),
                    r.buffer<int>("staged"),
                    r.buffer<int>("received"),
                    r.buffer<int>("y"),
                    {next, {r.window("received")}, staged, split},
                    {next, {r.window("y"), split}, staged + split, n * sizeof(int) - split},
                    n,
                    posted,
                    (r.rank + r.world - 1) % r.world};
  const Exchange exchange(r);
  exchange.open(r.stream);
  enqueue(exchange, shift, r.stream);
  exchange.close(r.stream);
}

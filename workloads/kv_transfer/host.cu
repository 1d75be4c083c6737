// The host-driven step: K and V, then one grouped send to the decode rank. On Hopper, plain_gemm's
// tiles are faster than cuBLAS at this shape.
#include <cuco/plain_gemm.cuh>

using cuco::bf16;

extern "C" void cuco_step(cuco::Rank& r) {
  const int tokens = r.dim("tokens"), hidden = r.dim("hidden"), width = r.dim("width");
  const bool prefills = r.rank < r.world / 2;
  const int partner = (r.rank + r.world / 2) % r.world;
  const size_t count = size_t(tokens) * width;
  bf16 *x = r.buffer<bf16>("x"), *k = r.buffer<bf16>("k"), *v = r.buffer<bf16>("v");

  if (prefills) {
    cuco::plain_gemm(r, {x, r.buffer<bf16>("wk"), k, tokens, width, hidden});
    cuco::plain_gemm(r, {x, r.buffer<bf16>("wv"), v, tokens, width, hidden});
  }
  ncclGroupStart();
  if (prefills) {
    ncclSend(k, count, ncclBfloat16, partner, r.comm, r.stream);
    ncclSend(v, count, ncclBfloat16, partner, r.comm, r.stream);
  } else {
    ncclRecv(k, count, ncclBfloat16, partner, r.comm, r.stream);
    ncclRecv(v, count, ncclBfloat16, partner, r.comm, r.stream);
  }
  ncclGroupEnd();
}

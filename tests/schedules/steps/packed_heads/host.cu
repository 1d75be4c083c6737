// Half of a projection is copied out, packed by tiles of tokens, and sent to the heads' owners.
#include <cuco/blas.cuh>
#include <cuco/step.cuh>

using cuco::bf16;
constexpr int kTile = 32;

struct Layout {
  bf16* data;
  int tokens, share;
};

// The first parameter has the name of the buffer that it points to.
__global__ void pack(Layout packed, const bf16* keys) {
  const int peer = blockIdx.y, first = blockIdx.x * kTile;
  for (int token = first; token < min(first + kTile, packed.tokens); ++token) {
    const bf16* from = keys + (size_t(token) * gridDim.y + peer) * packed.share;
    bf16* to = packed.data + (size_t(peer) * packed.tokens + token) * packed.share;
    for (int i = threadIdx.x; i < packed.share; i += blockDim.x) to[i] = from[i];
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int tokens = r.dim("tokens"), hidden = r.dim("hidden"), width = r.dim("width");
  const int share = r.dim("heads") * r.dim("head_dim");
  bf16 *both = r.buffer<bf16>("both"), *keys = r.buffer<bf16>("keys");
  const Layout packed{r.buffer<bf16>("packed"), tokens, share};
  const size_t row = width * sizeof(bf16);

  cuco::cublas_gemm(r, {r.buffer<bf16>("x"), r.buffer<bf16>("w"), both, tokens, 2 * width, hidden});
  cudaMemcpy2DAsync(keys, row, both + width, 2 * row, row, tokens, cudaMemcpyDeviceToDevice,
                    r.stream);
  pack<<<dim3(cuco::cdiv(tokens, kTile), r.world), 256, 0, r.stream>>>(packed, keys);
  ncclAlltoAll(packed.data, r.buffer<bf16>("y"), size_t(tokens) * share, ncclBfloat16, r.comm,
               r.stream);
}

// A stage's kernel, then a send to the next rank and a receive from the previous one.
#include <cuda_bf16.h>

#include <cuco/step.cuh>

using bf16 = __nv_bfloat16;

// The stage is an RMSNorm. A warp takes one token at a time.
__global__ void rms_norm(const bf16* x, const bf16* gain, bf16* y, int tokens, int hidden) {
  const int warps = gridDim.x * blockDim.y;
  for (size_t token = blockIdx.x * blockDim.y + threadIdx.y; token < tokens; token += warps) {
    float squares = 0;
    for (int i = threadIdx.x; i < hidden; i += 32) {
      const float value = x[token * hidden + i];
      squares += value * value;
    }
    for (int step = 16; step > 0; step /= 2) squares += __shfl_xor_sync(~0u, squares, step);

    const float scale = rsqrtf(squares / hidden + 1e-6f);
    for (int i = threadIdx.x; i < hidden; i += 32) {
      y[token * hidden + i] = float(x[token * hidden + i]) * scale * float(gain[i]);
    }
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int tokens = r.dim("tokens"), hidden = r.dim("hidden");
  const bf16* x = r.buffer<bf16>("x");
  const bf16* gain = r.buffer<bf16>("gain");
  bf16* outgoing = r.buffer<bf16>("outgoing");
  bf16* incoming = r.buffer<bf16>("incoming");

  rms_norm<<<4 * r.sm_count, dim3(32, 8), 0, r.stream>>>(x, gain, outgoing, tokens, hidden);

  const size_t count = size_t(tokens) * hidden;
  const int next = (r.rank + 1) % r.world, previous = (r.rank + r.world - 1) % r.world;
  ncclGroupStart();
  ncclSend(outgoing, count, ncclBfloat16, next, r.comm, r.stream);
  ncclRecv(incoming, count, ncclBfloat16, previous, r.comm, r.stream);
  ncclGroupEnd();
}

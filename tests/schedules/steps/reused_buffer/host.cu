// Each layer's owner broadcasts its weights into the buffer that the last layer has just used.
#include <cuco/blas.cuh>
#include <cuco/step.cuh>

extern "C" void cuco_step(cuco::Rank& r) {
  using cuco::bf16;
  const int tokens = r.dim("tokens"), shard = r.dim("shard"), width = r.world * shard;
  const size_t count = size_t(shard) * width;
  bf16 *x = r.buffer<bf16>("x"), *weights = r.buffer<bf16>("weights");

  for (int layer = 0; layer < r.dim("layers"); ++layer) {
    ncclBroadcast(r.buffer<bf16>("shards") + layer * count, weights, count, ncclBfloat16,
                  layer % r.world, r.comm, r.stream);
    bf16* y = r.buffer<bf16>("y") + size_t(layer) * tokens * shard;
    cuco::cublas_gemm(r, {x, weights, y, tokens, shard, width});
  }
}

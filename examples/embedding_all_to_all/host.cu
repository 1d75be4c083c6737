// An embedding look-up, then an all-to-all from ranks by table to ranks by sample.
#include <cuco/step.cuh>

// Sums the rows that each sample's bag names. A warp takes one sample at a time.
__global__ void pool(const float* table, const int* ids, float* pooled, int batch, int bag,
                     int width) {
  const int warps = gridDim.x * blockDim.y;
  for (size_t sample = blockIdx.x * blockDim.y + threadIdx.y; sample < batch; sample += warps) {
    for (int col = threadIdx.x; col < width; col += blockDim.x) {
      float sum = 0;
      for (int i = 0; i < bag; ++i) sum += table[size_t(ids[sample * bag + i]) * width + col];
      pooled[sample * width + col] = sum;
    }
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const int batch = r.dim("batch"), bag = r.dim("bag"), width = r.dim("width");
  const float* table = r.buffer<float>("table");
  const int* ids = r.buffer<int>("ids");
  float* pooled = r.buffer<float>("pooled");
  float* features = r.buffer<float>("features");

  pool<<<8 * r.sm_count, dim3(32, 8), 0, r.stream>>>(table, ids, pooled, batch, bag, width);

  const size_t share = size_t(batch / r.world) * width;
  ncclAlltoAll(pooled, features, share, ncclFloat, r.comm, r.stream);
}

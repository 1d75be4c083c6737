// Each rank fills its own number of a padded buffer's rows. Nearly all loads are of shared memory.
#include <cuco/step.cuh>

__global__ void correlate(const float* x, float* y, int terms) {
  __shared__ float tile[64];
  float sum = 0;
  for (int first = 0; first + 64 <= terms; first += 64) {
    tile[threadIdx.x] = x[first + threadIdx.x];
    __syncthreads();
    for (int k = 0; k < 64; ++k) sum += tile[k ^ threadIdx.x] * k;
    __syncthreads();
  }
  y[blockIdx.x * 64 + threadIdx.x] = sum;
}

extern "C" void cuco_step(cuco::Rank& r) {
  float* y = r.buffer<float>("y");
  correlate<<<r.dim(r.rank ? "second" : "first"), 64, 0, r.stream>>>(r.buffer<float>("x"), y,
                                                                     r.dim("terms"));
  ncclAllGather(y, r.buffer<float>("all"), r.dim("capacity") * 64, ncclFloat, r.comm, r.stream);
}

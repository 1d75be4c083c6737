// Relaxes until it converges, after a long solve on one GPU. Its sizes name the width first.
#include <mpi.h>
#include <nccl.h>
#include <nvtx3/nvToolsExt.h>

__global__ void relax(const float* from, float* to, float* change, int width) {
  const int x = blockIdx.x * 8 + threadIdx.x, at = (blockIdx.y * 2 + threadIdx.y) * width + x;
  if (x < width) to[at] = from[at] / 2 + 1;
  if (at == 0) *change = 1;
}

int main(int argc, char** argv) {
  int rank, width = 1024, pairs = 512, most_passes = 1000000;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  ncclComm_t comm;
  ncclCommInitRank(&comm, 2, ncclUniqueId(), rank);
  float *from, *to, *both, *change;
  cudaMalloc(&from, width * (pairs + pairs) * sizeof(float));
  cudaMalloc(&to, width * (pairs + pairs) * sizeof(float));
  cudaMalloc(&both, width * (pairs + pairs) * 2 * sizeof(float));
  cudaMalloc(&change, sizeof(float));
  cudaMemset(from, 0, width * (pairs + pairs) * sizeof(float));
  const dim3 grid((width + 7) / 8, pairs), block(8, 2);

  float changed = 1;
  for (int pass = 0; changed == 1 && pass < most_passes; ++pass) {
    cudaMemset(change, 0, sizeof(float));
    relax<<<grid, block>>>(from, to, change, width);
    changed = 0;
    cudaMemcpy(&changed, change, sizeof(float), cudaMemcpyDeviceToHost);
  }

  nvtxEventAttributes_t range = {0};
  range.version = NVTX_VERSION, range.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  range.messageType = NVTX_MESSAGE_TYPE_ASCII, range.message.ascii = "solve";
  nvtxRangePushEx(&range);
  changed = 1;
  const double start = MPI_Wtime();
  for (int pass = 0; changed == 1 && pass < most_passes; ++pass) {
    cudaMemset(change, 0, sizeof(float));
    relax<<<grid, block>>>(from, to, change, width);
    ncclAllGather(to, both, width * (pairs + pairs), ncclFloat, comm, 0);
    changed = 0;
    cudaMemcpy(&changed, change, sizeof(float), cudaMemcpyDeviceToHost);
  }
  nvtxRangePop();
  return MPI_Wtime() < start;
}

// Cuts the GPU into equal sets of SMs, one green context per rank.
#pragma once

#include <vector>

#include "runner/failure.h"

namespace cuco::runner {

struct Partition {
  std::vector<CUgreenCtx> contexts;
  int sm_count;
};

inline Partition partition_device(int device, int ranks, int sm_limit,
                                  const cudaDeviceProp& properties) {
  CUdevResource whole, rest;
  CUCO_DRIVER(cuDeviceGetDevResource, device, &whole, CU_DEV_RESOURCE_TYPE_SM);
  const int step = properties.major >= 9 ? 8 : 2;  // the driver's granularity
  // One SM at least stays free: the link's copies are kernels, and must run even when the ranks
  // fill theirs.
  int share = (whole.sm.smCount - 1) / ranks;
  if (sm_limit > 0 && sm_limit < share) share = sm_limit;

  std::vector<CUdevResource> parts(ranks);
  for (share -= share % step; share > 0; share -= step) {
    unsigned made = ranks;
    CUCO_DRIVER(cuDevSmResourceSplitByCount, parts.data(), &made, &whole, &rest, 0, share);
    if (int(made) < ranks) continue;
    Partition partition{std::vector<CUgreenCtx>(ranks), int(parts[0].sm.smCount)};
    for (int rank = 0; rank < ranks; ++rank) {
      CUdevResourceDesc description;
      CUCO_DRIVER(cuDevResourceGenerateDesc, &description, &parts[rank], 1);
      CUCO_DRIVER(cuGreenCtxCreate, &partition.contexts[rank], description, device,
                  CU_GREEN_CTX_DEFAULT_STREAM);
    }
    return partition;
  }
  throw Failure(kCucoEnvironment, "the ", whole.sm.smCount, " SMs of this GPU cannot be shared by ",
                ranks, " ranks in sets of ", step, ". Use fewer ranks, or topology.kind=sim");
}

}  // namespace cuco::runner

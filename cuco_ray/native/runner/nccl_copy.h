// One node's copy of NCCL. NCCL decides what is near by a host id that each copy of the library
// reads once, so ranks of one process are on different nodes only if they call different copies.
#pragma once

#include <cstdlib>

#include "cuco/rank.h"
#include "runner/failure.h"

#define CUCO_NCCL(copy, function, ...) \
  (copy).check((copy).find<decltype(function)>(#function)(__VA_ARGS__), #function)

namespace cuco::runner {

class NcclCopy {
 public:
  explicit NcclCopy(const std::string& path)
      : library_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (!library_) throw Failure(kCucoEnvironment, "cannot load NCCL: ", dlerror());
  }

  // The first communicator reads the id, so this makes one before the next copy changes it.
  void pose_as(int node) const {
    setenv("NCCL_HOSTID", text("node", node).c_str(), 1);
    ncclComm_t first;
    const int device = 0;
    CUCO_NCCL(*this, ncclCommInitAll, &first, 1, &device);
  }

  template <typename Function>
  Function* find(const char* name) const {
    return symbol<Function>(library_, name);
  }

  void check(ncclResult_t result, const char* call) const {
    if (result == ncclSuccess) return;
    throw Failure(kCucoEnvironment, call,
                  " failed: ", find<decltype(ncclGetErrorString)>("ncclGetErrorString")(result),
                  ": ", find<decltype(ncclGetLastError)>("ncclGetLastError")(nullptr));
  }

 private:
  void* library_;
};

}  // namespace cuco::runner

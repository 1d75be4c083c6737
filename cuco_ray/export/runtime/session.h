// What an export's programs share: one rank of the caller's communicator, its streams and buffers.
#pragma once

#include <cuco/rank.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "spec.h"

namespace cuco::exported {

// The values of the C API's status.
enum Status { kOk, kBadArgument, kUnsupported, kCudaError, kNcclError, kTimeout, kStepError };

struct Error : std::runtime_error {
  Error(Status status, const std::string& message) : runtime_error(message), status(status) {}
  Status status;
};

void check(cudaError_t result, const char* call);
void check(ncclResult_t result, const char* call);
#define CUCO_TRY(call, ...) ::cuco::exported::check(call(__VA_ARGS__), #call)

// Throws unless the NCCL in this process is the release that the step was compiled against.
void require_own_nccl();

// Loads every kernel of the module that holds this one.
void load_kernels(const void* any_kernel);

// What a rank that shares its GPU with other threads is given. The C API's header explains it.
struct SharedGpu {
  const cudaStream_t* streams = nullptr;  // the session's own, and then the side streams
  cublasHandle_t cublas = nullptr;
  std::function<double(double)> most;
};

// Zeroed device memory that is freed with its owner.
class Allocations {
 public:
  explicit Allocations(const Session& session) : session_(session) {}
  ~Allocations() { release(); }
  Allocations(const Allocations&) = delete;

  // Collective if it is symmetric. Where NCCL has no windows, `window` stays null.
  Memory take(size_t bytes, bool symmetric);
  void release();

 private:
  const Session& session_;
  std::vector<Memory> symmetric_, plain_;
};

class Session {
 public:
  Session();
  ~Session();
  Session(const Session&) = delete;

  // These four are collective.
  void join(const ncclUniqueId& id, int rank, int world);
  void open(ncclComm_t comm, const StepSpec& spec, int sms, const SharedGpu& shared);
  void allocate(const char* name, size_t bytes, bool symmetric);
  double most(double value);  // over all ranks, so it is a barrier too

  // Waits for this rank's work.
  void synchronize() const;

  // Whether the caller passes the buffer's address with each step.
  bool takes_pointer(const BufferSpec& buffer) const {
    return buffer.lent || (all_by_pointer && (buffer.is_read || buffer.is_result));
  }
  // What programs see of a buffer from now on.
  void show(const char* name, const Memory& memory) { buffers_[name] = memory; }
  Memory owned(const char* name) const;  // empty unless it was allocated here
  // Returns the buffers' bytes at these sizes. Throws if they break one of the workload's rules.
  // The first call makes the process groups, and is collective.
  Bytes resize(const StepSpec& spec, const Sizes& sizes);

  int64_t dim(const char* name) const;
  Memory memory(const char* name) const;
  cublasHandle_t cublas() const { return cublas_; }
  void reset_cublas(cudaStream_t on);
  CUtensorMap tensor_map(CUtensorMapDataType type, const void* base, uint64_t rows, uint64_t cols,
                         uint64_t row_bytes, uint32_t box_rows, uint32_t box_cols,
                         CUtensorMapSwizzle swizzle) const;

  int rank = 0, world = 1, ranks_per_node = 1, sm_count = 0;
  bool all_by_pointer = false;
  std::string device_name;
  ncclComm_t comm = nullptr, node_comm = nullptr;
  std::vector<ProcessGroup> groups;
  ncclCommProperties_t offered = NCCL_COMM_PROPERTIES_INITIALIZER;
  cudaStream_t stream = nullptr;  // for everything but the caller's steps
  std::vector<cudaStream_t> side_streams;
  std::vector<cudaEvent_t> events;

 private:
  void make_streams();
  void make_or_check_groups(const std::vector<GroupSpec>& wanted);

  std::map<std::string, int64_t, std::less<>> dims_;
  std::map<std::string, Memory, std::less<>> buffers_, owned_;
  SharedGpu shared_;
  Allocations allocations_{*this};
  ncclComm_t own_comm_ = nullptr;
  cublasHandle_t cublas_ = nullptr;
  Memory cublas_workspace_, vote_;
};

}  // namespace cuco::exported

#include "session.h"

#include <cuco/detail/rank_resources.h>

#include <algorithm>
#include <atomic>

namespace cuco::exported {
namespace {

constexpr size_t kSpareBytes = 4096;  // so that no allocation is empty

// A step may keep state in globals, which belong to one rank.
std::atomic<bool> taken{false};

// Calls the driver through the runtime, so that the library links on a machine without one.
template <typename Function, typename... Arguments>
void driver(const char* name, Arguments... arguments) {
  void* function = nullptr;
  CUCO_TRY(cudaGetDriverEntryPointByVersion, name, &function, 12050, cudaEnableDefault, nullptr);
  if (!function) throw Error(kUnsupported, "the driver must be for CUDA 12.5 or later");
  if (const CUresult result = reinterpret_cast<Function*>(function)(arguments...)) {
    throw Error(kCudaError, std::string(name) + " failed with error " + std::to_string(result));
  }
}
#define CUCO_DRIVER(call, ...) driver<decltype(call)>(#call, __VA_ARGS__)

template <typename Map>
const auto& look_up(const Map& map, const char* name) {
  if (auto found = map.find(name); found != map.end()) return found->second;
  throw Error(kStepError, std::string("the workload has no '") + name + "'");
}

}  // namespace

void check(cudaError_t result, const char* call) {
  if (result) throw Error(kCudaError, std::string(call) + ": " + cudaGetErrorString(result));
}

void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  throw Error(kNcclError, std::string(call) + ": " + ncclGetErrorString(result) + ". " +
                              ncclGetLastError(nullptr));
}

void require_own_nccl() {
  int loaded = 0;
  CUCO_TRY(ncclGetVersion, &loaded);
  if (loaded / 100 == NCCL_VERSION_CODE / 100) return;
  throw Error(kUnsupported, "this process has loaded NCCL " + std::to_string(loaded) +
                                ", but the step was built against " +
                                std::to_string(NCCL_VERSION_CODE) + "; see README.md");
}

// A kernel that is loaded at its first launch waits for the running ones, which may wait for it.
void load_kernels(const void* any_kernel) {
  cudaFunction_t any;
  CUCO_TRY(cudaGetFuncBySymbol, &any, any_kernel);
  CUmodule module;
  CUCO_DRIVER(cuFuncGetModule, &module, any);
  unsigned count = 0;
  CUCO_DRIVER(cuModuleGetFunctionCount, &count, module);
  std::vector<CUfunction> kernels(count);
  CUCO_DRIVER(cuModuleEnumerateFunctions, kernels.data(), count, module);
  for (CUfunction kernel : kernels) CUCO_DRIVER(cuFuncLoad, kernel);
}

// Zeroed before it is registered, and so before any peer can write to it.
Memory Allocations::take(size_t bytes, bool symmetric) {
  void* data;
  const size_t whole = bytes + kSpareBytes;
  symmetric = symmetric && session_.offered.deviceApiSupport;
  symmetric ? CUCO_TRY(ncclMemAlloc, &data, whole) : CUCO_TRY(cudaMalloc, &data, whole);
  Memory& memory = (symmetric ? symmetric_ : plain_).emplace_back(Memory{data, bytes});
  CUCO_TRY(cudaMemsetAsync, data, 0, whole, session_.stream);
  CUCO_TRY(cudaStreamSynchronize, session_.stream);
  if (!symmetric) return memory;
  CUCO_TRY(ncclCommWindowRegister, session_.comm, data, whole, &memory.window,
           NCCL_WIN_COLL_SYMMETRIC);
  return memory;
}

void Allocations::release() {
  for (const Memory& memory : symmetric_) {
    if (memory.window) ncclCommWindowDeregister(session_.comm, memory.window);
    ncclMemFree(memory.data);
  }
  for (const Memory& memory : plain_) cudaFree(memory.data);
  symmetric_.clear();
  plain_.clear();
}

Session::Session() {
  if (taken.exchange(true)) {
    throw Error(kUnsupported, "this process already holds the step; use one process per rank");
  }
}

Session::~Session() {
  if (comm) cudaDeviceSynchronize();
#ifdef CUCO_CUBLAS
  if (cublas_ && !shared_.cublas) cublasDestroy(cublas_);
#endif
  allocations_.release();
  for (cudaEvent_t event : events) cudaEventDestroy(event);
  if (!shared_.streams) {
    for (cudaStream_t side : side_streams) cudaStreamDestroy(side);
    if (stream) cudaStreamDestroy(stream);
  }
  for (const ProcessGroup& group : groups) ncclCommDestroy(group.comm);
  if (node_comm) ncclCommDestroy(node_comm);
  if (own_comm_) ncclCommDestroy(own_comm_);
  taken = false;
}

void Session::join(const ncclUniqueId& id, int rank, int world) {
  CUCO_TRY(ncclCommInitRank, &own_comm_, world, id, rank);
  comm = own_comm_;
}

void Session::open(ncclComm_t given, const StepSpec& spec, int sms, const SharedGpu& shared) {
  shared_ = shared;
  if (!(comm = given)) throw Error(kBadArgument, "the communicator is null");
  CUCO_TRY(ncclCommUserRank, comm, &rank);
  CUCO_TRY(ncclCommCount, comm, &world);
  int device;
  CUCO_TRY(cudaGetDevice, &device);
  cudaDeviceProp properties;
  CUCO_TRY(cudaGetDeviceProperties, &properties, device);
  device_name = properties.name;
  sm_count = properties.multiProcessorCount;
  for (int limit : {sms, spec.most_sms}) sm_count = limit ? std::min(sm_count, limit) : sm_count;

  make_streams();
  for (int i = 0; i < kEvents; ++i) {
    cudaEvent_t event;
    CUCO_TRY(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    events.push_back(event);
  }
  vote_ = allocations_.take(sizeof(double), false);
#ifdef CUCO_CUBLAS
  cublas_ = shared.cublas;
  if (!cublas_ && cublasCreate(&cublas_)) throw Error(kCudaError, "cuBLAS does not start");
  cublas_workspace_ = allocations_.take(detail::kCublasWorkspaceBytes, false);
#endif

  CUCO_TRY(ncclCommQueryProperties, comm, &offered);
  ranks_per_node = std::max(ncclTeamLsa(comm).nRanks, 1);
  const int node = rank / ranks_per_node;
  if (spec.node_comm) CUCO_TRY(ncclCommSplit, comm, node, rank, &node_comm, nullptr);
  dims_ = {{"world", world}, {"nodes", world / ranks_per_node}, {"ranks_per_node", ranks_per_node}};
}

void Session::make_streams() {
  if (shared_.streams) {
    stream = shared_.streams[0];
    side_streams.assign(shared_.streams + 1, shared_.streams + 1 + kSideStreams);
    return;
  }
  int least_urgent, most_urgent;
  CUCO_TRY(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  CUCO_TRY(cudaDeviceGetStreamPriorityRange, &least_urgent, &most_urgent);
  for (int i = 0; i < kSideStreams; ++i) {
    cudaStream_t side;
    CUCO_TRY(cudaStreamCreateWithPriority, &side, cudaStreamNonBlocking, most_urgent);
    side_streams.push_back(side);
  }
}

void Session::allocate(const char* name, size_t bytes, bool symmetric) {
  owned_[name] = allocations_.take(bytes, symmetric);
}

// A shared device may hold a kernel of another rank's that waits for this rank's next call.
void Session::synchronize() const {
  if (!shared_.streams) return CUCO_TRY(cudaDeviceSynchronize);
  for (cudaStream_t side : side_streams) CUCO_TRY(cudaStreamSynchronize, side);
  CUCO_TRY(cudaStreamSynchronize, stream);
}

double Session::most(double value) {
  if (shared_.most) return synchronize(), shared_.most(value);
  CUCO_TRY(cudaMemcpyAsync, vote_.data, &value, sizeof value, cudaMemcpyHostToDevice, stream);
  CUCO_TRY(ncclAllReduce, vote_.data, vote_.data, 1, ncclDouble, ncclMax, comm, stream);
  CUCO_TRY(cudaMemcpyAsync, &value, vote_.data, sizeof value, cudaMemcpyDeviceToHost, stream);
  CUCO_TRY(cudaStreamSynchronize, stream);
  return value;
}

Memory Session::owned(const char* name) const {
  const auto found = owned_.find(name);
  return found == owned_.end() ? Memory{} : found->second;
}

Bytes Session::resize(const StepSpec& spec, const Sizes& sizes) {
  for (size_t i = 0; i < sizes.size(); ++i) dims_[spec.dims[i]] = sizes[i];
  const Bytes bytes = spec.bytes(*this);
  make_or_check_groups(spec.groups(*this));
  return bytes;
}

void Session::make_or_check_groups(const std::vector<GroupSpec>& wanted) {
  for (size_t g = 0; g < wanted.size(); ++g) {
    const auto [name, size, stride] = wanted[g];
    const auto refuse = [&, name = name](const std::string& why) {
      throw Error(kBadArgument, std::string("the sizes make the group ") + name + why);
    };
    if (g < groups.size()) {
      if (size != groups[g].size || stride != groups[g].stride) refuse(" differ from create's");
      continue;
    }
    if (std::min(size, stride) < 1 || std::max(size, stride) > world || world % (size * stride)) {
      refuse(" " + std::to_string(size) + " ranks that are " + std::to_string(stride) +
             " apart, and such groups do not fill a world of " + std::to_string(world));
    }
    ProcessGroup group = ProcessGroup::around(rank, size, stride, name);
    CUCO_TRY(ncclCommSplit, comm, group.first, rank, &group.comm, nullptr);
    groups.push_back(group);
  }
}

int64_t Session::dim(const char* name) const { return look_up(dims_, name); }

Memory Session::memory(const char* name) const { return look_up(buffers_, name); }

void Session::reset_cublas([[maybe_unused]] cudaStream_t on) {
#ifdef CUCO_CUBLAS
  detail::reset_cublas(cublas_, on, cublas_workspace_, sm_count);
#endif
}

CUtensorMap Session::tensor_map(CUtensorMapDataType type, const void* base, uint64_t rows,
                                uint64_t cols, uint64_t row_bytes, uint32_t box_rows,
                                uint32_t box_cols, CUtensorMapSwizzle swizzle) const {
  const auto encode = [](auto... given) { CUCO_DRIVER(cuTensorMapEncodeTiled, given...); };
  return detail::matrix_map(encode, type, base, rows, cols, row_bytes, box_rows, box_cols, swizzle);
}

}  // namespace cuco::exported

#include "runner/rank_context.h"

#include <algorithm>

#include "cuco/detail/rank_resources.h"
#include "runner/kernels.h"

namespace cuco::runner {
namespace {

cudaStream_t make_stream(CUgreenCtx context, int priority) {
  cudaStream_t stream;
  if (context) {
    CUCO_DRIVER(cuGreenCtxStreamCreate, &stream, context, CU_STREAM_NON_BLOCKING, priority);
  } else {
    CUCO_CHECK(cudaStreamCreateWithPriority, &stream, cudaStreamNonBlocking, priority);
  }
  return stream;
}

// The rank's own kernels fetch its inputs from the judge's arrays, and leave its outputs there.
void reach_device_0() {
  if (cudaDeviceEnablePeerAccess(0, 0) == cudaErrorPeerAccessAlreadyEnabled) cudaGetLastError();
  check(cudaGetLastError(), "cudaDeviceEnablePeerAccess");
}

Watch make_watch(double deadline_s) {
  Watch watch{uint64_t(deadline_s * 1e9), nullptr, nullptr};
  CUCO_CHECK(cudaMalloc, &watch.tripped, sizeof *watch.tripped);
  CUCO_CHECK(cudaMemset, watch.tripped, 0, sizeof *watch.tripped);
  CUCO_CHECK(cudaHostAlloc, &watch.fault, sizeof *watch.fault, cudaHostAllocMapped);
  *watch.fault = {};
  return watch;
}

uint64_t* make_mapped_word() {
  uint64_t* word;
  CUCO_CHECK(cudaHostAlloc, &word, sizeof *word, cudaHostAllocMapped);
  *word = 0;
  return word;
}

}  // namespace

RankContext::RankContext(const CucoGroup& group, const RankPlacement& placement, int rank)
    : placement(placement),
      nccl(placement.nccl_of(rank)),
      rank(rank),
      world(group.nodes * group.ranks_per_node),
      ranks_per_node(group.ranks_per_node),
      sm_count(placement.share_of(rank).sm_count),
      workspace_bytes(group.workspace_bytes) {
  const GpuShare& share = placement.share_of(rank);
  CUCO_CHECK(cudaSetDevice, share.device);
  if (share.device != 0) reach_device_0();
  stream = make_stream(share.context, 0);
  for (cudaStream_t& side : side_streams) side = make_stream(share.context, -1);
  for (cudaEvent_t& event : events) {
    CUCO_CHECK(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
  }
  steps_enqueued = make_mapped_word();
  warm_up();
  watch = make_watch(group.wait_deadline_s);
  CUCO_CHECK(cudaMalloc, &wait_log, sizeof *wait_log);
  timer.allocate();

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  // The one setting that reaches a NET plugin: it picks the emulated wire.
  if (placement.emulated) config.trafficClass = rank;
  CUCO_NCCL(nccl, ncclCommInitRankConfig, &comm, world, placement.id, rank, &config);
  CUCO_NCCL(nccl, ncclCommSplit, comm, rank / ranks_per_node, rank, &node_comm, nullptr);
  CUCO_NCCL(nccl, ncclCommQueryProperties, comm, &fabric);

  if (cublasCreate(&cublas) != CUBLAS_STATUS_SUCCESS) {
    throw Failure(kCucoEnvironment, "cuBLAS does not start");
  }
  cublas_workspace = allocate(detail::kCublasWorkspaceBytes, false);
  token = allocate(sizeof(int), false);
  meet_other_nodes();  // NCCL connects at a collective's first use
}

void RankContext::warm_up() const {
  enqueue_await_host(steps_enqueued, 0, 0, stream);
  for (cudaStream_t side : side_streams) {
    enqueue_hold(0.05, stream);
    CUCO_CHECK(cudaEventRecord, events[0], stream);
    CUCO_CHECK(cudaStreamWaitEvent, side, events[0], 0);
    enqueue_hold(0.2, side);
  }
}

Memory RankContext::allocate(size_t bytes, bool symmetric) const {
  Memory memory{nullptr, bytes, nullptr};
  if (!symmetric) {
    CUCO_CHECK(cudaMalloc, &memory.data, bytes);
    return memory;
  }
  CUCO_NCCL(nccl, ncclMemAlloc, &memory.data, bytes);
  CUCO_NCCL(nccl, ncclCommWindowRegister, comm, memory.data, bytes, &memory.window,
            NCCL_WIN_COLL_SYMMETRIC);
  return memory;
}

void RankContext::add_process_group(const char* name, int size, int stride) {
  ProcessGroup group =
      ProcessGroup::around(rank, size, stride, group_names.emplace_back(name).c_str());
  CUCO_NCCL(nccl, ncclCommSplit, comm, group.first, rank, &group.comm, nullptr);
  groups.push_back(group);
  // NCCL connects at a collective's first use. On a shared GPU, that could wait for ever behind the
  // kernel of a rank that has connected sooner, so it is left to the dry run.
  if (placement.emulated) return;
  CUCO_NCCL(nccl, ncclAllReduce, token.data, token.data, 1, ncclInt, ncclMax, group.comm, stream);
  CUCO_CHECK(cudaStreamSynchronize, stream);
}

Scratch RankContext::take_scratch() {
  if (spare_scratch.empty()) {
    spare_scratch.push_back({allocate(workspace_bytes, true), allocate(kControlBytes, true)});
  }
  const Scratch scratch = spare_scratch.back();
  spare_scratch.pop_back();
  for (const Memory& memory : {scratch.workspace, scratch.control}) {
    CUCO_CHECK(cudaMemsetAsync, memory.data, 0, memory.bytes, stream);
  }
  return scratch;
}

ncclDevComm RankContext::create_dev_comm(int signal_contexts) const {
  ncclDevComm dev_comm{};
  if (!fabric.deviceApiSupport) return dev_comm;  // host collectives are all that runs here
  const auto gin = placement.wants_gin ? detail::GinOffer::of(fabric) : detail::GinOffer{};
  ncclDevCommRequirements needs = detail::dev_comm_requirements(
      world, sm_count, gin, GinResources::of(signal_contexts, ranks_per_node));
  needs.lsaMultimem = detail::uses_multimem(fabric.multimemSupport);
  CUCO_NCCL(nccl, ncclDevCommCreate, comm, &needs, &dev_comm);
  detail::share_lsa_barriers(needs, dev_comm);
  return dev_comm;
}

void RankContext::enqueue_rendezvous() const try {
  CUCO_NCCL(nccl, ncclAllReduce, token.data, token.data, 1, ncclInt, ncclMax, comm, stream);
} catch (const Failure& failure) {
  throw Failure(kCucoCrash, failure.what());  // a step may have broken the communicator
}

void RankContext::meet_other_nodes() const {
  if (placement.emulated) return;
  enqueue_rendezvous();
  CUCO_CHECK(cudaStreamSynchronize, stream);
}

int RankContext::lane_of(cudaStream_t other) const {
  if (other == stream) return kCucoStream;
  return 1 + (std::find(side_streams.begin(), side_streams.end(), other) - side_streams.begin());
}

bool RankContext::owns(cudaStream_t other) const {
  return other == stream || std::count(side_streams.begin(), side_streams.end(), other);
}

}  // namespace cuco::runner

// What a rank keeps from one candidate to the next: streams, communicators, buffers.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "cuco/rank.h"
#include "cuco/wait_log.h"
#include "runner/event_timer.h"
#include "runner/placement.h"

namespace cuco::runner {

// A program's symmetric memory. Registering it is slow, so the next program inherits it, zeroed.
struct Scratch {
  Memory workspace, control;
};

// Only the rank's own thread calls it. Whatever registers memory is collective.
struct RankContext {
  RankContext(const CucoGroup& group, const RankPlacement& placement, int rank);

  void warm_up() const;  // uses each of its streams
  Memory allocate(size_t bytes, bool symmetric) const;
  void add_process_group(const char* name, int size, int stride);
  Scratch take_scratch();
  ncclDevComm create_dev_comm(int signal_contexts) const;

  // Holds `stream` until every rank's has come as far, by an all-reduce.
  void enqueue_rendezvous() const;
  // The same for the calling thread, where other processes have ranks too.
  void meet_other_nodes() const;

  // Whether `stream` is this rank's to launch on.
  bool owns(cudaStream_t stream) const;
  int lane_of(cudaStream_t stream) const;  // as in CucoSpan

  const RankPlacement& placement;
  const NcclCopy& nccl;
  const int rank, world, ranks_per_node, sm_count;
  const size_t workspace_bytes;

  cudaStream_t stream;
  std::array<cudaStream_t, kSideStreams> side_streams;
  std::array<cudaEvent_t, kEvents> events;
  ncclComm_t comm, node_comm;
  ncclCommProperties_t fabric = NCCL_COMM_PROPERTIES_INITIALIZER;
  Memory token;  // what a rendezvous reduces
  cublasHandle_t cublas;
  Memory cublas_workspace;
  Watch watch;
  WaitLog* wait_log;  // what watch.log is in a traced round
  EventTimer timer;
  volatile uint64_t* steps_enqueued;  // mapped host memory
  // For any thread to read: the library call that the step is in, and how many it has made.
  std::atomic<const char*> host_call = nullptr;
  std::atomic<int> calls_made = 0;

  std::map<std::string, Memory, std::less<>> buffers;
  std::vector<ProcessGroup> groups;
  std::list<std::string> group_names;
  std::vector<Scratch> spare_scratch;
};

}  // namespace cuco::runner

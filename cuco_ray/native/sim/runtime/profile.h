// The modelled hardware, from configs/hardware, and the scale of the shape that is timed.
#pragma once

#include <map>
#include <string>

#include "runner/abi.h"
#include "sim/runtime/clock.h"

namespace cuco::sim {

// Costs are picoseconds for one flop or byte at `sim_dims`, which stands for many at `dims`.
struct Profile {
  std::string name;
  int nodes, ranks_per_node, world;
  int lsa_ranks;  // so many ranks share an NVLink: a node's, unless the preflight found otherwise
  bool has_windows, has_gin, has_multimem;
  bool rails_only;  // GIN joins only ranks that have the same place in their nodes
  bool cross_nic;  // whether NCCL offers GIN between all ranks, which it may do even then
  size_t workspace_bytes;

  int sm_count, threads_per_sm, blocks_per_sm;
  size_t shared_per_sm, shared_per_block;
  double clock_ghz;

  double tensor_flop, scalar_flop;  // on one SM
  double flops_per_fed_byte;  // what a tile must do with each byte to keep the tensor cores busy
  double sm_byte, sm_peer_byte;  // one SM's loads and stores, on its own GPU and on a peer
  double memory_byte, node_byte, link_byte;  // the rank's memory, its NVLink and its wire
  Time launch, graph_launch, link_latency, proxy;
  int blas_idle_sms;

  int collective_blocks;
  Time collective_start;
  double collective_node_byte, collective_link_byte;

  double step_flops;  // what the workload declares at `sim_dims`; 0 if nothing

  // Empty where the shape that runs stands for no other.
  using Sizes = std::map<std::string, int64_t>;
  Sizes sim_dims, timed_dims, sim_bytes, timed_bytes;  // the bytes are each buffer's
  double byte_scale, flop_scale;
  Sizes access_scales;  // by kernel, for those that the number of their accesses bounds

  void read(const CucoGroup& group);
  bool same_node(int a, int b) const { return a / lsa_ranks == b / lsa_ranks; }
};

inline Profile profile;

}  // namespace cuco::sim

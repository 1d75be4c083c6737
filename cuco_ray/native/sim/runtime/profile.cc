#include "sim/runtime/profile.h"

#include <cstring>

#include "sim/runtime/failure.h"

namespace cuco::sim {

void Profile::read(const CucoGroup& group) {
  const auto option = [&](const char* key) {
    const size_t length = std::strlen(key);
    for (const char* const* entry = group.options; *entry; ++entry) {
      if (!std::strncmp(*entry, key, length) && (*entry)[length] == '=') return *entry + length + 1;
    }
    fail(kCucoEnvironment, "the simulator was started without the option ", key);
  };
  const auto number = [&](const char* key) { return std::atof(option(key)); };
  const auto per_flop = [&](const char* tflops) { return number("flop_scale") / number(tflops); };
  const auto per_byte = [&](const char* gbytes) {
    return number("byte_scale") * 1e3 / number(gbytes);
  };

  const auto sizes = [&](const char* key) {  // "m=1 n=2"
    Sizes found;
    for (const char *at = option(key), *sign; (sign = std::strchr(at, '='));) {
      char* end;
      found[std::string(at, sign)] = std::strtoll(sign + 1, &end, 10);
      at = end + (*end == ' ');
    }
    return found;
  };

  name = option("name");
  nodes = group.nodes;
  ranks_per_node = group.ranks_per_node;
  world = nodes * ranks_per_node;
  lsa_ranks = number("lsa_ranks");
  has_windows = number("windows");
  has_gin = number("gin");
  has_multimem = number("multimem");
  rails_only = number("rails_only");
  cross_nic = number("cross_nic");
  workspace_bytes = group.workspace_bytes;

  sm_count = number("sm_count");
  if (group.sm_limit) sm_count = std::min(sm_count, group.sm_limit);
  threads_per_sm = number("threads_per_sm");
  blocks_per_sm = number("blocks_per_sm");
  shared_per_sm = number("shared_kib_per_sm") * 1024;
  shared_per_block = shared_per_sm - 1024;
  clock_ghz = number("clock_ghz");

  tensor_flop = per_flop("sm_tensor_tflops");
  scalar_flop = per_flop("sm_scalar_tflops");
  flops_per_fed_byte = 1e3 * number("sm_tensor_tflops") / number("sm_feed_gbytes");
  sm_byte = per_byte("sm_memory_gbytes");
  sm_peer_byte = per_byte("sm_peer_gbytes");
  memory_byte = per_byte("memory_gbytes");
  node_byte = per_byte("node_gbytes");
  link_byte = number("byte_scale") * 8e3 / group.link_gbps;
  launch = number("launch_us") * kUs;
  graph_launch = number("graph_launch_us") * kUs;
  link_latency = number("link_latency_us") * kUs;
  proxy = number("proxy_us") * kUs;
  blas_idle_sms = number("blas_idle_sms");

  collective_blocks = std::min<int>(number("collective_blocks"), sm_count);
  collective_start = number("collective_us") * kUs;
  collective_node_byte = per_byte("collective_node_gbytes");
  collective_link_byte = link_byte / number("collective_link_share");
  step_flops = number("step_flops");

  sim_dims = sizes("sim_dims"), timed_dims = sizes("timed_dims");
  sim_bytes = sizes("sim_bytes"), timed_bytes = sizes("timed_bytes");
  byte_scale = number("byte_scale"), flop_scale = number("flop_scale");
  access_scales = sizes("access_scales");
}

}  // namespace cuco::sim

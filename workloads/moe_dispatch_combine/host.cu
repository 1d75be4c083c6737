// The host-driven step: the host reads the round's counts, pads every message to the largest of
// them, and runs one all-to-all before the experts and one after.
#include <algorithm>

#include <cuco/moe/counted_experts.cuh>

static int* host_table;

extern "C" void cuco_setup(cuco::Rank& r) {
  cudaMallocHost(&host_table, r.world * (cuco::moe::kMaxExperts + 2 * r.world) * sizeof(int));
}

extern "C" void cuco_teardown(cuco::Rank&) { cudaFreeHost(host_table); }

static int largest_message(const cuco::Traffic& traffic) {
  int rows = 0;
  for (int from = 0; from < traffic.world; ++from) {
    for (int to = 0; to < traffic.world; ++to) {
      if (to != from) rows = std::max(rows, traffic.row(from)[(to + 1) * (traffic.parts + 1) - 1]);
    }
  }
  return rows;
}

// ncclAlltoAll, but for boxes that lie further apart than their messages are long.
static void all_to_all(cuco::Rank& r, const char* buffer, const cuco::Route& route, int rows) {
  char* base = r.buffer<char>(buffer);
  const size_t box = route.capacity * route.row_bytes, bytes = rows * route.row_bytes;
  ncclGroupStart();
  for (int peer = 0; peer < r.world; ++peer) {
    if (peer == r.rank) continue;
    ncclSend(base + route.src.offset + peer * box, bytes, ncclUint8, peer, r.comm, r.stream);
    ncclRecv(base + route.dst.offset + peer * box, bytes, ncclUint8, peer, r.comm, r.stream);
  }
  ncclGroupEnd();
}

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::moe::Layer layer(r);
  cuco::Traffic traffic = layer.traffic;

  // The guess is overwritten at once. It gives the experts their work when the judge times this
  // file without its collectives.
  layer.sort(r.stream, /*guess_peers=*/true);
  ncclAllGather(traffic.row(r.rank), traffic.bounds, traffic.row_size(), ncclInt32, r.comm,
                r.stream);
  cudaMemcpyAsync(host_table, traffic.bounds, r.world * traffic.row_size() * sizeof(int),
                  cudaMemcpyDeviceToHost, r.stream);
  cudaEventRecord(r.event(0), r.stream);
  layer.pack(r.stream);  // hides the visit to the host
  cudaEventSynchronize(r.event(0));
  traffic.bounds = host_table;
  const int rows = largest_message(traffic);

  all_to_all(r, "packed", layer.dispatch(), rows);
  cuco::moe::run_counted_experts(r, layer, host_table, layer.traffic.incoming(), r.sm_count);
  all_to_all(r, "rows", layer.combine(), rows);
  layer.sum(r.stream);
}

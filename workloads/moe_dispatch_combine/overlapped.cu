// The host-driven step with overlap: exact sizes, and a pipeline over chunks of experts. On a
// second stream one chunk's results leave while the tokens of the chunk after next arrive, and the
// rank's own tokens fill both ends. The engine times every setting of the knobs.
#include <cuco/moe/counted_experts.cuh>

struct Knobs {
  static inline int chunks = 4;  // one of: 1 2 4
  static inline int nccl_sms = 8;  // one of: 4 8 32
  // require: nccl_sms <= 8 or ranks_per_node > 1  # NCCL takes that many to fill NVLink
};

static int* host_table;

extern "C" void cuco_setup(cuco::Rank& r) {
  cudaMallocHost(&host_table, r.world * (cuco::moe::kMaxExperts + 2 * r.world) * sizeof(int));
}

extern "C" void cuco_teardown(cuco::Rank&) { cudaFreeHost(host_table); }

// Returns the table as the host can read it, while the tokens are being packed.
static cuco::Traffic sort_and_pack(cuco::Rank& r, const cuco::moe::Layer& layer) {
  cuco::Traffic traffic = layer.traffic;
  layer.sort(r.stream);
  ncclAllGather(traffic.row(r.rank), traffic.bounds, traffic.row_size(), ncclInt32, r.comm,
                r.stream);
  cudaMemcpyAsync(host_table, traffic.bounds, r.world * traffic.row_size() * sizeof(int),
                  cudaMemcpyDeviceToHost, r.stream);
  cudaEventRecord(r.event(0), r.stream);
  layer.pack(r.stream);
  cudaEventSynchronize(r.event(0));
  traffic.bounds = host_table;
  return traffic;
}

static void send_and_receive(cuco::Rank& r, const char* buffer, const cuco::Route& route,
                             const cuco::Segments& sent, const cuco::Segments& received,
                             cudaStream_t stream) {
  char* base = r.buffer<char>(buffer);
  for (int peer = 0; peer < r.world; ++peer) {
    if (peer == r.rank) continue;
    const cuco::Transfer out = route.transfer(r.rank, sent.joined(peer));
    const cuco::Transfer in = route.transfer(peer, received.joined(peer));
    if (out.bytes) ncclSend(base + out.src.offset, out.bytes, ncclUint8, peer, r.comm, stream);
    if (in.bytes) ncclRecv(base + in.dst.offset, in.bytes, ncclUint8, peer, r.comm, stream);
  }
}

extern "C" void cuco_step(cuco::Rank& r) {
  const cuco::moe::Layer layer(r);
  const cuco::Traffic traffic = sort_and_pack(r, layer);
  const int width = cuco::cdiv(traffic.parts, Knobs::chunks);
  const int chunks = cuco::cdiv(traffic.parts, width);
  const int sms = r.sm_count > Knobs::nccl_sms ? r.sm_count - Knobs::nccl_sms : r.sm_count;
  cudaStream_t side = r.side_stream(0);

  const auto chunk = [&](const cuco::Segments& all, int c) {
    return all.of_parts(c * width, width);
  };
  const auto run_experts = [&](const cuco::Segments& segments) {
    cuco::moe::run_counted_experts(r, layer, host_table, segments, sms);
  };
  const auto arrived = [&](int c) { return r.event(1 + c % 2); };
  const auto communicate = [&](int back) {  // returns one chunk, and fetches the one after next
    const cuco::Segments out = traffic.outgoing(), in = traffic.incoming();
    const int next = back + 2;
    ncclGroupStart();
    if (next < chunks) {
      send_and_receive(r, "packed", layer.dispatch(), chunk(out, next), chunk(in, next), side);
    }
    if (back >= 0) {
      send_and_receive(r, "rows", layer.combine(), chunk(in, back), chunk(out, back), side);
    }
    ncclGroupEnd();
    cudaEventRecord(arrived(next), side);
  };

  r.order(r.stream, side);
  communicate(-2);
  communicate(-1);
  run_experts(chunk(layer.local(), 0));
  for (int c = 0; c < chunks; ++c) {
    cudaStreamWaitEvent(r.stream, arrived(c), 0);
    run_experts(chunk(layer.remote(), c));
    r.order(r.stream, side);
    communicate(c);
  }
  run_experts(layer.local().of_parts(width, traffic.parts));
  r.order(side, r.stream);
  layer.sum(r.stream);
}

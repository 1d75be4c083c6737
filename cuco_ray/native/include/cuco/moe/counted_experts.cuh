// Layer::run_experts for a host that has read the round's counts, and so can call cuBLAS.
#pragma once

#include <cuco/detail/prefer_cublas.cuh>
#include <cuco/moe/layer.cuh>

namespace cuco::moe {

// A GEMM of a new size may load a kernel, which stalls ranks that share a GPU. Only their builds
// leave GIN to the proxy alone.
#if CUCO_PREFER_CUBLAS && !defined(CUCO_GIN_PROXY_ONLY)

// Each row of `both` has eight gates, the same eight of the up projection, and so on.
__global__ void __launch_bounds__(kThreads)
    apply_swiglu(const bf16* both, bf16* act, size_t count) {
  const size_t threads = size_t(gridDim.x) * kThreads;
  for (size_t i = size_t(blockIdx.x) * kThreads + threadIdx.x; i < count; i += threads) {
    const bf16* at = both + 2 * i - i % kGateRows;
    const float gate = at[0], up = at[kGateRows];
    act[i] = gate / (1 + __expf(-gate)) * up;
  }
}

// `host_table` is the host's copy of the traffic table. This takes r.workspace.
inline void run_counted_experts(Rank& r, const Layer& layer, const int* host_table,
                                const Segments& segments, int sms) {
  const int hidden = layer.hidden, inner = layer.inner;
  bf16* both = static_cast<bf16*>(r.workspace.data);
  bf16 *rows = r.buffer<bf16>("rows"), *act = r.buffer<bf16>("act");
  const size_t row_bytes = 2 * sizeof(bf16) * (inner ? inner : 1);
  const int most = least<size_t>(r.workspace.bytes / row_bytes, 1 << 30);
  if (most == 0) throw std::length_error("the workspace cannot hold one row of an expert");

  layer.unpack(segments, r.stream);
  Segments counted = segments;
  counted.bounds = host_table + (segments.bounds - layer.traffic.bounds);
  for (int i = 0; i < counted.size(); ++i) {
    const Segment segment = counted[i];
    const size_t weights = size_t(segment.part) * hidden * inner;
    const bf16 *up = r.buffer<bf16>("w_gate_up") + 2 * weights,
               *down = r.buffer<bf16>("w_down") + weights;
    for (int done = 0; done < segment.rows; done += most) {
      const int count = least(most, segment.rows - done);
      const size_t first = counted.first_row(segment) + done, values = size_t(count) * inner;
      bf16 *tokens = rows + first * hidden, *gated = act + first * inner;
      const int blocks = least<size_t>(values / kThreads + 1, 8 * sms);
      cublas_gemm(r, {tokens, up, both, count, 2 * inner, hidden}, r.stream, sms);
      apply_swiglu<<<blocks, kThreads, 0, r.stream>>>(both, gated, values);
      cublas_gemm(r, {gated, down, tokens, count, hidden, inner}, r.stream, sms);
    }
  }
}

#else

inline void run_counted_experts(Rank& r, const Layer& layer, const int*, const Segments& segments,
                                int sms) {
  layer.run_experts(segments, sms, r.stream);
}

#endif

}  // namespace cuco::moe

// The compute of the moe_dispatch_combine workload, which its baselines and strategies share:
//
//   sort, pack -> [dispatch] -> activate, project -> [combine] -> sum
//
// `packed` and `rows` each hold an inbox for every rank, then an outbox for every rank, and a box
// has one part for each of the receiver's experts. A token keeps its row within a box all the way:
// out in `packed` from the outbox to the expert's inbox, and back in `rows`. Tokens for a rank's
// own experts go straight to its own inbox.
#pragma once

#include <stdexcept>

#include <cuco/forwarding.cuh>
#include <cuco/grouped_gemm.cuh>
#include <cuco/moe/tokens.cuh>

namespace cuco::moe {

class Layer {
  const Rank& r_;
  Address via_{};

 public:
  using UpGemm = GroupedGemm<128, 256, 4, Epilogue::swiglu>;
  using DownGemm = GroupedGemm<128, 256, 4>;

  const int tokens, topk, hidden, inner, experts;
  const Traffic traffic;

  // Exchanges on rails need `via`, a symmetric scratch buffer as large as the inboxes of `rows` and
  // of `packed` together.
  explicit Layer(const Rank& r, const char* via = nullptr)
      : r_(r),
        tokens(r.dim("tokens")),
        topk(r.dim("topk")),
        hidden(r.dim("hidden")),
        inner(r.dim("inner")),
        experts(r.dim("experts")),
        traffic{r.buffer<int>("traffic"), r.rank, r.world, cdiv(experts, r.world), tokens * topk} {
    if (experts > kMaxExperts) throw std::out_of_range("a layer has 1024 experts at most");
    if (!via || !r.rails_only) return;
    via_ = {r.window(via)};
    if (r.memory(via).bytes < inbox_rows() * (hidden * sizeof(bf16) + packed_bytes(hidden))) {
      throw std::length_error("the scratch buffer for what is passed on is too small");
    }
  }

  // The tokens for this rank's experts: its own, and those of its peers.
  Segments local() const { return traffic.incoming().of_box(r_.rank); }
  Segments remote() const { return traffic.incoming().but_box(r_.rank); }

  Address table() const { return {r_.window("traffic")}; }

  Route dispatch() const {
    const Address inboxes{r_.window("packed")};
    const size_t row_bytes = packed_bytes(hidden);
    return {inboxes, inboxes + inbox_rows() * row_bytes, row_bytes, traffic.capacity,
            via_ + inbox_rows() * hidden * sizeof(bf16)};
  }

  Route combine() const {
    const Address inboxes{r_.window("rows")};
    const size_t row_bytes = hidden * sizeof(bf16);
    return {inboxes + inbox_rows() * row_bytes, inboxes, row_bytes, traffic.capacity, via_};
  }

  Forwarding passing_tokens() const { return {traffic, dispatch(), table()}; }
  Forwarding passing_results() const { return {traffic, combine()}; }

  // Fills this rank's row of the traffic table. With `guess_peers` it fills the peers' rows alike,
  // which races with a peer that may already send its own.
  void sort(cudaStream_t stream, bool guess_peers = false) const {
    sort_choices<<<1, kThreads, 0, stream>>>(r_.buffer<int>("choices"), tokens * topk, experts,
                                             traffic, guess_peers ? r_.world : 1, slots());
  }

  void pack(cudaStream_t stream) const {
    pack_tokens<<<blocks(), kThreads, 0, stream>>>(r_.buffer<bf16>("x"), slots(), tokens, topk,
                                                   hidden, r_.buffer<uint8_t>("packed"));
  }

  // From `packed` to `rows`.
  void unpack(const Segments& segments, cudaStream_t stream) const {
    if (segments.size() == 0) return;
    unpack_tokens<<<blocks(), kThreads, 0, stream>>>(r_.buffer<uint8_t>("packed"), segments, hidden,
                                                     rows());
  }

  // From `packed` to SwiGLU's output. A template, so that only its callers compile the kernel.
  template <typename Gemm = UpGemm>
  void activate(const Segments& segments, int sms, cudaStream_t stream) const {
    unpack(segments, stream);
    grouped_gemm<Gemm>(r_, {rows(), r_.buffer<bf16>("w_gate_up"), act(), inner, hidden, segments},
                       sms, stream);
  }

  // The down projection, which leaves each token's result in its row of `rows`.
  GroupedOperands projection(const Segments& segments) const {
    return {act(), r_.buffer<bf16>("w_down"), rows(), hidden, inner, segments};
  }

  template <typename Up = UpGemm, typename Down = DownGemm>
  void run_experts(const Segments& segments, int sms, cudaStream_t stream) const {
    activate<Up>(segments, sms, stream);
    grouped_gemm<Down>(r_, projection(segments), sms, stream);
  }

  void sum(cudaStream_t stream) const {
    sum_tokens<<<blocks(), kThreads, 0, stream>>>(rows(), slots(), r_.buffer<float>("gates"),
                                                  tokens, topk, hidden, r_.buffer<bf16>("y"));
  }

 private:
  int* slots() const { return r_.buffer<int>("slots"); }
  bf16* rows() const { return r_.buffer<bf16>("rows"); }
  bf16* act() const { return r_.buffer<bf16>("act"); }
  size_t inbox_rows() const { return size_t(r_.world) * traffic.capacity; }

  // A warp for each token, as far as the SMs hold them.
  int blocks() const { return least(1 + tokens / (kThreads / 32), 8 * r_.sm_count); }
};

}  // namespace cuco::moe

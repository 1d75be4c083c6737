// Plans a queue, and issues the plan's launches.
#pragma once

#include <cuco/overlap/schedule/launches.cuh>
#include <cuco/overlap/schedule/memory.cuh>

namespace cuco::overlap {

template <typename D, bool kFuses>
class Executor {
 public:
  Executor(Cut cut, Estimates estimates) : cut_(cut), estimates_(estimates) {}

  const Wire<D::backend>& wire() const { return wire_; }

  void bind(Rank& r, const MemoryMap& memory) {
    r_ = &r;
    wire_ = {r.dev_comm, r.watch, reinterpret_cast<Ledger*>((char*)r.control.data + kLedgerOffset),
             static_cast<Mailbox*>(r.workspace.data), r.control.window};
    for (size_t w = 0; w < memory.windows().size(); ++w)
      wire_.windows[w] = memory.windows()[w].window;
  }

  void run(const Queue& queue) {
    for (const Launch& launch : plan_of(queue)) issue(launch, queue);
  }

  void end_step() {
    if constexpr (kFuses) {
      if (is_loaded_ || plans_.empty()) return;
      await_tiles<<<1, 1, 0, r_->stream>>>(Turnstile{});
      is_loaded_ = true;
    }
  }

 private:
  static constexpr size_t kMostPlans = 1024;  // each layer of a model brings its own addresses

  // Planning takes longer than a short step, so a plan is kept for the calls that it was made for.
  const std::vector<Launch>& plan_of(const Queue& queue) {
    std::vector<int64_t> signature = queue.signature();
    signature.insert(signature.end(), {D::link_percent, spare_sms()});
    if (const auto found = plans_.find(signature); found != plans_.end()) return found->second;
    if (plans_.size() == kMostPlans) plans_.clear();
    const TaskGraph graph(queue, cut_);
    const Estimates estimates{estimates_.gemm_us, estimates_.link_us * D::link_percent / 100};
    const Assembler assembler(queue, graph, Planner::best(queue, graph, estimates, spare_sms()),
                              spare_sms(), kFusedCommands<D::backend>);
    return plans_[signature] = assembler.launches;
  }

  cudaStream_t side() const { return r_->side_stream(kSideStreams - 1); }
  // CUDA may load a kernel only once the device is idle, so none is first launched beside a kernel
  // that waits for it.
  int spare_sms() const { return is_loaded_ ? least(int(D::spare_sms), r_->sm_count / 2) : 0; }

  // Beside a GEMM, a copy's blocks would crowd onto the first SMs that come free, and a lane has
  // too few blocks to make up for that. So each asks for over half of an SM's shared memory.
  int shared_bytes_of_a_lone_block() {
    if (lone_bytes_) return lone_bytes_;
    int device = 0, most = 0;
    cudaGetDevice(&device);
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
    cudaFuncSetAttribute(send_by_stores<D::backend>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                         lone_bytes_ = most / 2 + 1024);
    return lone_bytes_;
  }

  void issue_beside(const Launch& fused, const Queue& queue) {
    if (fused.beside.empty()) return;
    Turnstile turnstile{r_->watch, wire_.ledger->tallies + fused.first_tally};
    for (size_t s = 0; s < fused.spans.size(); ++s) {
      turnstile.tiles[s] = fused.spans[s].end_tile - (s ? fused.spans[s - 1].end_tile : 0);
    }
    for (const SideOp& op : fused.beside) {
      turnstile.gate = op.gate;
      await_tiles<<<1, 1, 0, side()>>>(turnstile);
      queue.ops[op.op].launch(op.piece, side());
      turnstile.follows_an_op = true;
      turnstile.passed = std::max<int>(turnstile.passed, op.gate.spans);
    }
    await_tiles<<<1, 1, 0, side()>>>(turnstile);
    r_->order(side(), r_->stream);
  }

  void issue(const Launch& launch, const Queue& queue) {
    using Kind = Launch::Kind;
    if (launch.kind == Kind::op) return queue.ops[launch.op].launch(launch.piece, r_->stream);
    if (launch.kind == Kind::join) return r_->order(side(), r_->stream);
    if (launch.kind == Kind::fused) {
      FusedTiles tiles{launch.first_tally, launch.beside.empty() ? 0 : spare_sms(),
                       int(launch.spans.size())};
      std::copy(launch.spans.begin(), launch.spans.end(), tiles.spans);
      if (!launch.beside.empty()) r_->order(r_->stream, side());
      queue.ops[launch.op].tiled->launch(tiles, launch.commands);
      if constexpr (kFuses) issue_beside(launch, queue);
      return;
    }
    Commands<kCommands> commands{int(launch.commands.size())};
    std::copy(launch.commands.begin(), launch.commands.end(), commands.at);
    if (launch.kind == Kind::sends) {
      send_pieces<<<1, 1, 0, r_->stream>>>(wire_, commands);
    } else if (launch.kind == Kind::awaits) {
      await_pieces<<<1, 1, 0, r_->stream>>>(wire_, commands);
    } else if constexpr (D::backend != Backend::gin) {
      const Command& first = launch.commands[0];
      const size_t useful = cdiv(first.bytes * std::max<int>(first.lanes, 1), 16 * kStoreThreads);
      const int blocks = least<size_t>(useful, least(int(D::store_blocks), cdiv(r_->sm_count, 2)));
      r_->order(r_->stream, side());
      const int shared_bytes = first.lanes > 1 ? shared_bytes_of_a_lone_block() : 0;
      send_by_stores<<<blocks, kStoreThreads, shared_bytes, side()>>>(wire_, commands);
    }
  }

  Cut cut_;
  Estimates estimates_;
  Rank* r_ = nullptr;
  Wire<D::backend> wire_{};
  std::map<std::vector<int64_t>, std::vector<Launch>> plans_;
  int lone_bytes_ = 0;
  bool is_loaded_ = false;  // a step has launched its kernels
};

}  // namespace cuco::overlap

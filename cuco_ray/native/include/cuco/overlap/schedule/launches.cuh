// From a plan's steps to the launches that carry them out.
#pragma once

#include <cuco/overlap/schedule/planner.h>

#include <cuco/overlap/schedule/tiled.cuh>

namespace cuco::overlap {

// An op beside a fused kernel.
struct SideOp {
  int op;
  Piece piece;
  Gate gate;
};

struct Launch {
  // `stores` runs on a side stream, and `join` waits for that.
  enum class Kind { op, sends, stores, awaits, join, fused };

  Kind kind;
  int op = -1;
  Piece piece = {};
  std::vector<Command> commands = {};
  std::vector<RowSpan> spans = {};
  std::vector<SideOp> beside = {};
  int first_tally = 0;
};

class Assembler {
 public:
  std::vector<Launch> launches;

  Assembler(const Queue& queue, const TaskGraph& graph, const std::vector<Step>& steps,
            bool has_spare_sms, size_t fused_commands)
      : queue_(queue),
        graph_(graph),
        tasks_(graph.tasks),
        has_spare_sms_(has_spare_sms),
        fused_commands_(fused_commands),
        has_begun_(queue.ops.size()) {
    for (const Message& m : queue.messages) {
      Counts& counts = counts_[m.peer];
      ordinals_.push_back({m.sends ? counts.taken++ : 0, counts.received});
      if (!m.sends) counts.received += m.pieces();
    }
    for (size_t at = 0; at < steps.size();) {
      const size_t end = fusable_end(steps, at);
      for (size_t i = at; i < end; ++i) fuse(steps[i]);
      end_fused(end == steps.size());
      if (end == at) add(steps[at]);
      at = std::max(end, at + 1);
    }
    drain();
    for (const auto& [peer, counts] : counts_) {
      Command settle{Verb::settle};
      settle.peer = peer, settle.offset = counts.taken, settle.bytes = counts.received;
      add(settle);
    }
    clear_tallies();
    for (Launch& launch : launches) check_lanes(launch.commands);
  }

 private:
  using Kind = Task::Kind;
  using Verb = Command::Verb;

  struct Counts {
    uint32_t taken = 0, received = 0;
  };
  struct Ordinals {
    uint32_t card, pieces_before;
  };

  const Op* op_of(Step step) const {
    const bool computes = step.begin < step.end && tasks_[step.begin].kind == Kind::compute;
    return computes ? &queue_.ops[tasks_[step.begin].item] : nullptr;
  }

  Command command(int t) const {
    const Task& task = tasks_[t];
    const Message& m = queue_.messages[task.item];
    const Ordinals ordinals = ordinals_[task.item];
    Command c{Verb::ready, m.by_stores, m.packed, uint8_t(m.number % kCards)};
    c.lane = m.lane, c.lanes = m.lanes, c.peer = m.peer;
    c.ordinal = ordinals.card, c.place = m.place;
    if (task.kind == Kind::send) {
      c.verb = Verb::send, c.offset = task.first * m.piece_bytes, c.bytes = m.bytes_of(task.first);
    } else if (task.kind == Kind::await) {
      c.verb = Verb::await, c.ordinal = ordinals.pieces_before + task.first + 1;
    }
    return c;
  }

  void add(const Command& c) {
    const auto kind = c.verb == Verb::send && c.by_stores             ? Launch::Kind::stores
                      : c.verb == Verb::send || c.verb == Verb::ready ? Launch::Kind::sends
                                                                      : Launch::Kind::awaits;
    if (launches.empty() || launches.back().kind != kind ||
        launches.back().commands.size() == kCommands) {
      launches.push_back({kind});
    }
    launches.back().commands.push_back(c);
    if (c.verb == Verb::send) (c.by_stores ? is_forked_ : has_puts_) = true;
  }

  // A peer's pieces are counted in order only if the same blocks copy them all.
  static void check_lanes(std::vector<Command>& commands) {
    std::map<int, std::pair<int, int>> lanes;  // by peer
    bool agree = true;
    for (const Command& c : commands) {
      if (c.verb != Verb::send || !c.by_stores) continue;
      const std::pair<int, int> own(int(c.lane), int(c.lanes));
      agree &= lanes.emplace(int(c.peer), own).first->second == own;
    }
    for (size_t i = 0; !agree && i < commands.size(); ++i) commands[i].lanes = 1;
  }

  void join() {
    if (std::exchange(is_forked_, false)) launches.push_back({Launch::Kind::join});
  }

  void drain() {
    join();
    if (std::exchange(has_puts_, false)) add(Command{Verb::drain});
  }

  void clear_tallies() {
    Command clear{Verb::clear};
    clear.bytes = std::exchange(next_tally_, kStoreTallies);
    if (clear.bytes > kStoreTallies) add(clear);
  }

  int64_t rows_in(Step step) const {
    return tasks_[step.end - 1].first + tasks_[step.end - 1].count - tasks_[step.begin].first;
  }

  Piece piece_of(Step step) {
    const Task& first = tasks_[step.begin];
    Piece piece{graph_.axes[first.item], first.first, rows_in(step), !has_begun_[first.item]};
    if (piece.axis >= 0 && piece.count == op_of(step)->axes[piece.axis].extent) {
      piece.axis = Piece::kWhole;
    }
    has_begun_[first.item] = true;
    return piece;
  }

  void add(Step step) {
    if (step.begin == step.end) return drain();
    if (!op_of(step)) return add(command(step.begin));
    launches.push_back({Launch::Kind::op, tasks_[step.begin].item, piece_of(step)});
  }

  // The end of the steps from `at` that are commands, rows of one tiled GEMM, or light ops between
  // those rows; `at` if TileGemm has nothing to gain over the user's own call there. It
  // gains on any part of a product, for which cuBLAS is slow to start.
  size_t fusable_end(const std::vector<Step>& steps, size_t at) const {
    const TiledGemm* gemm = nullptr;
    bool gains = false, follows_other_op = false;
    size_t end = at;
    for (size_t i = at; i < steps.size() && steps[i].begin < steps[i].end; ++i) {
      const Op* op = op_of(steps[i]);
      if (op && op->kind != Op::Kind::gemm) {
        if (!gemm || !has_spare_sms_) break;
        follows_other_op = true;
      } else if (op) {
        const bool by_rows = graph_.axes[tasks_[steps[i].begin].item] == 0;
        if (!op->tiled || !by_rows || (gemm && gemm != op->tiled.get())) break;
        gemm = op->tiled.get();
        gains |= follows_other_op || !op->launch || rows_in(steps[i]) < op->axes[0].extent;
        follows_other_op = false;
      }
      if (!follows_other_op) end = i + 1, gains |= !op;
    }
    return gemm && gains ? end : at;
  }

  // What the tasks must wait for, of what is in the open kernel and `counts`.
  template <typename Counts>
  Gate gate_of(Step step, Counts counts) const {
    Gate gate;
    for (int t = step.begin; t < step.end; ++t) {
      for (const int before : tasks_[t].before) {
        const auto found = gates_.find(before);
        if (found == gates_.end() || !counts(before)) continue;
        gate.spans = std::max(gate.spans, found->second.spans);
        gate.awaits = std::max(gate.awaits, found->second.awaits);
        gate.ops = std::max(gate.ops, found->second.ops);
      }
    }
    return gate;
  }

  Gate sealing_gate_of(Step step) {
    const Gate gate = gate_of(step, [](int) { return true; });
    sealed_spans_ = std::max<size_t>(sealed_spans_, gate.spans);
    return gate;
  }

  void fuse(Step step) {
    const Op* op = op_of(step);
    if (op && op->kind != Op::Kind::gemm) return fuse_beside(step);
    for (int t = step.begin; t < step.end; ++t) {
      if (open_.commands.size() == fused_commands_ || open_.spans.size() == kSpans) end_fused();
      if (op) {
        fuse_rows(t);
        continue;
      }
      Command c = command(t);
      if (c.verb == Verb::await) {
        gates_[t].awaits = ++awaits_;
      } else {
        c.gate = sealing_gate_of(step);
      }
      open_.commands.push_back(c);
    }
  }

  void fuse_beside(Step step) {
    if (open_.spans.empty()) return end_fused(), add(step);
    open_.beside.push_back({tasks_[step.begin].item, piece_of(step), sealing_gate_of(step)});
    for (int t = step.begin; t < step.end; ++t) gates_[t].ops = open_.beside.size();
  }

  // Only the store waits for a sum's result and terms, which are the last of the task's regions.
  void fuse_rows(int t) {
    const Task& task = tasks_[t];
    const Op& op = queue_.ops[task.item];
    const Regions of_sum(task.regions.end() - (op.sum.count ? 2 : 0), task.regions.end());
    const Regions others(task.regions.begin(), task.regions.end() - of_sum.size());
    const auto gate_for = [&](const Regions& regions) {
      return gate_of({t, t + 1},
                     [&](int other) { return conflict(tasks_[other].regions, regions); });
    };
    RowSpan span{int(op.first_row + task.first),
                 int(task.count),
                 0,
                 gate_for(others),
                 gate_for(of_sum),
                 op.sum};
    // Tiles wait for no other tiles, so rows that need earlier rows start a kernel of their own.
    if (span.to_load.spans || span.to_store.spans) return end_fused(), fuse_rows(t);
    std::vector<RowSpan>& spans = open_.spans;
    if (spans.size() > sealed_spans_ && last_rows_ == t - 1 && tasks_[t - 1].item == task.item &&
        tasks_[t - 1].urgency == task.urgency && spans.back().to_load == span.to_load &&
        spans.back().to_store == span.to_store) {
      span.first_row = spans.back().first_row, span.rows += spans.back().rows;
      spans.pop_back();
    }
    span.end_tile = (spans.empty() ? 0 : spans.back().end_tile) +
                    cdiv(span.rows, op.tiled->tile_rows) * op.tiled->tiles_across;
    spans.push_back(span);
    gates_[t].spans = spans.size();
    open_.op = task.item, last_rows_ = t;
  }

  // `is_last`: nothing but the step's end would wait for the kernel.
  void end_fused(bool is_last = false) {
    Launch fused = std::exchange(open_, {Launch::Kind::fused});
    gates_.clear();
    awaits_ = sealed_spans_ = 0;
    if (fused.spans.empty()) {
      for (const Command& c : fused.commands) add(c);
      return;
    }
    join();  // its blocks would leave a copy on the side stream no SM
    if (next_tally_ + Progress::kFirstSpan + kSpans > kTallies) clear_tallies();
    fused.first_tally =
        std::exchange(next_tally_, next_tally_ + Progress::kFirstSpan + fused.spans.size());
    for (const Command& c : fused.commands) {
      if (c.verb == Verb::send) has_puts_ |= !c.by_stores;
    }
    if (is_last && has_puts_ && fused.commands.size() < fused_commands_) {
      fused.commands.push_back({Verb::drain});
      has_puts_ = false;
    }
    launches.push_back(std::move(fused));
  }

  const Queue& queue_;
  const TaskGraph& graph_;
  const std::vector<Task>& tasks_;
  bool has_spare_sms_;
  size_t fused_commands_;  // in one launch
  std::vector<bool> has_begun_;  // by op
  std::map<int, Counts> counts_;  // by peer
  std::vector<Ordinals> ordinals_;  // by message
  bool is_forked_ = false, has_puts_ = false;

  int next_tally_ = kStoreTallies;

  // The fused kernel that is being put together.
  Launch open_{Launch::Kind::fused};
  std::map<int, Gate> gates_;  // by task: the gate that opens when it is done
  uint16_t awaits_ = 0;
  size_t sealed_spans_ = 0;  // a command waits for these, so they may not grow
  int last_rows_ = -2;
};

}  // namespace cuco::overlap

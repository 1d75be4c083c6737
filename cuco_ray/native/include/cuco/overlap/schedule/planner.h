// Puts a graph's tasks in the order in which they are issued, by list scheduling on a model's
// clock.
//
// Work that the next send needs goes first. Other work fills the time in which it would wait.
// Neighbouring tasks of an op share a launch as far as that starves neither the link nor the SMs.
// The model only decides how good the order is: every order that it can give is right.
#pragma once

#include <cmath>
#include <set>
#include <tuple>
#include <utility>

#include <cuco/overlap/schedule/graph.h>

namespace cuco::overlap {

// What a step's GEMMs and transfers take in all, at the size that matters.
struct Estimates {
  double gemm_us, link_us;
};

// Tasks `begin` to `end` in one launch or command. With none, it waits for earlier sends to finish.
struct Step {
  int begin, end;
};

class Planner {
 public:
  // The steps of the better of two plans. One keeps the link busy. The other lets it wait where
  // that saves launches, which pays if many ops lie before a send.
  static std::vector<Step> best(const Queue& queue, const TaskGraph& graph, Estimates estimates,
                                bool has_spare_sms) {
    const Planner eager(queue, graph, estimates, has_spare_sms, false);
    const auto is_the_users = [](const Op& op) { return op.kind != Op::Kind::helper; };
    if (std::count_if(queue.ops.begin(), queue.ops.end(), is_the_users) < kManyOps)
      return eager.steps_;
    const Planner patient(queue, graph, estimates, has_spare_sms, true);
    return patient.end() < kSureGain * eager.end() ? patient.steps_ : eager.steps_;
  }

 private:
  Planner(const Queue& queue, const TaskGraph& graph, Estimates estimates, bool has_spare_sms,
          bool is_patient)
      : queue_(queue),
        graph_(graph),
        tasks_(graph.tasks),
        has_spare_sms_(has_spare_sms),
        is_patient_(is_patient),
        states_(tasks_.size()) {
    estimate(estimates);
    last_fused_ = find_last_fused();
    for (size_t t = 0; t < tasks_.size(); ++t) states_[t].blockers = tasks_[t].before.size();
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (tasks_[t].kind == Kind::mark && tasks_[t].before.empty()) release(t);
    }
    for (int next; (next = choose()) >= 0;) {
      now_ = std::max(now_, available_at(next));
      issue(tasks_[next].kind == Kind::compute ? widen(next) : Step{next, next + 1});
    }
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (tasks_[t].kind == Kind::await) issue_await(t);
    }
  }

  double end() const {
    double end = now_;
    for (const Link& link : links_) end = std::max({end, link.out_free, link.in_free + kLatencyUs});
    return end;
  }

  using Kind = Task::Kind;
  static constexpr double kLaunchUs = 8, kLatencyUs = 25, kStoreLatencyUs = 5;
  // A byte's time by stores to a node-mate, and in a helper, as shares of its time on the network.
  static constexpr double kStoreShare = 1.0 / 8, kHelperShare = 1.0 / 50;
  static constexpr double kSafety = 0.8;  // of the time that a send can be put off
  static constexpr int kManyOps = 6;
  static constexpr double kSureGain = 0.97;  // the model cannot tell closer plans apart

  struct State {
    double us = 0;
    double available = 0;  // when what it awaits has arrived
    int blockers = 0;
    bool is_issued = false;
  };

  // One direction of the network, or of the links within a node.
  struct Link {
    double out_free = 0, in_free = 0;
    std::vector<double> sent_at;  // in the phase that is being sent
    size_t mirrored = 0;
  };

  const Message& message_of(int task) const { return queue_.messages[tasks_[task].item]; }
  const Op& op_of(int task) const { return queue_.ops[tasks_[task].item]; }
  Link& link_of(int task) { return links_[message_of(task).by_stores]; }
  double latency_of(int task) const {
    return has_two_levels_ && message_of(task).by_stores ? kStoreLatencyUs : kLatencyUs;
  }

  bool are_siblings(int task, int other) const {
    return other >= 0 && other < int(tasks_.size()) && tasks_[other].kind == Kind::compute &&
           tasks_[other].item == tasks_[task].item;
  }

  void estimate(Estimates total) {
    double flops = 0, bytes[4] = {};  // the network and a node's links work at the same time
    for (const Op& op : queue_.ops) flops += op.kind == Op::Kind::gemm ? op.work : 0;
    for (const Message& m : queue_.messages) {
      bytes[2 * m.by_stores + m.sends] += m.bytes * (m.by_stores ? kStoreShare : 1);
    }
    has_two_levels_ = bytes[0] + bytes[1] > 0 && bytes[2] + bytes[3] > 0;
    const double per_byte = total.link_us / std::max(*std::max_element(bytes, bytes + 4), 1.0);
    for (size_t t = 0; t < tasks_.size(); ++t) {
      const Task& task = tasks_[t];
      if (task.kind == Kind::send || task.kind == Kind::await) {
        const Message& m = message_of(t);
        states_[t].us = m.bytes_of(task.first) * per_byte * (m.by_stores ? kStoreShare : 1);
        // Copies that run side by side arrive together.
        if (task.kind == Kind::await) states_[t].us *= m.lane ? 0 : m.lanes;
      } else if (task.kind == Kind::compute) {
        const Op& op = op_of(t);
        const int axis = graph_.axes[task.item];
        const double share = axis == Piece::kWhole ? 1 : double(task.count) / op.axes[axis].extent;
        const double rate = op.kind == Op::Kind::gemm     ? total.gemm_us / std::max(flops, 1.0)
                            : op.kind == Op::Kind::helper ? per_byte * kHelperShare
                                                          : 1;
        states_[t].us = op.work * share * rate;
      }
    }
  }

  // Other work ends a fused kernel, after which each phase takes launches of its own. So it follows
  // the last tiles that a send needs, or the last send if it is too short to pay for those
  // launches.
  int find_last_fused() const {
    int last_tiles = -1, last_send = -1;
    double spare_us = 0;
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (tasks_[t].kind == Kind::send) {
        last_send = t;
        if (message_of(t).lane == 1) spare_us -= kLaunchUs;
      } else if (tasks_[t].kind == Kind::compute && tasks_[t].urgency != INT_MAX) {
        if (op_of(t).tiled) last_tiles = t;
      } else if (tasks_[t].kind == Kind::compute && !op_of(t).tiled) {
        spare_us += states_[t].us;
      }
    }
    return last_tiles >= 0 && spare_us < 0 ? last_send : last_tiles;
  }

  bool can_start(int task) const {
    return !states_[task].is_issued && !states_[task].blockers && tasks_[task].kind != Kind::await;
  }

  bool must_drain(int task) const {
    for (const int send : tasks_[task].overwrites) {
      if (std::count(undrained_.begin(), undrained_.end(), send)) return true;
    }
    return false;
  }

  double available_at(int task) const {
    const double drained = must_drain(task) ? std::max(links_[0].out_free, links_[1].out_free) : 0;
    return std::max(states_[task].available, drained);
  }

  bool is_due(int task) const { return can_start(task) && available_at(task) <= now_ + kLaunchUs; }

  // The shortest launch that has the task.
  double least_us(int task) const {
    const int axis = graph_.axes[tasks_[task].item];
    if (axis == Piece::kWhole) return states_[task].us;
    const Axis& along = op_of(task).axes[axis];
    const double wave = std::min<double>(along.wave, along.extent);
    return states_[task].us * std::max(1.0, wave / tasks_[task].count);
  }

  // Whether it is in a run that is not worth a launch, and that a later launch can take along.
  bool can_wait(int task) const {
    const Task& own = tasks_[task];
    if (!has_two_levels_ || own.kind != Kind::compute || own.urgency != INT_MAX) return false;
    if (op_of(task).tiled) return false;
    if (last_fused_ >= 0 && !states_[last_fused_].is_issued) return true;
    const bool is_cut = last_fused_ < 0 || tasks_[last_fused_].kind != Kind::send;
    const double due = std::max(now_, available_at(task)) + kLaunchUs;
    double us = states_[task].us;
    bool has_later = false;
    for (const int way : {-1, 1}) {
      int t = task + way;
      for (; are_siblings(task, t) && can_start(t) && available_at(t) <= due; t += way) {
        us += states_[t].us;
      }
      has_later |= are_siblings(task, t) && !states_[t].is_issued;
    }
    return has_later && (us < kLaunchUs || !is_cut);
  }

  // A block takes its tiles in order, and rows that are neighbours may come from different nodes.
  // So rows that nothing follows are issued task by task, as they arrive. They share a launch.
  bool goes_by_arrival(int task) const {
    return has_two_levels_ && tasks_[task].kind == Kind::compute && op_of(task).tiled &&
           graph_.axes[tasks_[task].item] == 0 && tasks_[task].after.empty();
  }

  // What can start soonest; of those, a command before any compute, and then the most urgent.
  int choose() const {
    int best = -1;
    std::tuple<bool, double, bool, int, int, double> least;
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (!can_start(t)) continue;
      const std::tuple key(can_wait(t), std::max(available_at(t), now_ + kLaunchUs),
                           tasks_[t].kind == Kind::compute, tasks_[t].urgency,
                           tasks_[t].kind == Kind::compute ? op_of(t).order : 0,
                           goes_by_arrival(t) ? states_[t].available : 0);
      if (best < 0 || key < least) best = t, least = key;
    }
    // A short wait costs less than putting off an urgent task for long.
    const int urgent = best >= 0 && tasks_[best].kind == Kind::compute ? overtaken_by(best) : -1;
    if (urgent < 0) return best;
    const double wait = available_at(urgent) - std::max(now_, available_at(best));
    return least_us(best) > 2 * wait + kLaunchUs ? urgent : best;
  }

  // The next sends are served together if the link has a backlog, or time to spare.
  void choose_horizon() {
    std::map<int, double> compute_for;
    bool has_others = false;
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (tasks_[t].kind != Kind::compute || states_[t].is_issued) continue;
      compute_for[tasks_[t].urgency] += states_[t].us;
    }
    const int first = compute_for.begin()->first;
    if (is_patient_ ? std::exchange(most_urgent_, first) == first : first <= horizon_) return;
    double hiding = 0, sending = 0;
    const TiledGemm* gemm = nullptr;
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (states_[t].is_issued) continue;
      if (tasks_[t].kind == Kind::send) sending += states_[t].us;
      if (tasks_[t].kind != Kind::compute) continue;
      if (tasks_[t].last_await < first) hiding += states_[t].us;
      if (tasks_[t].urgency != first) continue;
      const Op& op = op_of(t);

      has_others |= !op.tiled && (op.kind == Op::Kind::gemm || !has_spare_sms_);
      if (op.tiled && gemm && gemm != op.tiled.get()) has_others = true;
      if (op.tiled) gemm = op.tiled.get();
    }
    horizon_ = first;
    const double backlog = std::max(links_[0].out_free, links_[1].out_free) - now_;
    double budget = kSafety * std::max(backlog, hiding - sending) - kLatencyUs;
    if (is_patient_) budget = std::max(budget, affordable_delay(compute_for, sending));
    if (gemm && !has_others) return;  // one kernel serves them all, each as soon as it can
    for (const auto& [urgency, us] : compute_for) {
      if ((budget -= us) < 0 || urgency == INT_MAX) break;
      horizon_ = urgency;
    }
  }

  // How long the next send can be put off, for less than it costs to launch its ops once more.
  double affordable_delay(const std::map<int, double>& compute_for, double sending) const {
    std::set<int> ops;
    std::map<int, double> sends;  // by urgency
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (states_[t].is_issued) continue;
      if (tasks_[t].kind == Kind::send) sends[tasks_[t].urgency] += states_[t].us;
      if (tasks_[t].kind == Kind::compute && tasks_[t].urgency == horizon_)
        ops.insert(tasks_[t].item);
    }
    double computed = 0, unsent = sending, soonest_end = 0;
    auto send = sends.begin();
    for (const auto& [urgency, us] : compute_for) {
      if (urgency == INT_MAX) break;
      for (; send != sends.end() && send->first < urgency; ++send) unsent -= send->second;
      soonest_end = std::max(soonest_end, (computed += us) + unsent);
    }
    return soonest_end - sending + kLaunchUs * ops.size();
  }

  // Of the tasks that are more urgent than this one, the next to become available; -1 if none.
  int overtaken_by(int task) const {
    int next = -1;
    for (size_t t = 0; t < tasks_.size(); ++t) {
      if (!can_start(t) || tasks_[t].urgency >= tasks_[task].urgency) continue;
      if (next < 0 || available_at(t) < available_at(next)) next = t;
    }
    return next;
  }

  Step widen(int task) {
    const int item = tasks_[task].item, axis = graph_.axes[item];
    Step step{task, task + 1};
    if (axis == Piece::kWhole || goes_by_arrival(task)) return step;
    choose_horizon();
    const auto is_sibling = [&](int t) { return are_siblings(task, t); };
    const auto grow = [&](auto wanted) {
      while (is_sibling(step.end) && is_due(step.end) && wanted(step.end)) ++step.end;
      while (is_sibling(step.begin - 1) && is_due(step.begin - 1) && wanted(step.begin - 1)) {
        --step.begin;
      }
    };
    // It fills the time until something more urgent can start. A helper is too short to cut for
    // that.
    const int urgent = overtaken_by(task);
    const bool fills = urgent >= 0 && op_of(task).kind != Op::Kind::helper;
    const int horizon = tasks_[task].urgency <= horizon_ ? horizon_ : INT_MAX;
    double left = fills ? available_at(urgent) - now_ - states_[task].us : INFINITY;
    // Node-mates' slices lie around the rank's own, which is quicker to compute than to leave out.
    const auto is_in_a_gap = [&](int t) {
      if (!has_two_levels_ || op_of(task).tiled) return false;
      double us = 0;
      for (const int way = t > task ? 1 : -1; is_sibling(t) && is_due(t); t += way) {
        if (tasks_[t].urgency <= horizon) return true;
        if ((us += states_[t].us) > kLaunchUs) break;
      }
      return false;
    };
    grow([&](int t) {
      return (tasks_[t].urgency <= horizon || is_in_a_gap(t)) &&
             (left -= states_[t].us) > -states_[t].us / 2;
    });

    // A wave that is partly empty takes as long as a full one.
    const Axis& along = op_of(task).axes[axis];
    if (!along.wave || along.extent < 2 * along.wave) return step;
    const double wave = along.wave / tasks_[task].count;
    const int full = int(std::ceil((step.end - step.begin) / wave - 1e-6) * wave + 1e-6);
    grow([&](int) { return step.end - step.begin < full; });
    const bool has_more = is_sibling(step.end) && !states_[step.end].is_issued;
    const int fewer = int(std::floor((step.end - step.begin) / wave + 1e-6) * wave + 1e-6);
    if (step.end - step.begin < full && has_more && step.begin + fewer > task) {
      step.end = step.begin + fewer;
    }
    return step;
  }

  // An await blocks nobody once it could be issued: whoever needs it issues it.
  void release(int task) {
    State& state = states_[task];
    if (tasks_[task].kind == Kind::mark) state.is_issued = true;
    if (tasks_[task].kind == Kind::ready) state.available = now_ + latency_of(task);  // cards
    if (tasks_[task].kind == Kind::await) {
      // Peers are taken to send when this rank does.
      Link& link = link_of(task);
      const size_t mirror = std::min(link.mirrored++, link.sent_at.size() - 1);
      const double sent = link.sent_at.empty() ? now_ : link.sent_at[mirror];
      link.in_free = std::max(link.in_free, sent) + state.us;
      state.available = link.in_free + latency_of(task);
    }
    for (const int next : tasks_[task].after) {
      const Kind kind = tasks_[task].kind;
      if (kind == Kind::await || kind == Kind::mark ||
          (kind == Kind::ready && tasks_[next].kind == Kind::mark)) {
        states_[next].available = std::max(states_[next].available, state.available);
      }
      const bool is_passive = tasks_[next].kind == Kind::mark || tasks_[next].kind == Kind::await;
      if (--states_[next].blockers == 0 && is_passive) release(next);
    }
  }

  void issue_await(int task) {
    if (std::exchange(states_[task].is_issued, true)) return;
    steps_.push_back({task, task + 1});
  }

  void issue(Step step) {
    const size_t first = steps_.size();
    for (int t = step.begin; t < step.end; ++t) {
      for (const int before : tasks_[t].before) {
        if (tasks_[before].kind == Kind::await) issue_await(before);
      }
      if (must_drain(t)) steps_.push_back({0, 0}), undrained_.clear();
    }
    // One thread awaits them in turn, so the last to arrive goes last. Tiles start one by one.
    if (has_two_levels_ && tasks_[step.begin].kind == Kind::compute && !op_of(step.begin).tiled) {
      std::sort(steps_.begin() + first, steps_.end(), [](Step a, Step b) { return a.end < b.end; });
    }
    steps_.push_back(step);
    if (tasks_[step.begin].kind == Kind::compute && !goes_by_arrival(step.begin)) now_ += kLaunchUs;
    for (int t = step.begin; t < step.end; ++t) {
      states_[t].is_issued = true;
      if (tasks_[t].kind == Kind::compute) now_ += states_[t].us;
      if (tasks_[t].kind == Kind::send) book(t);
    }
    for (int t = step.begin; t < step.end; ++t) release(t);
  }

  void book(int send) {
    if (std::exchange(phase_, message_of(send).order) != message_of(send).order) {
      for (Link& link : links_) link.sent_at.clear(), link.mirrored = 0;
    }
    Link& link = link_of(send);
    link.sent_at.push_back(now_);
    link.out_free = std::max(link.out_free, now_) + states_[send].us;
    undrained_.push_back(send);
  }

  const Queue& queue_;
  const TaskGraph& graph_;
  const std::vector<Task>& tasks_;
  bool has_spare_sms_;  // for light ops, beside a fused kernel
  bool is_patient_;
  std::vector<Step> steps_;
  bool has_two_levels_ = false;  // there are stores and puts, and so many small messages
  std::vector<State> states_;
  std::vector<int> undrained_;
  Link links_[2];
  double now_ = 0;
  int horizon_ = -1;  // tasks up to this urgency are being served
  int most_urgent_ = -1;  // when the horizon was chosen
  int phase_ = -1;
  int last_fused_ = -1;  // until this task is issued, work that no send needs does not start
};

}  // namespace cuco::overlap

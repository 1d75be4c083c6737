// A queue as a graph of small tasks, with an edge wherever two of them must keep their order.
//
// A receiver says that it is `ready` for a message, the sender then `send`s each piece, and the
// receiver `await`s it. Sends and awaits block, so marks keep every rank from blocking in a phase
// before it has done its part of that phase and of all earlier ones. That rules out deadlock.
#pragma once

#include <climits>
#include <map>
#include <numeric>
#include <stdexcept>

#include <cuco/overlap/schedule/queue.h>

namespace cuco {

// Which ops a schedule may cut: those that feed a transfer, those that a transfer feeds, or both.
enum class Cut { none, producers, consumers, both };

namespace overlap {

constexpr int kCards = 128;  // messages from one peer that a rank can be ready for at a time

struct Task {
  enum class Kind { compute, ready, send, await, mark };

  Kind kind;
  int item;  // its op or message
  int64_t first, count;  // along the op's axis; or `first` is the message's piece
  Regions regions;
  std::vector<int> before = {}, after = {};
  std::vector<int> overwrites = {};  // sends that must have read their source before it starts
  int urgency = INT_MAX;  // the first ready or send that needs it
  int last_await = -1;  // that it needs
};

class TaskGraph {
 public:
  std::vector<Task> tasks;  // edges lead forward, and an op's tasks are neighbours
  std::vector<int> axes;  // by op

  TaskGraph(const Queue& queue, Cut cut) : queue_(queue) {
    choose_axes(cut);
    sections_ = common_sections();
    for (int order = 0; order < queue.orders; ++order) {
      const size_t earlier = spans_.size();
      for (size_t op = 0; op < queue.ops.size(); ++op) {
        if (queue.ops[op].order == order) add_op(op, earlier);
      }
      add_phase(order, earlier);
    }
    for (int t = tasks.size() - 1; t >= 0; --t) {
      Task& task = tasks[t];
      if (task.kind == Task::Kind::ready) task.urgency = t;
      // Copies that run side by side are equally urgent.
      if (task.kind == Task::Kind::send) task.urgency = t - queue.messages[task.item].lane;
      for (const int next : task.after) task.urgency = std::min(task.urgency, tasks[next].urgency);
    }
  }

 private:
  static constexpr int kProbes = 8;  // parts of an op by which its axes are compared

  // The tasks of one op or message, which later ones may depend on.
  struct Span {
    int begin, end;
    Regions regions;
  };

  static std::vector<Regions> parts_of(const Axis& axis) {
    std::vector<Regions> parts;
    const int64_t each = (axis.extent + kProbes - 1) / kProbes;
    for (int64_t at = 0; at < axis.extent; at += each) {
      parts.push_back(regions_of(axis.accesses, at, std::min(each, axis.extent - at)));
    }
    return parts;
  }

  // Whether each op leads to a send (`forward`), or follows from a receive.
  std::vector<bool> tied_to_messages(bool forward) const {
    std::vector<bool> tied(queue_.ops.size());
    Regions reached;
    for (int step = 0; step < queue_.orders; ++step) {
      const int order = forward ? queue_.orders - 1 - step : step;
      for (const Message& m : queue_.messages) {
        if (m.order == order && m.sends == forward) {
          reached.push_back(region(m.data, m.bytes, !m.sends));
        }
      }
      for (size_t op = 0; op < queue_.ops.size(); ++op) {
        if (queue_.ops[op].order != order) continue;
        const Regions own = queue_.ops[op].regions();
        if ((tied[op] = conflict(own, reached)))
          reached.insert(reached.end(), own.begin(), own.end());
      }
    }
    return tied;
  }

  // Outward from the messages, each op takes the axis that ties it least to what is already cut.
  void choose_axes(Cut cut) {
    const std::vector<bool> feeds = tied_to_messages(true), is_fed = tied_to_messages(false);
    axes.assign(queue_.ops.size(), Piece::kWhole);
    std::vector<int> open;
    for (size_t i = 0; i < queue_.ops.size(); ++i) {
      const Op& op = queue_.ops[i];
      const bool is_free = op.kind == Op::Kind::helper || (!feeds[i] && !is_fed[i]);
      const bool may = cut == Cut::both || (cut != Cut::none && is_free) ||
                       (cut == Cut::producers && feeds[i]) || (cut == Cut::consumers && is_fed[i]);
      if (may && !op.axes.empty()) axes[i] = 0, open.push_back(i);
    }
    std::vector<Regions> anchors;
    for (const Message& m : queue_.messages) {
      for (int piece = 0; piece < m.pieces(); ++piece) anchors.push_back({m.region_of(piece)});
    }
    for (size_t left = 0; left != open.size();) {
      left = open.size();
      for (size_t i = open.size(); i-- > 0;) {
        const Op& op = queue_.ops[open[i]];
        const int axis = loosest_axis(op, anchors);
        if (axis == Piece::kWhole) continue;
        axes[open[i]] = axis;
        for (Regions& part : parts_of(op.axes[axis])) anchors.push_back(std::move(part));
        open.erase(open.begin() + i);
      }
    }
  }

  static int loosest_axis(const Op& op, const std::vector<Regions>& anchors) {
    int best = Piece::kWhole;
    double most = 0;
    const Regions whole = op.regions();
    for (size_t axis = 0; axis < op.axes.size(); ++axis) {
      const std::vector<Regions> parts = parts_of(op.axes[axis]);
      double apart = 0;
      for (const Regions& anchor : anchors) {
        if (!conflict(whole, anchor)) continue;
        for (const Regions& part : parts) apart += double(!conflict(part, anchor)) / parts.size();
      }
      if (apart > most * 1.01) most = apart, best = axis;
    }
    return best;
  }

  int64_t most_tasks() const { return queue_.ops.size() > 48 ? 32 : 64; }  // of one op

  // Some ops can be cut only at a few places, as between the matrices of a batch. The others are
  // cut there too: a task that lay across such a place would tie each part to the next.
  int64_t common_sections() const {
    int64_t sections = 1;
    for (size_t i = 0; i < queue_.ops.size(); ++i) {
      if (axes[i] == Piece::kWhole || queue_.ops[i].kind == Op::Kind::helper) continue;
      const Axis& axis = queue_.ops[i].axes[axes[i]];
      if (axis.extent % axis.grain) continue;
      const int64_t finer = std::lcm(sections, axis.extent / axis.grain);
      if (finer && finer <= most_tasks()) sections = finer;
    }
    return sections;
  }

  void link(int from, int to) {
    if (from < 0) return;
    tasks[from].after.push_back(to);
    tasks[to].before.push_back(from);
    const int await = tasks[from].kind == Task::Kind::await ? from : tasks[from].last_await;
    tasks[to].last_await = std::max(tasks[to].last_await, await);
  }

  // The new task follows whatever it conflicts with in the first `earlier` spans.
  int add(Task task, size_t earlier) {
    const int id = tasks.size();
    tasks.push_back(std::move(task));
    for (size_t s = 0; s < earlier; ++s) {
      if (!conflict(spans_[s].regions, tasks[id].regions)) continue;
      for (int t = spans_[s].begin; t < spans_[s].end; ++t) {
        if (!conflict(tasks[t].regions, tasks[id].regions)) continue;
        link(t, id);
        if (tasks[t].kind == Task::Kind::send && !queue_.messages[tasks[t].item].answered) {
          tasks[id].overwrites.push_back(t);
        }
      }
    }
    return id;
  }

  void add_op(int index, size_t earlier) {
    const Op& op = queue_.ops[index];
    const int begin = tasks.size();
    Regions all = op.regions();
    if (axes[index] == Piece::kWhole) {
      add({Task::Kind::compute, index, 0, 1, all}, earlier);
    } else {
      const Axis& axis = op.axes[axes[index]];
      const int64_t sections = axis.divides_into(sections_) ? sections_ : 1;
      const int64_t section = axis.extent / sections, most = most_tasks() / sections;
      const int64_t each = (section + most * axis.grain - 1) / (most * axis.grain) * axis.grain;
      for (int64_t at = 0, count; at < axis.extent; at += count) {
        count = std::min(each, section - at % section);
        add({Task::Kind::compute, index, at, count, regions_of(axis.accesses, at, count)}, earlier);
      }
      all = regions_of(axis.accesses, 0, axis.extent);
    }
    spans_.push_back({begin, int(tasks.size()), all});
  }

  // Adds a task for each piece of the message, and returns the first.
  int add_pieces(Task::Kind kind, int index, int mark, size_t earlier) {
    const Message& m = queue_.messages[index];
    const int begin = tasks.size();
    for (int piece = 0; piece < m.pieces(); ++piece) {
      const int id = add({kind, index, piece, 1, {m.region_of(piece)}}, earlier);
      link(piece ? id - 1 : mark, id);
    }
    spans_.push_back({begin, int(tasks.size()), {region(m.data, m.bytes, !m.sends)}});
    return begin;
  }

  int add_mark(const std::vector<int>& before) {
    const int id = add({Task::Kind::mark, -1, 0, 0, {}}, 0);
    link(last_mark_, id);
    for (const int task : before) link(task, id);
    return last_mark_ = id;
  }

  void add_phase(int order, size_t earlier) {
    std::vector<int> sent, received, readies, sends;
    for (size_t m = 0; m < queue_.messages.size(); ++m) {
      const Message& message = queue_.messages[m];
      if (message.order == order) (message.sends ? sent : received).push_back(m);
    }
    if (sent.empty() && received.empty()) return;

    for (const int index : received) {
      const Message& m = queue_.messages[index];
      Pair& pair = pairs_[m.peer];
      const int id =
          add({Task::Kind::ready, index, 0, 1, {region(m.data, m.bytes, true)}}, earlier);
      link(pair.last_ready, id);
      if (pair.readies >= kCards) {  // its card takes the place of one that must have been used
        if (pair.readies - kCards >= pair.arrivals.size()) {
          throw std::length_error("a group holds at most 128 receives from one peer");
        }
        link(pair.arrivals[pair.readies - kCards], id);
      }
      ++pair.readies;
      readies.push_back(pair.last_ready = id);
    }
    const int all_ready = add_mark(readies);
    for (const int index : sent) {
      Pair& pair = pairs_[queue_.messages[index].peer];
      link(pair.last_send, add_pieces(Task::Kind::send, index, all_ready, earlier));
      sends.push_back(pair.last_send = tasks.size() - 1);
    }
    const int all_sent = add_mark(sends);
    for (const int index : received) {
      add_pieces(Task::Kind::await, index, all_sent, 0);
      pairs_[queue_.messages[index].peer].arrivals.push_back(tasks.size() - 1);
    }
  }

  struct Pair {
    int last_ready = -1, last_send = -1;
    size_t readies = 0;
    std::vector<int> arrivals;  // the last await of each message
  };

  const Queue& queue_;
  std::vector<Span> spans_;
  std::map<int, Pair> pairs_;
  int64_t sections_ = 1;
  int last_mark_ = -1;
};

}  // namespace overlap
}  // namespace cuco

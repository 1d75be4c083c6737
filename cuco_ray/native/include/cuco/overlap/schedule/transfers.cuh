// NCCL's collectives as phases of messages between two ranks, and the ops around them.
//
// One rank reduces each element, so all ranks get the same bits. With backend=hybrid a byte crosses
// the network once: node-mates reduce among themselves, send along their rails, and pass on what
// comes. Where nothing joins the rails, the other collectives go through a node-mate too.
#pragma once

#include <cuco/overlap/schedule/helpers.cuh>
#include <cuco/overlap/schedule/memory.cuh>
#include <cuco/overlap/schedule/tiled.cuh>

namespace cuco::overlap {

// One end of a message, in the user's memory.
struct Transfer {
  int peer;  // in the world
  bool sends;
  char* data;
  size_t bytes;
  detail::Format format;
  bool answered = false;

  Region bytes_used() const { return region(data, bytes, !sends); }
};

// A buffer with a slice for each rank. The last ones may be short or empty.
struct Slices {
  char* data;
  size_t pitch, bytes;

  char* at(int rank) const { return data + least(bytes, rank * pitch); }
  size_t size(int rank) const { return at(rank + 1) - at(rank); }
};

// One call of a collective on one rank. `reduce` makes the op of a Reduction in the call's type.
template <typename D>
class Collective {
 public:
  using Reduce = std::function<Op(const Reduction&, size_t grain)>;

  Collective(const Rank& r, Queue& queue, MemoryMap& memory, ncclComm_t comm, int chunks,
             ncclDataType_t type)
      : r_(r), queue_(queue), memory_(memory), chunks_(chunks), type_(type) {
    if (chunks < 1) throw std::invalid_argument("a collective needs at least one chunk");
    group_ = r.group_of(comm), size_ = group_.size, me_ = group_.rank;
    const int lsa = D::backend == Backend::hybrid ? r.dev_comm.lsaSize : 1;
    mates_ = lsa % group_.stride ? 1 : lsa / group_.stride;
    if (size_ % mates_ || mates_ == size_) mates_ = 1;
    memory.begin_call();
  }

  int rank() const { return me_; }
  Slices rows(const void* data, size_t each) const { return {(char*)data, each, each * size_}; }
  Slices shares(const void* data, size_t bytes) const {
    return {(char*)data, cdiv(bytes, size_ * kGrain) * kGrain, bytes};
  }

  Transfer transfer(bool sends, int peer, const void* data, size_t bytes) const {
    return {group_.world_rank(checked(peer)), sends, (char*)data, bytes, detail::format_of(type_)};
  }

  void all_gather(const void* own, Slices all) {
    send_own(own, all);
    pass_on(all);
  }

  // `is_answered`: the slices that it sends will be overwritten by their own results.
  void reduce_scatter(Slices all, char* result, ncclRedOp_t op, Reduce reduce, bool is_answered) {
    if (op > ncclAvg) throw std::invalid_argument("a reduction is sum, prod, max, min or avg");
    if (size_ == 1) return copy(result, all.at(0), all.size(0));
    reduce_ = reduce;
    if (reduces_on_nodes(op)) {
      // Node by node, and this rank's own last, so that the network starts early.
      const Scatter sum = scatter(all, result, op, is_answered);
      for (int step = mates_; step <= size_; step += mates_) reduce_among_mates(sum, step);
      return;
    }
    if (!keeps_to_rails()) mates_ = 1;
    const Scatter sum = scatter(all, result, op, is_answered);
    const Reduction& last = sum.last;
    if (keeps_to_rails()) {
      through_mates([&](int from, int to) { return from == to ? 0 : all.size(to); },
                    [&](int to) { return all.at(to); },
                    [&](int from) { return last.addends + (from - (from > me_)) * last.pitch; });
      return combine(last);
    }
    std::vector<Transfer> transfers;
    for (int step = 1; step < size_; ++step) {
      transfers.push_back(term_for(ahead(step), sum, ahead(step)));
      transfers.push_back(term_from(behind(step), last, step - 1));
    }
    phase(transfers);
    combine(last);
  }

  void all_reduce(const void* terms, void* result, size_t bytes, ncclRedOp_t op, Reduce reduce) {
    if (!reduces_on_nodes(op)) {
      const Slices results = shares(result, bytes);
      reduce_scatter(shares(terms, bytes), results.at(me_), op, reduce, terms == result);
      return all_gather(results.at(me_), results);
    }
    // Each chunk is an all-reduce of its own, one stage behind the chunk before it.
    reduce_ = reduce;
    const int parts = std::exchange(chunks_, 1);
    std::vector<Scatter> sums;
    std::vector<Slices> results;
    for (int i = 0; i < parts; ++i) {
      const Slices all{(char*)result, piece_of(bytes, parts * size_) * size_, bytes};
      results.push_back(shares(all.at(i), all.size(i)));
      const Slices own = shares((char*)terms + (all.at(i) - all.data), all.size(i));
      sums.push_back(scatter(own, results[i].at(me_), op, terms == result));
    }
    const auto exists = [&](int i) { return i >= 0 && i < parts; };
    for (int i = 0; i < parts + 3; ++i) {
      for (int step = mates_; exists(i) && step < size_; step += mates_) {
        reduce_among_mates(sums[i], step);
      }
      if (exists(i - 1)) reduce_among_mates(sums[i - 1], size_);
      if (exists(i - 2)) send_own(results[i - 2].at(me_), results[i - 2]);
      if (exists(i - 3)) pass_on(results[i - 3]);
    }
  }

  // Every rank gets all terms, and adds them in rank order: more bytes, but one trip and not two.
  void all_reduce_at_once(const void* own, char* result, size_t bytes, ncclRedOp_t op,
                          Reduce reduce) {
    if (op > ncclAvg) throw std::invalid_argument("a reduction is sum, prod, max, min or avg");
    const size_t pitch = cdiv(bytes, kGrain) * kGrain;
    char* const terms = memory_.stage(size_ * pitch);
    with_all(bytes, [&](int) { return own; }, [&](int from) { return terms + from * pitch; });
    queue_.add(reduce({result, terms, terms + pitch, pitch, size_ - 1, bytes, op}, pitch));
  }

  void all_to_all(Slices from, Slices to) {
    with_all(
        from.pitch, [&](int peer) { return from.at(peer); }, [&](int peer) { return to.at(peer); });
  }

  // For small slices, where a put costs more than its bytes: node-mates collect what goes to the
  // same rank, and each rail carries one message to each node.
  void all_to_all_in_bundles(Slices from, Slices to) {
    if (mates_ == 1) return all_to_all(from, to);
    const size_t each = from.pitch;
    const auto among_mates = [&](int node, char* bundle) {
      std::vector<Transfer> transfers;
      for (int i = 1; i <= mates_; ++i) {
        const int mate = ahead(i % mates_), sender = ahead(mates_ - i);
        transfers.push_back(transfer(true, mate, from.at(node + mate % mates_), each));
        transfers.push_back(transfer(false, sender, bundle + sender % mates_ * each, each));
      }
      phase(transfers, 1, /*stores_to_self=*/true);
    };
    std::vector<Transfer> across;
    for (int step = mates_; step < size_; step += mates_) {
      char* const bundle = memory_.stage(mates_ * each);
      among_mates(first_on_node(ahead(step)), bundle);
      across.push_back(transfer(true, ahead(step), bundle, mates_ * each));
      across.push_back(
          transfer(false, behind(step), to.at(first_on_node(behind(step))), mates_ * each));
    }
    among_mates(first_on_node(me_), to.at(first_on_node(me_)));
    phase(across);
  }

  // A gather if the root `receives`, and otherwise a scatter. Only the root's `all` is used.
  void with_root(int root, bool receives, const void* own, Slices all) {
    if (keeps_to_rails()) {
      checked(root);
      const auto bytes = [&](int from, int to) {
        return (receives ? to : from) == root ? all.size(receives ? from : to) : 0;
      };
      return through_mates(
          bytes, [&](int to) { return receives ? own : all.at(to); },
          [&](int from) { return receives ? all.at(from) : own; });
    }
    std::vector<Transfer> transfers{transfer(receives, root, own, all.size(me_))};
    for (int step = 1; me_ == root && step <= size_; ++step) {
      const int peer = (me_ + step) % size_;
      transfers.push_back(transfer(!receives, peer, all.at(peer), all.size(peer)));
    }
    phase(transfers);
  }

  // Along a chain, so that each link carries the bytes once; or else from the root to each rank.
  void broadcast(const void* source, void* target, size_t bytes, int root, bool is_direct) {
    if (keeps_to_rails()) return broadcast_on_rails(source, target, bytes, checked(root));
    if (is_direct) {
      std::vector<Transfer> transfers{transfer(false, root, target, bytes)};
      for (int step = 1; me_ == root && step <= size_; ++step) {
        transfers.push_back(transfer(true, (me_ + step) % size_, source, bytes));
      }
      return phase(transfers);
    }
    const int next = (me_ + 1) % size_;
    if (me_ != checked(root)) phase({transfer(false, (me_ + size_ - 1) % size_, target, bytes)});
    if (next != root) phase({transfer(true, next, me_ == root ? source : target, bytes)});
    if (me_ == root) copy(target, source, bytes);
  }

  char* stage(size_t bytes) { return memory_.stage(bytes); }

  // Transfers that may go in any order. A send to this rank itself is matched with a receive.
  void phase(const std::vector<Transfer>& transfers) { phase(transfers, chunks_); }

 private:
  static constexpr size_t kGrain = 16;
  static constexpr int kFewMates = 4, kMostLanes = 15;
  static constexpr size_t kLargestPacket = size_t(1) << 30;
  static constexpr Compression kCompression = compression_of<D>;
  static_assert(kCompression != Compression::fp8, "a schedule's compression is none or lossless");

  int checked(int member) const {
    if (member >= 0 && member < size_) return member;
    throw std::out_of_range("a root or peer is " + std::to_string(member) + ", but there are " +
                            std::to_string(size_) + " ranks");
  }

  // A multiple of mates_ steps along the rail, and a smaller number within the node.
  int ahead(int step) const {
    return (me_ / mates_ + step / mates_) * mates_ % size_ + (me_ + step) % mates_;
  }
  int behind(int step) const {
    return ahead(step % mates_ ? mates_ - step % mates_ : size_ - step);
  }

  std::vector<int> neighbours() const {
    std::vector<int> steps;
    for (int step = mates_; step < size_; step += mates_) steps.push_back(step);
    for (int step = 1; step < mates_; ++step) steps.push_back(step);
    return steps;
  }

  int first_on_node(int member) const { return member / mates_ * mates_; }
  bool keeps_to_rails() const { return r_.rails_only && mates_ > 1; }

  // A mean of means is no mean of integers.
  bool reduces_on_nodes(ncclRedOp_t op) const { return mates_ > 1 && op < ncclAvg; }

  // A reduce-scatter's terms, and the reduction that gives this rank's result.
  struct Scatter {
    Slices terms;
    Reduction last;
    bool is_answered;
  };

  Scatter scatter(Slices all, char* result, ncclRedOp_t op, bool is_answered) {
    const size_t pitch = cdiv(all.pitch, kGrain) * kGrain;
    const int count = reduces_on_nodes(op) ? mates_ - 1 + size_ / mates_ - 1 : size_ - 1;
    char* const addends = memory_.stage(count * pitch);
    return {all, {result, all.at(me_), addends, pitch, count, all.size(me_), op}, is_answered};
  }

  Transfer term_for(int peer, const Scatter& sum, int slice) const {
    Transfer term = transfer(true, peer, sum.terms.at(slice), sum.terms.size(slice));
    return term.answered = sum.is_answered, term;
  }
  Transfer term_from(int peer, const Reduction& sum, int slot) const {
    return transfer(false, peer, sum.addends + slot * sum.pitch, sum.bytes);
  }

  // Node-mates reduce the slices of the node `step` ahead, and send them along their rails.
  void reduce_among_mates(const Scatter& whole, int step) {
    const int to = ahead(step);
    const size_t pitch = whole.last.pitch;
    Reduction sum = whole.last;
    if (to != me_) {
      char* const slots = memory_.stage((mates_ - 1) * pitch);
      sum = {slots, whole.terms.at(to), slots, pitch, mates_ - 1, whole.terms.size(to), sum.op};
    }
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      std::vector<Transfer> transfers;
      for (int mate = 1; mate < mates_; ++mate) {
        const int slice = first_on_node(to) + ahead(mate) % mates_;
        transfers.push_back(part(term_for(ahead(mate), whole, slice), chunk));
        transfers.push_back(part(term_from(behind(mate), sum, mate - 1), chunk));
      }
      phase(transfers, 1);
      phase(std::exchange(on_rail_, {}), 1);
      const Transfer reduced = part(transfer(true, to, sum.result, sum.bytes), chunk);
      const size_t skipped = reduced.data - sum.result;
      combine({reduced.data, sum.own + skipped, sum.addends + skipped, pitch, sum.count,
               reduced.bytes, sum.op});
      if (to == me_) continue;
      const int slot = mates_ - 2 + step / mates_;
      on_rail_ = {reduced, part(term_from(behind(step), whole.last, slot), chunk)};
      // No phase starts before the last has been sent, and the rail's must first be reduced. So
      // among many node-mates, whose links are the bottleneck, it goes after the next stores.
      if (mates_ <= kFewMates) phase(std::exchange(on_rail_, {}), 1);
    }
  }

  // An all-gather's first stage: along the rail, and to the node-mates.
  void send_own(const void* own, Slices all) {
    std::vector<Transfer> transfers;
    const bool in_lanes = mates_ > kFewMates;
    for (const int step : neighbours()) {
      if (in_lanes && step == 1) phase(std::exchange(transfers, {}));
      transfers.push_back(transfer(true, ahead(step), own, all.size(me_)));
      transfers.push_back(
          transfer(false, behind(step), all.at(behind(step)), all.size(behind(step))));
    }
    phase(transfers, in_lanes ? 1 : chunks_);
    copy(all.at(me_), own, all.size(me_));
  }

  // Its second: what came along the rail goes to the node-mates.
  void pass_on(Slices all) {
    for (int step = mates_; mates_ > 1 && step < size_; step += mates_) {
      const int from = behind(step);
      for (int chunk = 0; chunk < chunks_; ++chunk) {
        std::vector<Transfer> transfers;
        for (int mate = 1; mate < mates_; ++mate) {
          const int other = first_on_node(from) + behind(mate) % mates_;
          transfers.push_back(
              part(transfer(true, ahead(mate), all.at(from), all.size(from)), chunk));
          transfers.push_back(
              part(transfer(false, behind(mate), all.at(other), all.size(other)), chunk));
        }
        phase(transfers, 1);
      }
    }
  }

  // Each member sends `bytes` from `source(peer)` to every member's `target(sender)`.
  template <typename Source, typename Target>
  void with_all(size_t bytes, Source source, Target target) {
    if (keeps_to_rails()) return through_mates([=](int, int) { return bytes; }, source, target);
    std::vector<Transfer> transfers;
    for (int step = 1; step <= size_; ++step) {
      const int next = (me_ + step) % size_, last = (me_ + size_ - step) % size_;
      transfers.push_back(transfer(true, next, source(next), bytes));
      transfers.push_back(transfer(false, last, target(last), bytes));
    }
    phase(transfers);
  }

  // The same for `bytes(sender, receiver)`, which all members must know. What is for another node
  // first goes to the node-mate on its receiver's rail.
  template <typename Bytes, typename Source, typename Target>
  void through_mates(Bytes bytes, Source source, Target target) {
    const auto member = [&](int on_node_of, int place) {
      return first_on_node(on_node_of) + place % mates_;
    };
    std::vector<Transfer> inside, across;
    for (int step = mates_; step <= size_; step += mates_) {
      const int next = ahead(step), last = behind(step);
      for (int i = 0; i < mates_; ++i) {
        const int mate = ahead(i), to = member(next, mate);
        const int from = member(me_, me_ + mates_ - i), origin = member(last, from);
        if (next == me_) {
          inside.push_back(transfer(true, mate, source(mate), bytes(me_, mate)));
          inside.push_back(transfer(false, from, target(from), bytes(from, me_)));
          continue;
        }
        const size_t size = bytes(from, next);
        const void* const held = from == me_ ? source(next) : memory_.stage(size);
        if (from != me_) {
          inside.push_back(transfer(true, mate, source(to), bytes(me_, to)));
          inside.push_back(transfer(false, from, held, size));
        }
        across.push_back(transfer(true, next, held, size));
        across.push_back(transfer(false, last, target(origin), bytes(origin, me_)));
      }
    }
    phase(inside);
    phase(across);
  }

  // A chain down the root's rail, and one around each node.
  void broadcast_on_rails(const void* source, void* target, size_t bytes, int root) {
    const auto is_on_rail = [&](int member) { return member % mates_ == root % mates_; };
    const void* const held = me_ == root ? source : target;
    if (me_ != root) phase({transfer(false, behind(is_on_rail(me_) ? mates_ : 1), target, bytes)});
    std::vector<Transfer> onward;
    if (is_on_rail(me_) && ahead(mates_) != root) {
      onward.push_back(transfer(true, ahead(mates_), held, bytes));
    }
    if (!is_on_rail(ahead(1))) onward.push_back(transfer(true, ahead(1), held, bytes));
    phase(onward);
    if (me_ == root) copy(target, source, bytes);
  }

  static size_t piece_of(size_t bytes, int chunks) { return cdiv(bytes, chunks * kGrain) * kGrain; }

  Transfer part(Transfer whole, int chunk) const {
    const Slices parts{whole.data, piece_of(whole.bytes, chunks_), whole.bytes};
    whole.data = parts.at(chunk), whole.bytes = parts.size(chunk);
    return whole;
  }

  void copy(void* to, const void* from, size_t bytes) {
    if (!bytes || to == from) return;
    queue_.add(copy_op(to, from, bytes, piece_of(bytes, chunks_)));
  }

  void combine(const Reduction& sum) {
    if (!sum.bytes || add_to_gemm(queue_, sum, type_)) return;
    queue_.add(reduce_(sum, piece_of(sum.bytes, mates_ > 1 ? 1 : chunks_)));
  }

  bool is_by_stores(int peer) const {
    const ncclDevComm& comm = r_.dev_comm;
    return D::backend != Backend::gin && unsigned(peer - comm.rank + comm.lsaRank) < comm.lsaSize;
  }

  // One piece for each of many node-mates is little work for each worker, so they split up.
  void give_lanes(std::vector<Message>& messages, bool sends) const {
    std::vector<Message*> copies;
    for (Message& m : messages) {
      if (m.sends == sends && m.by_stores && m.pieces() == 1) copies.push_back(&m);
    }
    if (mates_ == 1 || copies.size() < kFewMates || copies.size() > kMostLanes) return;
    for (size_t i = 0; i < copies.size(); ++i)
      copies[i]->lane = i, copies[i]->lanes = copies.size();
  }

  void phase(const std::vector<Transfer>& transfers, int chunks, bool stores_to_self = false) {
    std::vector<Message> messages;
    std::vector<Op> afterwards;
    std::vector<Transfer> own[2];
    Transfer last_staged{};  // a slice that goes to several peers is staged once
    char* last_stage = nullptr;
    for (const Transfer& t : transfers) {
      if (t.sends) produced_ = std::max(produced_, queue_.last_conflict(t.bytes_used(), true));
    }
    for (const Transfer& t : transfers) {
      if (!t.bytes) continue;
      if (t.peer == r_.rank && !stores_to_self) {
        own[t.sends].push_back(t);
        continue;
      }
      if (!r_.reaches(t.peer)) {
        throw std::invalid_argument(
            "this fabric has rails only, so a group needs the same places on each of its nodes");
      }
      Message m{t.peer, t.sends, is_by_stores(t.peer),     false, t.answered, t.data,
                0,      t.bytes, piece_of(t.bytes, chunks)};
      m.packed = kCompression != Compression::none && !m.by_stores &&
                 t.format != detail::Format::bytes && m.piece_bytes <= kLargestPacket;
      const bool is_in_reach =
          (m.sends && m.by_stores) || memory_.place_of(t.data, t.bytes) != Place::kNowhere;
      const bool is_double_buffered = !t.sends && memory_.can_spare(t.bytes) &&
                                      queue_.waits_for_buffer(t.bytes_used(), produced_);
      if (m.packed || !is_in_reach || is_double_buffered) {
        const bool again = t.sends && t.data == last_staged.data && t.bytes == last_staged.bytes &&
                           t.format == last_staged.format;
        Op op = staged(m, t.format, again ? last_stage : nullptr);
        if (!t.sends) afterwards.push_back(std::move(op));
        if (t.sends && !again) queue_.add(std::move(op)), last_staged = t, last_stage = m.data;
      }
      m.place = m.sends && m.by_stores ? address(m.data) : memory_.place_of(m.data, m.bytes);
      messages.push_back(m);
    }
    for (const bool sends : {false, true}) give_lanes(messages, sends);
    if (!messages.empty()) queue_.add(messages);
    for (Op& op : afterwards) queue_.add(std::move(op));
    if (own[0].size() != own[1].size()) {
      throw std::invalid_argument("a send to the rank itself needs a receive in the same group");
    }
    for (size_t i = 0; i < own[0].size(); ++i)
      copy(own[0][i].data, own[1][i].data, own[1][i].bytes);
  }

  // Moves the message to the stage, and returns the op between there and the user's memory.
  Op staged(Message& m, detail::Format format, char* stage) {
    Packing packing{m.data, nullptr, m.bytes, m.piece_bytes, format};
    if (m.packed) m.piece_bytes = packing.slot_bytes(), m.bytes = packing.pieces() * m.piece_bytes;
    m.data = packing.slots = stage ? stage : memory_.stage(m.bytes);
    m.answered = false;
    if constexpr (kCompression != Compression::none) {
      if (m.packed) return codec_op<kCompression>(packing, m.sends, r_);
    }
    char *const to = m.sends ? m.data : packing.values, *const from =
                                                            m.sends ? packing.values : m.data;
    return copy_op(to, from, m.bytes, m.piece_bytes);
  }

  const Rank& r_;
  Queue& queue_;
  MemoryMap& memory_;
  int chunks_;
  ncclDataType_t type_;
  ProcessGroup group_;
  int size_, me_;  // of the group
  int mates_;  // the ranks that act as one node; 1 if every rank sends to every other
  int produced_ = -1;  // the order of the last op that writes what this call has sent
  Reduce reduce_;
  std::vector<Transfer> on_rail_;  // a phase that has been put off
};

}  // namespace cuco::overlap

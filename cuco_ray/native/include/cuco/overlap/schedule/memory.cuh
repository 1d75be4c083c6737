// The allocations that a step's pointers lie in, and the workspace in which messages are staged.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include <cuco/overlap/schedule/wire.cuh>

namespace cuco::overlap {

class MemoryMap {
 public:
  static constexpr size_t kAlignment = 256;

  // The stage leaves out `reserved` bytes of the workspace.
  void bind(const Rank& r, std::initializer_list<const char*> names, size_t reserved = 0) {
    if (r.world > detail::kMaxWorld) throw std::out_of_range("a schedule spans 1024 ranks at most");
    buffers_.assign(1, r.workspace);
    windows_.assign(1, r.workspace);
    for (const char* name : names) {
      const Memory& buffer = buffers_.emplace_back(r.memory(name));
      if (buffer.window && windows_.size() < kWindows) windows_.push_back(buffer);
    }
    reserved_at_ = cdiv(r.world * sizeof(Mailbox), kAlignment) * kAlignment;
    first_ = next_ = reserved_at_ + cdiv(reserved, kAlignment) * kAlignment;
    require_room(first_);
  }

  void add(void* data, size_t bytes) { allocations_.push_back({data, bytes}); }

  void remove(const void* data) {
    const auto is_it = [&](const Memory& memory) { return memory.data == data; };
    allocations_.erase(std::remove_if(allocations_.begin(), allocations_.end(), is_it),
                       allocations_.end());
  }

  size_t reserved_at() const { return reserved_at_; }
  const std::vector<Memory>& windows() const { return windows_; }

  // Null if the step did not get it from the rank or from cudaMalloc.
  const Memory* allocation_of(const void* pointer) const {
    for (const auto* list : {&buffers_, &allocations_}) {
      for (const Memory& memory : *list) {
        if (size_t(pointer) - size_t(memory.data) < memory.bytes) return &memory;
      }
    }
    return nullptr;
  }

  uint64_t place_of(const void* pointer, size_t bytes) const {
    for (size_t w = 0; w < windows_.size(); ++w) {
      const size_t offset = size_t(pointer) - size_t(windows_[w].data);
      if (offset < windows_[w].bytes && bytes <= windows_[w].bytes - offset) {
        return Place::of(w, offset);
      }
    }
    return Place::kNowhere;
  }

  // The stage is a ring. A call's parts of it never overlap; to a later call's the graph adds
  // edges.
  void begin_call() { used_by_call_ = 0; }
  void rewind() { next_ = first_; }

  // For what a call can do without. It leaves half of the stage to what the call must have.
  bool can_spare(size_t bytes) const {
    return first_ + 2 * (used_by_call_ + bytes) <= windows_[0].bytes;
  }

  char* stage(size_t bytes) {
    const Memory& workspace = windows_[0];
    bytes = cdiv(bytes, kAlignment) * kAlignment;
    if (next_ + bytes > workspace.bytes) {
      if (used_by_call_) used_by_call_ += workspace.bytes - next_;
      rewind();
    }
    require_room(first_ + (used_by_call_ += bytes));
    return static_cast<char*>(workspace.data) + std::exchange(next_, next_ + bytes);
  }

 private:
  void require_room(size_t bytes) const {
    if (bytes <= windows_[0].bytes) return;
    throw std::length_error("the schedule needs a workspace of at least " +
                            std::to_string(cdiv(bytes, 1 << 20)) +
                            " MB: raise limits.workspace_mb");
  }

  std::vector<Memory> buffers_, windows_, allocations_;
  size_t reserved_at_ = 0, first_ = 0, next_ = 0, used_by_call_ = 0;
};

}  // namespace cuco::overlap

// Records a step for its graph: the host's calls, and the bytes that each block touches.
// judge/recording/trace.py reads the result.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "sim/runtime/failure.h"
#include "sim/runtime/rank_context.h"

extern "C" {
// Call it before cuco_load. `sampled` is for shapes that are too large to run: only some blocks of
// each kernel run, GEMMs compute nothing, and large copies move nothing. With `no_blocks` no block
// runs, and with `one_block` one of each launch, for longer. The kernel at `resized` in its library
// gets `grid_x` blocks along x.
void cuco_record(bool sampled, bool no_blocks, bool one_block, uint64_t resized, unsigned grid_x);

// What has been recorded since the last call, also after a failure: JSON, and rows of Touched.
const char* cuco_recording(const int64_t** rows, size_t* count);
}

namespace cuco::sim {

struct Region;

// One call of the host.
class RecordedOp {
 public:
  RecordedOp& add(const char* key, int64_t value) { return raw(key, std::to_string(value)); }
  RecordedOp& add_text(const char* key, const std::string& value);
  RecordedOp& add_pointer(const char* key, const void* pointer);
  RecordedOp& raw(const char* key, const std::string& json);

  size_t index;
  std::string fields;
};

enum class Touch : int64_t { read, write, atomic };

struct Touched {
  int64_t op, block, allocation;
  Touch kind;
  int64_t start, end;
};

struct Recorder {
  bool on = false, sampled = false, no_blocks = false, one_block = false;
  uint64_t resized = 0;
  unsigned grid_x = 0;
  std::vector<Touched> touched;
  std::vector<std::string> culprit_read;  // the allocations that a launch had read when it failed

  // The running rank's call, with the addresses of the calls that led to it.
  RecordedOp& note(const char* kind, const std::string& name, const Stream* stream);
  RecordedOp& note_work(const char* kind, const std::string& name, const Stream* stream);
  RecordedOp& note_collective(const char* name, const Stream* stream, bool in_group);
  RecordedOp& note_launch(const std::string& name, const Stream* stream);
  void note_configuration();

  // The work of the calls that were last noted. It adds its start and end to them.
  Stream::Command timed(Stream::Command work);

  int64_t index_of(const Region& allocation);
  bool skips(size_t bytes) const { return sampled && bytes > (1 << 20); }
};

inline Recorder recorder;

}  // namespace cuco::sim

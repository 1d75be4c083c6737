// What api.cc tells the runtime about the workload and its programs.
#pragma once

#include <cuco/rank.h>

#include <vector>

#include "size_table.h"

namespace cuco::exported {

class Session;

struct EntryPoints {
  void (*step)(Rank&);
  void (*setup)(Rank&);  // these two may be null
  void (*teardown)(Rank&);
  const void* (*any_kernel)();
};

struct ProgramSpec {
  const char* name;
  // Two copies with globals of their own, so that nothing of a trial reaches the caller's steps.
  EntryPoints for_steps, for_trial;
  bool device_api, gin, one_node, workspace, multimem;
  int signal_contexts;  // see GinResources
  int rails;  // of the rail-only fabric on which it was judged, or 0
};

enum class Type { integer, float32, float16, bfloat16, float8_e4m3, float8_e5m2 };

struct BufferSpec {
  const char* name;
  bool symmetric, lent, is_read, is_result, is_weight;
  ProgramSet users;  // no other program needs it
  ProgramSet borrowers;  // these can work on the caller's memory; the others need a copy
  // The rest is for a trial.
  Type type;
  float low, high;  // of its values, if it is read
  bool is_alike_on_all_ranks;
  double tolerance;
  std::vector<int> unchecked_ranks;  // in a world of the judged size
};

// Where the run was judged.
struct Site {
  const char* device;  // null unless each rank had a real GPU to itself
  int world, ranks_per_node, sm_count;
};

using Bytes = std::vector<size_t>;  // by buffer
using Pointers = std::vector<const void*>;  // likewise

struct GroupSpec {
  const char* name;
  int64_t size, stride;
};

struct StepSpec {
  const char* name;
  std::vector<const char*> dims;
  std::vector<BufferSpec> buffers;
  Bytes (*bytes)(const Session&);  // at the session's dims; throws if those break a rule
  std::vector<GroupSpec> (*groups)(const Session&);
  std::vector<ProgramSpec> programs;  // host.cu is the first
  Site site;
  std::vector<Point> judged;  // the timed shape is the first
  bool node_comm;
  bool host_cannot_be_captured;
  int most_sms;  // 0 for no limit
  size_t workspace_bytes;
  bool workspace_grows;  // with the sizes, because workload.yaml sets no limit
};

}  // namespace cuco::exported

// The C interface between the Python judge (judge/runner/abi.py) and a group of ranks.
//
// It has two implementations, runner/ on a GPU and sim/ on the CPU. Neither knows what a right
// answer is: they move the bytes that the judge names, call the step and keep the time. A process
// holds one group, for life. On a cluster it holds one node's ranks: tables still have an entry for
// each rank of the world, and those of other nodes are neither read nor written.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

// Every function returns one of these; cuco_message() then says what happened.
enum CucoOutcome : int {
  kCucoOk = 0,
  kCucoEnvironment = 1,  // no candidate's fault: no device, no memory, a library that won't load
  kCucoDeadlock = 2,
  kCucoCrash = 3,  // an illegal access, a failed call, an exception
  kCucoTimeout = 4,  // still making progress, or stuck on the host, when time ran out
  kCucoContract = 5,  // broke the step contract: a foreign stream, a step that won't capture
  kCucoUnsupported = 6,  // outside the simulator's subset
};

struct CucoGroup {
  int nodes;
  int ranks_per_node;
  int sm_limit;  // per rank; 0 for none
  double link_gbps;
  double wait_deadline_s;
  size_t workspace_bytes;
  // What only one implementation needs, as "key=value" strings that end with a null pointer.
  const char* const* options;
};

struct CucoDevice {
  char name[128];
  int sm_count;  // per rank
  double peak_flops;  // per rank and second: no kernel exceeds it
  double peak_bytes;  // the same for memory traffic
  int lsa_ranks;  // how many ranks reach each other by loads and stores; 0 without a device API
  int gin_type;  // an ncclGinType_t, between all ranks; 0 for none
  int railed_gin_type;  // the same, between ranks that have the same place in their nodes
};

// Copies `bytes` from `src` to `dst`, or with a null `src` fills them with 0xff: NaN in every
// float type. Both are device addresses, aligned to 16 bytes or not.
struct CucoCopy {
  int rank;
  void* dst;
  const void* src;
  size_t bytes;
};

struct CucoDim {
  const char* name;
  int64_t value;
};

struct CucoShape {
  const CucoDim* dims;
  int count;
};

// On each rank's stream, in this order: its hold, `before`, the gate, the step, `after`.
struct CucoRound {
  int program;
  CucoShape shape;
  const CucoCopy* before;
  int before_count;
  const CucoCopy* after;
  int after_count;
  bool gated;  // the ranks start the step together; otherwise nothing aligns them
  bool queued;  // the gate waits a little for the host, so that its calls are not timed
  bool replayed;  // from a graph, captured once a batch for each program and shape
  int held_rank;  // -1 for none
  int held_side;  // -1 holds the rank's stream; otherwise that side stream, as the step starts
  double hold_ms;  // with no rank held, a hostile link holds back the batch's puts for this long
};

// What one rank did in one round.
struct CucoRoundTiming {
  double ms;  // from the step's start to its end, on the rank's stream
  double overrun_ms;  // how long a side stream stayed busy after that
  uint32_t side_streams;  // a bit for each that the step asked for
};

// One rank's device-side waits of one kind for one peer. Times are from the step's start.
struct CucoWait {
  int rank;
  const char* what;
  int peer;  // -1 if no single one
  uint64_t count;
  double total_ms, start_ms, end_ms;
};

// A stretch of one rank's work, on one of its streams or wires. Times are from the step's start.
enum CucoLane : int { kCucoNvlink = -2, kCucoLink = -1, kCucoStream = 0 };  // side streams follow
struct CucoSpan {
  int rank;
  int lane;
  char what[64];
  double start_ms, end_ms;
  uint64_t blocks;  // of a launch; 0 if that is not known
};

const char* cuco_message();

int cuco_open(const CucoGroup* group, CucoDevice* device);

// Splits the world into groups of `size` ranks that are `stride` apart. Call it before cuco_load.
int cuco_add_process_group(const char* name, int size, int stride);

// Allocates a declared buffer on every rank. `addresses` gets one per rank.
int cuco_add_buffer(const char* name, size_t bytes, bool symmetric, void** addresses);

// Moves a buffer that is not symmetric `by` so many bytes within its allocation, on every rank.
int cuco_move_buffer(const char* name, ptrdiff_t by);

// From now on, a step that takes that buffer as that cuco::element_type breaks the contract.
int cuco_forbid_view(const char* buffer, const char* type, const char* reason);

// Loads one copy of a candidate per rank, gives it a new device communicator and a zeroed
// workspace, and calls its cuco_setup at `shape`. Several programs may be loaded at once.
int cuco_load(const char* const* paths, CucoShape shape, int* program);
int cuco_unload(int program);

// Calls the step so that nothing of it runs, but the libraries that it calls load their kernels.
// The program is then fit only to be unloaded. The simulator loads nothing, and lacks this.
int cuco_dry_run(int program, CucoShape shape);

// Runs a batch of rounds back to back, and returns when the ranks and the link are idle.
// `timings` has one entry per round and rank, `link_bytes` one per rank: what it sent in the batch.
// `seed` decides everything hostile. After any outcome but kCucoOk the group is unusable.
int cuco_run(const CucoRound* rounds, int count, bool hostile, uint64_t seed, double timeout_s,
             CucoRoundTiming* timings, uint64_t* link_bytes);

// The data races that the program's hostile batches have shown, one to a line. They do not end a
// batch, so that its outputs can be judged too. Only the simulator has this.
const char* cuco_races(int program);

// Runs one gated round with the device library's waits logged. `waits` lasts until the next call.
int cuco_trace(const CucoRound* round, double timeout_s, const CucoWait** waits, int* count);

// What ran when, in the round that was traced last.
int cuco_spans(const CucoSpan** spans, int* count);
}

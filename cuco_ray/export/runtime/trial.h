// Checks and times programs against host.cu at one shape, on random inputs.
#pragma once

#include <algorithm>

#include "program.h"

namespace cuco::exported {

// All ranks get the same `kind` and times.
struct TrialResult {
  enum Kind { right, wrong, throws, keeps_pointers } kind = right;
  std::string cause;
  // The slowest rank's median, when each step runs as it is launched and when the host is ahead.
  double launched_ms = 0, queued_ms = 0;

  // A short step can gain in one of the two ways and lose in the other.
  double speedup_over(const TrialResult& host) const {
    return std::min(host.launched_ms / launched_ms, host.queued_ms / queued_ms);
  }
};

// Collective, at the session's dims. `programs` starts with host.cu, and its null entries are
// skipped. If host.cu's result is not `right`, the others mean nothing. It overwrites the buffers.
// With `moves_host`, host.cu must also give the same results at two sets of addresses.
std::vector<TrialResult> run_trial(Session& session, const StepSpec& spec, const Bytes& bytes,
                                   const std::vector<Program*>& programs, bool moves_host);

}  // namespace cuco::exported

// Checks and times programs against host.cu at one shape, on random inputs.
#pragma once

#include "program.h"

namespace cuco::exported {

// All ranks get the same `kind` and `ms`.
struct TrialResult {
  enum Kind { right, wrong, throws, keeps_pointers } kind = right;
  std::string cause;
  double ms = 0;  // the median of the slowest rank
};

// Collective, at the session's dims. `programs` starts with host.cu, and its null entries are
// skipped. If host.cu's result is not `right`, the others mean nothing. It overwrites the buffers.
// With `moves_host`, host.cu must also give the same results at two sets of addresses.
std::vector<TrialResult> run_trial(Session& session, const StepSpec& spec, const Bytes& bytes,
                                   const std::vector<Program*>& programs, bool moves_host);

}  // namespace cuco::exported

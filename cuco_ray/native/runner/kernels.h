// The runner's own kernels.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "runner/abi.h"

namespace cuco::runner {

// Makes the moves of `rank`, in order. They are kernels: a driver's copy that is queued behind a
// step that waits for the link could block the link's own copies.
void enqueue_moves(const CucoCopy* moves, int count, int rank, int sm_count, cudaStream_t stream);

void enqueue_hold(double ms, cudaStream_t stream);

// Waits until the host has set `word`, which is mapped, to `value` or more; but for `ms` at most.
void enqueue_await_host(const volatile uint64_t* word, uint64_t value, double ms,
                        cudaStream_t stream);

// Counts this rank in, and waits until `arrivals` has reached `everyone`. Notes when it did.
// With `everyone` 0 it only notes the time.
void enqueue_gate(unsigned long long* arrivals, uint64_t everyone, uint64_t* opened_ns,
                  cudaStream_t stream);

}  // namespace cuco::runner

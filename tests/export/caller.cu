// A user of the export of scale_and_gather, as a program for the simulator. It creates a handle for
// n=$LARGEST, steps at each of $SIZES, and writes what happened to $LOG followed by its rank.
// With $BY_POINTER its buffers are its own, and new in each step.
#include <cstdio>
#include <sstream>
#include <vector>

#include "scale_and_gather.h"

static bool by_pointer() { return std::getenv("BY_POINTER"); }

static bool steps_rightly(cuco::Rank& r, scale_and_gather_handle* handle, int64_t n) {
  const auto value = [&](int rank, int64_t i) { return float(n + 3 * i + rank); };
  std::vector<float> x(n), y(r.world * n);
  for (int64_t i = 0; i < n; ++i) x[i] = value(r.rank, i);
  void *in = scale_and_gather_buffer_x(handle), *out = scale_and_gather_buffer_y(handle);
  if (by_pointer()) cudaMalloc(&in, 4 * x.size()), cudaMalloc(&out, 4 * y.size());
  const scale_and_gather_pointers pointers{in, out};
  cudaMemcpyAsync(in, x.data(), 4 * x.size(), cudaMemcpyHostToDevice, r.stream);
  const scale_and_gather_sizes sizes{n};
  if (scale_and_gather_step(handle, by_pointer() ? &pointers : nullptr, &sizes, r.stream))
    return false;
  cudaMemcpyAsync(y.data(), out, 4 * y.size(), cudaMemcpyDeviceToHost, r.stream);
  cudaStreamSynchronize(r.stream);
  for (size_t i = 0; i < y.size(); ++i) {
    if (y[i] != 2 * value(i / n, i % n)) return false;
  }
  return true;
}

static void call_export(cuco::Rank& r) {
  FILE* log = std::fopen((std::getenv("LOG") + std::to_string(r.rank)).c_str(), "w");
  const scale_and_gather_sizes largest{std::atol(std::getenv("LARGEST"))};
  scale_and_gather_handle* handle;
  const scale_and_gather_options options{0, 0, by_pointer()};
  if (scale_and_gather_create(r.comm, &largest, &options, &handle)) {
    std::fprintf(log, "error: %s\n", scale_and_gather_last_error());
  } else {
    std::fprintf(log, "%spools: %d\n", scale_and_gather_report(handle), stand_in::pools);
    std::istringstream listed(std::getenv("SIZES"));
    for (scale_and_gather_sizes sizes; listed >> sizes.n;) {
      std::fprintf(log, "step %ld %s: %s\n", sizes.n,
                   steps_rightly(r, handle, sizes.n) ? "right" : "wrong",
                   scale_and_gather_program(handle, &sizes));
    }
    if (const char* announced = std::getenv("ANNOUNCED")) std::fputs(announced, log);
    scale_and_gather_destroy(handle);
  }
  std::fclose(log);
}

#include <algorithm>
#include <cmath>
#include <utility>

#include <cuco/detail/spin.cuh>

#include "trial.h"

namespace cuco::exported {
namespace {

constexpr int kDraws = 2;  // the second shows a result that is left over from the first
constexpr int kTimings = 5, kStepsTimed = 4;
constexpr double kLongestHoldMs = 20;
constexpr int kThreads = 128, kMostBlocks = 256;
constexpr double kWorstElement = 16;  // times the tolerance
constexpr size_t kMoveBytes = 256;  // it keeps the alignment by which cuBLAS chooses a kernel

// One thread's share of a comparison.
struct Difference {
  double error_squares, squares, count, worst;
};

template <typename T>
__global__ void fill_randomly(T* values, size_t count, uint64_t seed, float low, float high) {
  for (size_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    uint64_t bits = (i + (seed << 40) + 1) * 0x9e3779b97f4a7c15;
    for (int round = 0; round < 2; ++round) bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93;
    values[i] = T(low + (high - low) * float(bits >> 40) / (1 << 24));
  }
}

// What host.cu leaves as NaN or infinite is skipped. Integers are compared by the byte.
template <typename T>
__global__ void compare(const T* got, const T* expected, size_t count, Difference* differences) {
  const size_t thread = blockIdx.x * kThreads + threadIdx.x;
  Difference sum{};
  for (size_t i = thread; i < count; i += gridDim.x * kThreads) {
    const double want = float(expected[i]), off = fabs(float(got[i]) - want);
    if (!(fabs(want) < INFINITY)) continue;
    const double error = off < INFINITY ? off : INFINITY;  // also for NaN
    sum = {sum.error_squares + error * error, sum.squares + want * want, sum.count + 1,
           fmax(sum.worst, error - fabs(want) / 4)};
  }
  differences[thread] = sum;
}

__global__ void stamp(uint64_t* ns) { *ns = detail::now_ns(); }

__global__ void hold(uint64_t ns) {
  for (const uint64_t start = detail::now_ns(); detail::now_ns() - start < ns;) __nanosleep(20000);
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

template <typename Body>
void with_type(Type type, Body body) {
  switch (type) {
    case Type::integer:
      return body(uint8_t());
    case Type::float32:
      return body(float());
    case Type::float16:
      return body(__half());
    case Type::bfloat16:
      return body(__nv_bfloat16());
    case Type::float8_e4m3:
      return body(__nv_fp8_e4m3());
    case Type::float8_e5m2:
      return body(__nv_fp8_e5m2());
  }
}

int blocks_for(size_t count) { return std::min<size_t>(count / (16 * kThreads) + 1, kMostBlocks); }

class Trial {
 public:
  Trial(Session& session, const StepSpec& spec, const Bytes& bytes)
      : session_(session), spec_(spec), bytes_(bytes), stream_(session.stream) {}

  void allocate() {
    for (size_t b = 0; b < bytes_.size(); ++b) {
      const BufferSpec& buffer = spec_.buffers[b];
      const bool is_passed = session_.takes_pointer(buffer);
      pointers_.push_back(is_passed ? own_.take(bytes_[b] + kMoveBytes, false).data : nullptr);
      expected_.push_back(buffer.is_result ? own_.take(bytes_[b], false).data : nullptr);
    }
    scratch_ = own_.take(kMostBlocks * kThreads * sizeof(Difference), false).data;
  }

  // The caller may pass other addresses with each step.
  void move_pointers(bool is_moved) {
    const ptrdiff_t by = (is_moved - std::exchange(is_moved_, is_moved)) * ptrdiff_t(kMoveBytes);
    for (const void*& at : pointers_) at = at ? static_cast<const char*>(at) + by : nullptr;
  }

  // Runs so many steps on a draw's inputs. Returns the slowest rank's milliseconds for each.
  // While the GPU is held, the host queues them. One more step then brings the ranks together.
  double run(Program& program, int draw, int steps, TrialResult& result, double hold_ms = 0) {
    fill(draw);
    session_.most(0);
    uint64_t* const stamps = static_cast<uint64_t*>(scratch_);
    const std::string error = thrown_by([&] {
      if (hold_ms) {
        hold<<<1, 1, 0, stream_>>>(uint64_t(1e6 * hold_ms));
        program.step(pointers_, bytes_, stream_);
      }
      stamp<<<1, 1, 0, stream_>>>(stamps);
      for (int i = 0; i < steps; ++i) program.step(pointers_, bytes_, stream_);
    });
    stamp<<<1, 1, 0, stream_>>>(stamps + 1);
    session_.synchronize();
    cudaGetLastError();  // a step that throws may leave one behind
    // When one rank throws, the others' waits for it time out.
    agree(result, TrialResult::throws, error, "it throws on another rank");
    agree(result, TrialResult::wrong, program.has_fault() ? "a wait for a peer timed out" : "",
          "a wait timed out on another rank");
    if (result.kind != TrialResult::right) program.abandon();
    uint64_t ns[2];
    read(ns, sizeof ns);
    return session_.most((ns[1] - ns[0]) / 1e6 / steps);
  }

  void keep_as_expected() {
    for (size_t b = 0; b < bytes_.size(); ++b) {
      if (!expected_[b]) continue;
      CUCO_TRY(cudaMemcpyAsync, expected_[b], data(b), bytes_[b], cudaMemcpyDeviceToDevice,
               stream_);
    }
  }

  void check_outputs(TrialResult& result, TrialResult::Kind kind = TrialResult::wrong) {
    std::string cause;
    for (size_t b = 0; b < bytes_.size(); ++b) {
      if (is_checked(spec_.buffers[b]) && differs(b)) {
        cause = std::string("its ") + spec_.buffers[b].name + " differs from host.cu's";
      }
    }
    agree(result, kind, cause, "its outputs differ from host.cu's on another rank");
  }

  // `cause` is this rank's, or empty. The first failure stands.
  void agree(TrialResult& result, TrialResult::Kind kind, const std::string& cause,
             const char* otherwise) {
    if (result.kind != TrialResult::right || !session_.most(!cause.empty())) return;
    result = {kind, cause.empty() ? otherwise : cause};
  }

 private:
  void* data(size_t b) const {
    return pointers_[b] ? const_cast<void*>(pointers_[b])
                        : session_.owned(spec_.buffers[b].name).data;
  }

  void read(void* to, size_t bytes) {
    CUCO_TRY(cudaMemcpyAsync, to, scratch_, bytes, cudaMemcpyDeviceToHost, stream_);
    CUCO_TRY(cudaStreamSynchronize, stream_);
  }

  // Integers may be indices, so they are zero. Outputs start as NaN. Weights do not change.
  void fill(int draw) {
    for (size_t b = 0; b < bytes_.size(); ++b) {
      const BufferSpec& buffer = spec_.buffers[b];
      if (!data(b) || !bytes_[b]) continue;
      if (!buffer.is_read || buffer.type == Type::integer) {
        CUCO_TRY(cudaMemsetAsync, data(b), buffer.is_read ? 0 : 0xff, bytes_[b], stream_);
        continue;
      }
      const int source = buffer.is_alike_on_all_ranks ? 0 : session_.rank;
      const uint64_t seed = (source * kDraws + (buffer.is_weight ? 0 : draw)) * bytes_.size() + b;
      with_type(buffer.type, [&](auto zero) {
        using T = decltype(zero);
        const size_t count = bytes_[b] / sizeof(T);
        fill_randomly<T><<<blocks_for(count), kThreads, 0, stream_>>>(
            static_cast<T*>(data(b)), count, seed, buffer.low, buffer.high);
      });
    }
  }

  bool is_checked(const BufferSpec& buffer) const {
    const std::vector<int>& ranks = buffer.unchecked_ranks;
    const bool is_listed = std::count(ranks.begin(), ranks.end(), session_.rank);
    return buffer.is_result && !(is_listed && session_.world == spec_.site.world);
  }

  bool differs(size_t b) {
    std::vector<Difference> parts;
    with_type(spec_.buffers[b].type, [&](auto zero) {
      using T = decltype(zero);
      const size_t count = bytes_[b] / sizeof(T);
      parts.resize(blocks_for(count) * kThreads);
      compare<T><<<blocks_for(count), kThreads, 0, stream_>>>(
          static_cast<const T*>(data(b)), static_cast<const T*>(expected_[b]), count,
          static_cast<Difference*>(scratch_));
    });
    check(cudaGetLastError(), "a comparison");
    read(parts.data(), parts.size() * sizeof(Difference));
    Difference sum{};
    for (const Difference& part : parts) {
      sum = {sum.error_squares + part.error_squares, sum.squares + part.squares,
             sum.count + part.count, std::max(sum.worst, part.worst)};
    }
    if (!sum.count) return false;
    const double bound = spec_.buffers[b].tolerance * std::sqrt(sum.squares / sum.count);
    return std::sqrt(sum.error_squares / sum.count) > bound || sum.worst > kWorstElement * bound;
  }

  Session& session_;
  const StepSpec& spec_;
  const Bytes& bytes_;
  const cudaStream_t stream_;
  Allocations own_{session_};
  Pointers pointers_;
  bool is_moved_ = false;
  std::vector<void*> expected_;  // by buffer; null unless it is a result
  void* scratch_ = nullptr;
};

}  // namespace

std::vector<TrialResult> run_trial(Session& session, const StepSpec& spec, const Bytes& bytes,
                                   const std::vector<Program*>& programs, bool moves_host) {
  Trial trial(session, spec, bytes);
  std::vector<TrialResult> results(programs.size());
  const auto is_in = [&](size_t p) {
    return programs[p] && !results[p].kind && !results[kHost].kind;
  };
  trial.agree(results[kHost], TrialResult::throws, thrown_by([&] { trial.allocate(); }),
              "another rank has no memory for a trial");
  cudaGetLastError();

  for (int draw = 0; draw < kDraws; ++draw) {
    for (size_t p = 0; p < programs.size(); ++p) {
      if (is_in(p)) trial.run(*programs[p], draw, 1, results[p]);
      if (is_in(p)) p == kHost ? trial.keep_as_expected() : trial.check_outputs(results[p]);
    }
    trial.move_pointers(draw == 0);
    if (draw > 0 || !moves_host) continue;
    if (is_in(kHost)) trial.run(*programs[kHost], draw, 1, results[kHost]);
    if (is_in(kHost)) trial.check_outputs(results[kHost], TrialResult::keeps_pointers);
  }
  std::vector<std::vector<double>> launched(programs.size()), queued(programs.size());
  for (int turn = 0; turn < kTimings; ++turn) {
    for (size_t p = 0; p < programs.size(); ++p) {
      if (is_in(p)) launched[p].push_back(trial.run(*programs[p], 0, kStepsTimed, results[p]));
      if (!is_in(p)) continue;
      const double hold_ms = std::min(2 * kStepsTimed * launched[p].back(), kLongestHoldMs);
      queued[p].push_back(trial.run(*programs[p], 0, kStepsTimed, results[p], hold_ms));
    }
  }
  for (size_t p = 0; p < programs.size(); ++p) {
    if (!is_in(p)) continue;
    results[p].launched_ms = median(launched[p]);
    results[p].queued_ms = median(queued[p]);
  }
  return results;
}

}  // namespace cuco::exported

#include "dispatcher.h"

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "trial.h"

namespace cuco::exported {
namespace {

constexpr double kLeastGain = 1.05;  // a trial's few steps can be off by about as much
constexpr double kTrialDeadlineS = 10;

std::string figure(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.3g", value);
  return text;
}

// CUCO_PROGRAM, or -1.
int forced_program(Session& session, int count) {
  const char* given = std::getenv("CUCO_PROGRAM");
  int number = given && *given ? count : -1;
  for (int p = 0; number == count && p < count; ++p) {
    if (std::to_string(p) == given) number = p;
  }
  const int most = session.most(number), least = -session.most(-number);
  if (most == least && most < count) return most;
  throw Error(kBadArgument, "CUCO_PROGRAM must be the same on all ranks, and from 0 to " +
                                std::to_string(count - 1));
}

}  // namespace

void Dispatcher::open(const Sizes& largest, double deadline_s) {
  largest_ = largest;
  deadline_s_ = deadline_s;
  created_ = session.resize(spec_, largest);
  forced_ = forced_program(session, spec_.programs.size());
  find_usable();
  allocate();

  const bool was_judged = was_judged_here();
  workspace_bytes_ = was_judged ? spec_.workspace_bytes : grown_workspace();
  ProgramSet wanted = only(forced_ < 0 ? kHost : forced_);
  if (forced_ >= 0) {
    say(std::string("CUCO_PROGRAM runs ") + spec_.programs[forced_].name + ", unchecked", true);
  } else if (was_judged) {
    points_ = spec_.judged;
    say("the run judged this GPU, layout and size, so its choices stand", false);
  } else if (usable_ != only(kHost) || borrows_unjudged(only(kHost))) {
    try_programs();
  }
  for (const Point& point : points_) wanted |= point.gaining;
  if (const ProgramSet others = sound_ & ~only(kHost); others && spec_.host_cannot_be_captured) {
    wanted |= only(for_graphs_ = __builtin_ctzll(others));
  }
  programs_ = open_programs(wanted, false);
  if (!programs_[for_graphs_]) for_graphs_ = kHost;
}

void Dispatcher::find_usable() {
  for (size_t p = 0; p < spec_.programs.size(); ++p) {
    if (forced_ >= 0 && int(p) != forced_) continue;
    const std::string cause = objection(session, spec_.programs[p]);
    sound_ = usable_ |= only(p);
    if (session.most(!cause.empty())) rule_out(p, cause.empty() ? "another rank cannot" : cause);
  }
}

void Dispatcher::allocate() {
  for (size_t b = 0; b < created_.size(); ++b) {
    const BufferSpec& buffer = spec_.buffers[b];
    const ProgramSet without = session.takes_pointer(buffer) ? buffer.borrowers : 0;
    if (buffer.users & usable_ & ~without) {
      session.allocate(buffer.name, created_[b], buffer.symmetric);
    }
  }
}

void Dispatcher::zero_buffers() {
  for (size_t b = 0; b < created_.size(); ++b) {
    if (void* data = session.owned(spec_.buffers[b].name).data) {
      CUCO_TRY(cudaMemsetAsync, data, 0, created_[b], session.stream);
    }
  }
  session.most(0);
}

// Whether one of them gets the caller's memory for a buffer that was symmetric under the judge.
bool Dispatcher::borrows_unjudged(ProgramSet programs) const {
  return std::any_of(spec_.buffers.begin(), spec_.buffers.end(), [&](const BufferSpec& buffer) {
    return !buffer.lent && session.takes_pointer(buffer) && buffer.borrowers & programs;
  });
}

bool Dispatcher::was_judged_here() {
  const Site& site = spec_.site;
  const auto is_largest = [&](const Point& point) { return point.sizes == largest_; };
  // The judge counted no copies, and gave every symmetric buffer a window.
  const auto is_passed_as_judged = [&](const BufferSpec& buffer) {
    return buffer.lent == session.takes_pointer(buffer);
  };
  const bool is_same =
      site.device && session.device_name == site.device && session.world == site.world &&
      session.sm_count == site.sm_count && session.ranks_per_node == site.ranks_per_node &&
      std::all_of(spec_.buffers.begin(), spec_.buffers.end(), is_passed_as_judged) &&
      std::any_of(spec_.judged.begin(), spec_.judged.end(), is_largest);
  return !session.most(!is_same);
}

// By as much as the buffer that has grown most since the timed shape.
size_t Dispatcher::grown_workspace() {
  Bytes timed;
  thrown_by([&] { timed = session.resize(spec_, spec_.judged.front().sizes); });
  double growth = 1;
  for (size_t b = 0; spec_.workspace_grows && b < timed.size(); ++b) {
    if (timed[b] && spec_.buffers[b].symmetric) {
      growth = std::max(growth, double(created_[b]) / timed[b]);
    }
  }
  return size_t(std::ceil(growth)) * spec_.workspace_bytes;
}

// The largest, and the judged ones that are legal here and fit. The smallest come first.
std::vector<Sizes> Dispatcher::sizes_to_try() {
  std::vector<Sizes> found{largest_};
  for (const Point& point : spec_.judged) {
    Bytes bytes;
    if (!thrown_by([&] { bytes = session.resize(spec_, point.sizes); }).empty()) continue;
    const bool fits = std::equal(bytes.begin(), bytes.end(), created_.begin(), std::less_equal<>());
    if (fits && !std::count(found.begin(), found.end(), point.sizes)) found.push_back(point.sizes);
  }
  const auto is_smaller = [](const Sizes& a, const Sizes& b) { return volume(a) < volume(b); };
  std::stable_sort(found.begin(), found.end(), is_smaller);
  return found;
}

void Dispatcher::try_programs() {
  const Programs opened = open_programs(usable_, true);
  std::vector<Program*> running;
  for (const auto& program : opened) running.push_back(program.get());

  for (const Sizes& sizes : sizes_to_try()) {
    const auto results = run_trial(session, spec_, session.resize(spec_, sizes), running,
                                   borrows_unjudged(only(kHost)));
    if (results[kHost].kind == TrialResult::keeps_pointers) {
      throw Error(kUnsupported,
                  "host.cu's outputs change when its buffers move. It must look them "
                  "up in every step, or the option all_by_pointer must be 0");
    }
    const std::string at = "at " + spelt(sizes) + ", ";
    Point& point = points_.emplace_back(Point{sizes});
    if (results[kHost].kind) {
      say(at + "host.cu runs, since no trial could be held: " + results[kHost].cause, true);
      sound_ = only(kHost);
      break;
    }
    double speedup = 0;
    for (size_t p = kHost + 1; p < running.size(); ++p) {
      if (!running[p]) continue;
      if (results[p].kind) {  // its ranks may be out of step now
        running[p] = nullptr;
        sound_ &= ~only(p);
        if (results[p].kind == TrialResult::wrong) {
          rule_out(p, at + results[p].cause);
        } else {
          say(spec_.programs[p].name + (" fails " + at) +
                  "and is not used from there up: " + results[p].cause,
              true);
        }
        continue;
      }
      const double own = results[p].speedup_over(results[kHost]);
      if (own >= kLeastGain) point.gaining |= only(p);
      if (own >= kLeastGain && own > speedup) point.fastest = p;
      speedup = std::max(speedup, own);
    }
    if (point.gaining) {
      say(at + spec_.programs[point.fastest].name + " is right, and " + figure(speedup) +
              "x as fast as host.cu",
          false);
    } else {
      say(at + "host.cu runs" + (speedup ? ": the best other is " + figure(speedup) + "x" : ""),
          true);
    }
  }
  zero_buffers();
}

Dispatcher::Programs Dispatcher::open_programs(ProgramSet wanted, bool for_trial) {
  Programs opened(spec_.programs.size());
  const double deadline_s = for_trial ? std::min(deadline_s_, kTrialDeadlineS) : deadline_s_;
  session.resize(spec_, largest_);
  for (size_t b = 0; b < created_.size(); ++b) {
    const Memory own = session.owned(spec_.buffers[b].name);
    session.show(spec_.buffers[b].name, own.data ? own : Memory{nullptr, created_[b]});
  }
  for (size_t p = 0; p < opened.size(); ++p) {
    if (!(wanted & usable_ & only(p))) continue;
    opened[p] = std::make_unique<Program>(session, spec_, p, for_trial);
    const std::string cause = opened[p]->open(workspace_bytes_, deadline_s);
    if (cause.empty()) continue;
    opened[p].reset();
    rule_out(p, cause);
  }
  return opened;
}

// At every size. All ranks must call it.
void Dispatcher::rule_out(int program, const std::string& cause) {
  const std::string name = spec_.programs[program].name;
  if (program == kHost || program == forced_) throw Error(kUnsupported, name + ": " + cause);
  usable_ &= ~only(program);
  sound_ &= ~only(program);
  say(name + " is not used: " + cause, true);
}

int Dispatcher::pick(const Sizes& sizes) const {
  return forced_ >= 0 ? forced_ : choose(points_, sizes, usable_);
}

void Dispatcher::step(const Sizes& sizes, const Pointers& pointers, cudaStream_t stream) {
  const Bytes bytes = session.resize(spec_, sizes);
  for (size_t b = 0; b < bytes.size(); ++b) {
    const char* name = spec_.buffers[b].name;
    const bool is_bad = (!pointers[b] && bytes[b]) || size_t(pointers[b]) % 16;
    if (session.takes_pointer(spec_.buffers[b]) && is_bad) {
      throw Error(kBadArgument,
                  std::string("the pointer ") + name + " is null, or not 16-byte aligned");
    }
    if (!spec_.buffers[b].lent && bytes[b] > created_[b]) {
      throw Error(kBadArgument,
                  std::string("at these sizes ") + name + " is larger than it was created");
    }
  }
  require_no_fault();
  int program = pick(sizes);
  if (program == kHost && for_graphs_ != kHost) {
    cudaStreamCaptureStatus capture;
    CUCO_TRY(cudaStreamIsCapturing, stream, &capture);
    if (capture != cudaStreamCaptureStatusNone) program = for_graphs_;
  }
  programs_[program]->step(pointers, bytes, stream);
}

void Dispatcher::require_no_fault() const {
  for (const auto& program : programs_) {
    if (program) program->require_no_fault();
  }
}

void Dispatcher::say(const std::string& line, bool is_warning) {
  report_ += line + "\n";
  if (is_warning && session.rank == 0) std::fprintf(stderr, "%s: %s\n", spec_.name, line.c_str());
}

std::string Dispatcher::spelt(const Sizes& sizes) const {
  std::string text;
  for (size_t i = 0; i < sizes.size(); ++i) {
    text += (i ? " " : "") + (spec_.dims[i] + ("=" + std::to_string(sizes[i])));
  }
  return text;
}

}  // namespace cuco::exported

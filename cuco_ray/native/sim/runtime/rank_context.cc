#include "sim/runtime/rank_context.h"

#include "sim/runtime/block.h"
#include "sim/runtime/failure.h"
#include "sim/runtime/profile.h"
#include "sim/runtime/recorder.h"

using namespace cuco::sim;

void CUstream_st::push(Command command) {
  commands_.push_back(std::move(command));
  if (commands_.size() == 1) start_next();
}

void CUstream_st::start_next() {
  timeline.after(0, [this] {
    const Command command = std::move(commands_.front());
    here = ctx;
    command([this] {
      commands_.pop_front();
      if (!commands_.empty()) start_next();
    });
  });
}

std::shared_ptr<Mark> CUstream_st::mark() {
  auto mark = std::make_shared<Mark>();
  mark->clock = ordering::host_clock(ctx->rank);
  push([this, mark](Action done) {
    mark->reached = true;
    mark->clock.join(ordering::stream_clock(*this));
    mark->time = timeline.now;
    mark->tensor_flops = ctx->device.tensor_flops;
    for (Action& waiter : std::exchange(mark->waiters, {})) timeline.after(0, std::move(waiter));
    done();
  });
  return mark;
}

void CUstream_st::await(std::shared_ptr<Mark> mark) {
  push([this, mark](Action done) {
    const auto go_on = [this, mark, done] {
      ordering::stream_clock(*this).join(mark->clock);
      done();
    };
    mark->reached ? go_on() : mark->waiters.push_back(go_on);
  });
}

namespace cuco::sim {
namespace {

constexpr const char* kNoGraph = "the step cannot be captured in a CUDA graph: ";

}  // namespace

RankContext::RankContext(int rank) : rank(rank) {
  for (int i = 0; i < kStreams; ++i) {
    streams[i].ctx = this;
    streams[i].index = i;
  }
}

RankContext& host(const char* call) {
  if (running) fail_candidate(kCucoUnsupported, "calls ", call, " from device code");
  if (!here)
    fail_candidate(kCucoUnsupported, "calls ", call, " while it is being loaded or unloaded");
  return *here;
}

Stream& RankContext::own(Stream* stream, const char* action) {
  if (stream >= streams.begin() && stream < streams.end()) return *stream;
  fail_candidate(kCucoContract, action,
                 " on a stream that is not the rank's, such as the default stream. ",
                 "Use r.stream or r.side_stream(i)");
}

void RankContext::issue(Action call) { capturing_ ? graph_.push_back(std::move(call)) : call(); }

void RankContext::submit(Stream& stream, Stream::Command work) {
  if (surveying) return;
  if (recorder.on) work = recorder.timed(std::move(work));
  if (capturing_ && !stream.history[0]) {
    fail(kCucoContract, kNoGraph, "it uses side stream ", stream.index - 1,
         " without forking it from r.stream. Call r.order(r.stream, side) first");
  }
  // A graph's first node waits for the graph's own launch.
  const bool follows_a_node = capturing_ && stream.history != History{1};
  const Time gap = follows_a_node ? profile.graph_launch : profile.launch;
  ++stream.history[stream.index];
  const auto start = [this, &stream, work, gap](const ordering::Submission& submission,
                                                Action done) {
    const auto begin = [this, &stream, work, submission, done] {
      here = this;
      ++stream.started;
      ordering::begin_operation(stream, submission);
      work([&stream, done] { ordering::end_operation(stream), done(); });
    };
    // In a gated round a side stream always lags, so that the judge sees one that is not joined.
    const bool lags = stream.index > 0 && round && round->gated;
    rng.one_in(lags ? 1 : 6) ? timeline.stall(begin) : timeline.after(gap, begin);
  };
  issue([this, &stream, start, site = ordering::host_site()] {
    ++stream.submitted;
    const ordering::Submission submission{site, ordering::host_clock(rank)};
    stream.push([start, submission](Action done) { start(submission, done); });
  });
}

void RankContext::launch(Stream& stream, std::function<std::unique_ptr<Grid>()> make_grid) {
  submit(stream, [this, &stream, make_grid](Action done) {
    std::unique_ptr<Grid> grid = make_grid();
    grid->lane = stream.index;
    grid->on_finish = done;
    if ((grid->operation = ordering::running_on(stream))) grid->operation->name = grid->name;
    device.launch(std::move(grid));
  });
}

void RankContext::record(CUevent_st& event, Stream& stream) {
  event.history = stream.history;
  event.capture = capture();
  // A graph keeps its dependencies when the events that made them are destroyed or used again.
  if (capturing_) {
    auto slot = event.captured = std::make_shared<std::shared_ptr<Mark>>();
    issue([slot, &stream] { *slot = stream.mark(); });
  } else {
    event.mark = stream.mark();
  }
}

void RankContext::wait(Stream& stream, CUevent_st& event) {
  if (!capturing_) return event.mark ? stream.await(event.mark) : void();
  if (event.capture != captures_) {
    if (!event.mark || !stream.history[0]) return;
    fail(kCucoContract, kNoGraph, "it waits for an event of an earlier step");
  }
  for (int i = 0; i < kStreams; ++i) {
    stream.history[i] = std::max(stream.history[i], event.history[i]);
  }
  issue([slot = event.captured, &stream] { stream.await(*slot); });
}

void RankContext::begin_capture() {
  capturing_ = true;
  ++captures_;
  for (Stream& stream : streams) stream.history = {stream.index == 0};
}

Graph RankContext::end_capture() {
  for (int i = 1; i < kStreams; ++i) {
    if (streams[0].history[i] == streams[i].history[i]) continue;
    fail(kCucoContract, kNoGraph, "it leaves work on side stream ", i - 1,
         ". Join it with r.order(side, r.stream)");
  }
  capturing_ = false;
  return std::exchange(graph_, {});
}

void RankContext::forbid_in_capture(const char* call) const {
  if (capturing_)
    fail(kCucoContract, kNoGraph, "it calls ", call, ". It must not wait on the host");
}

void RankContext::run_host(Action body) {
  host_body_ = std::move(body);
  timeline.after(0, [this] { resume_host(); });
}

void RankContext::resume_host() {
  here = this;
  host_.resume(host_stacks[0], [] {
    here->host_body_();
    here->host_.exit();
  });
}

void RankContext::block_until(const std::shared_ptr<Mark>& mark, const char* call) {
  forbid_in_capture(call);
  if (!mark) return;
  if (!mark->reached) {
    blocked_in_ = call;
    mark->waiters.push_back(
        [this] { timeline.after(2 * profile.launch, [this] { resume_host(); }); });
    host_.suspend();
  }
  ordering::host_clock(rank).join(mark->clock);
}

void RankContext::synchronize(const char* call) {
  for (Stream& stream : streams) block_until(stream.mark(), call);
}

void RankContext::nap_host(Time duration) {
  timeline.after(duration, [this] { resume_host(); });
  host_.suspend();
}

}  // namespace cuco::sim

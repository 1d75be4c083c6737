#include "runner/recorder.h"

#include <chrono>

#include "runner/failure.h"

namespace cuco::runner {
namespace {

constexpr size_t kMostEntries = 512;  // later work goes unrecorded

}  // namespace

void Recorder::allocate() {
  events_.resize(2 * kMostEntries);
  for (cudaEvent_t& event : events_) CUCO_CHECK(cudaEventCreate, &event);
  for (cudaEvent_t* event : {&origin_, &now_}) CUCO_CHECK(cudaEventCreate, event);
}

void Recorder::arm() {
  armed_ = true;
  entries_.clear();
}

void Recorder::start(cudaStream_t stream) { CUCO_CHECK(cudaEventRecord, origin_, stream); }

bool Recorder::can_record(cudaStream_t stream) const {
  cudaStreamCaptureStatus capture;  // a step may build graphs of its own
  return entries_.size() < kMostEntries && cudaStreamIsCapturing(stream, &capture) == cudaSuccess &&
         capture == cudaStreamCaptureStatusNone;
}

double Recorder::finish(int rank, cudaStream_t stream, Spans& spans) {
  armed_ = false;
  const auto since_origin = [&](cudaEvent_t event) {
    float ms;
    CUCO_CHECK(cudaEventElapsedTime, &ms, origin_, event);
    return ms;
  };
  CUCO_CHECK(cudaEventRecord, now_, stream);
  CUCO_CHECK(cudaEventSynchronize, now_);
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();

  for (size_t i = 0; i < entries_.size(); ++i) {
    const double start = since_origin(events_[2 * i]), end = since_origin(events_[2 * i + 1]);
    spans.add(rank, entries_[i].lane, entries_[i].name(), start, end);
  }
  return now.count() - since_origin(now_) * 1e-3;
}

}  // namespace cuco::runner

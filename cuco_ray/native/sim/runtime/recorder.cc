#include "sim/runtime/recorder.h"

#include <unwind.h>

#include <deque>

#include "sim/runtime/memory.h"

namespace cuco::sim {
namespace {

struct RankLog {
  std::vector<RecordedOp*> collectives;  // of the open group
  RecordedOp* work = nullptr;  // about to be submitted
  std::vector<std::string> configured_at, arguments;
};

std::deque<RecordedOp> recorded_ops;
std::map<int, RankLog> rank_logs;
std::vector<const Region*> allocations;

std::string json_string(const std::string& value) {
  std::string out = "\"";
  for (const char c : value) out += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return out + '"';
}

std::string json_list(const std::vector<std::string>& items) {
  std::string out;
  for (const std::string& item : items) out += (out.empty() ? "" : ",") + item;
  return "[" + out + "]";
}

std::string json_pointer(const void* pointer) {
  const Region* region = arena.find(pointer);
  if (!region || !region->holds(uintptr_t(pointer), 0)) return "null";
  return text("[", recorder.index_of(*region), ",", (const char*)pointer - region->data, "]");
}

// The calls inside the candidate's library, innermost first, as offsets into it.
std::string call_stack() {
  std::vector<std::string> frames;
  const auto visit = [](_Unwind_Context* context, void* found) {
    auto& frames = *static_cast<std::vector<std::string>*>(found);
    const uintptr_t address = _Unwind_GetIP(context) - 1;
    if (!here->image->holds(address)) return frames.empty() ? _URC_NO_REASON : _URC_END_OF_STACK;
    frames.push_back(text(here->image->offset_of(address)));
    return _URC_NO_REASON;
  };
  _Unwind_Backtrace(visit, &frames);
  return json_list(frames);
}

RecordedOp& new_op(const char* kind, const std::string& name, const Stream* stream,
                   const std::string& frames) {
  RecordedOp& op = recorded_ops.emplace_back();
  op.index = recorded_ops.size() - 1;
  op.add("rank", here->rank).add_text("kind", kind).add_text("name", name);
  return op.add("stream", stream ? stream->index : -1).raw("frames", frames);
}

}  // namespace

RecordedOp& RecordedOp::raw(const char* key, const std::string& json) {
  fields += text(fields.empty() ? "\"" : ",\"", key, "\":", json);
  return *this;
}

RecordedOp& RecordedOp::add_text(const char* key, const std::string& value) {
  return raw(key, json_string(value));
}

RecordedOp& RecordedOp::add_pointer(const char* key, const void* pointer) {
  return raw(key, json_pointer(pointer));
}

RecordedOp& Recorder::note(const char* kind, const std::string& name, const Stream* stream) {
  return new_op(kind, name, stream, call_stack());
}

RecordedOp& Recorder::note_work(const char* kind, const std::string& name, const Stream* stream) {
  return *(rank_logs[here->rank].work = &note(kind, name, stream));
}

RecordedOp& Recorder::note_collective(const char* name, const Stream* stream, bool in_group) {
  auto& open = rank_logs[here->rank].collectives;
  RecordedOp& op = *open.emplace_back(&note("collective", name, stream));
  return in_group ? op.add("group", open[0]->index) : op;
}

void Recorder::note_configuration() { rank_logs[here->rank].configured_at.push_back(call_stack()); }

RecordedOp& Recorder::note_launch(const std::string& name, const Stream* stream) {
  RankLog& log = rank_logs[here->rank];
  log.work = &new_op("kernel", name, stream, log.configured_at.back());
  log.configured_at.pop_back();
  return log.work->raw("arguments", json_list(log.arguments));
}

Stream::Command Recorder::timed(Stream::Command work) {
  RankLog& log = rank_logs[here->rank];
  const auto ops =
      log.work ? std::vector{std::exchange(log.work, nullptr)} : std::exchange(log.collectives, {});
  return [ops, work](Action done) {
    for (RecordedOp* op : ops) op->add("start", timeline.now);
    work([ops, done] {
      for (RecordedOp* op : ops) op->add("end", timeline.now);
      done();
    });
  };
}

int64_t Recorder::index_of(const Region& allocation) {
  const auto found = std::find(allocations.begin(), allocations.end(), &allocation);
  if (found != allocations.end()) return found - allocations.begin();
  allocations.push_back(&allocation);
  return allocations.size() - 1;
}

void begin_arguments() {
  if (recorder.on && here) rank_logs[here->rank].arguments.clear();
}

void note_integer(int64_t value) {
  if (recorder.on && here) rank_logs[here->rank].arguments.push_back(text(value));
}

void note_pointer(const volatile void* pointer, bool is_const) {
  if (!recorder.on || !here) return;
  rank_logs[here->rank].arguments.push_back(
      text("{\"at\":", json_pointer(const_cast<const void*>(pointer)), ",\"const\":", int(is_const),
           "}"));
}

void note_opaque() {
  if (recorder.on && here) rank_logs[here->rank].arguments.push_back("null");
}

}  // namespace cuco::sim

using namespace cuco::sim;

void cuco_record(bool sampled, bool no_blocks, bool one_block, uint64_t resized, unsigned grid_x) {
  recorder = {true, sampled, no_blocks, one_block, resized, grid_x};
}

const char* cuco_recording(const int64_t** rows, size_t* count) {
  static std::string json;
  static std::vector<Touched> touched;
  std::vector<std::string> ops, regions, read;
  for (const RecordedOp& op : recorded_ops) ops.push_back("{" + op.fields + "}");
  for (const Region* region : allocations) {
    regions.push_back(
        text("[", region->rank, ",", json_string(region->name), ",", region->bytes, "]"));
  }
  for (const std::string& name : recorder.culprit_read) read.push_back(json_string(name));
  json = text("{\"ops\":", json_list(ops), ",\"allocations\":", json_list(regions),
              ",\"culprit_read\":", json_list(read), "}");
  touched = std::exchange(recorder.touched, {});
  *rows = reinterpret_cast<const int64_t*>(touched.data());
  *count = touched.size();
  recorded_ops.clear();
  rank_logs.clear();
  allocations.clear();
  recorder.culprit_read.clear();
  return json.c_str();
}

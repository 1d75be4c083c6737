#include "program.h"

#include <cuco/detail/rank_resources.h>

namespace cuco::exported {

std::string objection(const Session& session, const ProgramSpec& spec) {
  if (spec.device_api && !session.offered.deviceApiSupport) {
    return "NCCL has no device API here; NCCL_DEBUG=INFO shows its reasons";
  }
  const detail::GinOffer gin = detail::GinOffer::of(session.offered);
  const ncclGinType_t built = detail::usable_gin_type(gin.type);
  if (spec.gin && gin.type == NCCL_GIN_TYPE_NONE) {
    return "it uses GIN, which NCCL does not offer on this network";
  }
  if (spec.gin && built != gin.type && !session.offered.ginSupport[built]) {
    return "it needs GIN's CPU proxy, which NCCL does not offer here; try NCCL_GIN_TYPE=2";
  }
  if (spec.gin && gin.rails_only && spec.rails != session.ranks_per_node) {
    return "NCCL offers GIN along rails only (NCCL_CROSS_NIC=0), and it was not judged on such "
           "rails";
  }
  if (spec.multimem && !session.offered.multimemSupport) {
    return "it uses multimem, which NCCL does not offer on these GPUs";
  }
  if (spec.one_node && session.ranks_per_node < session.world) {
    return "it uses only LSA, so all its ranks must be on one node";
  }
  return "";
}

std::string thrown_by(const std::function<void()>& work) {
  try {
    work();
    return "";
  } catch (const std::exception& error) {
    return *error.what() ? error.what() : "an exception";
  }
}

Program::Program(Session& session, const StepSpec& step, int number, bool for_trial)
    : session_(session),
      step_(step),
      number_(number),
      entry_(for_trial ? step.programs[number].for_trial : step.programs[number].for_steps) {}

Program::~Program() {
  thrown_by([&] { session_.synchronize(); });
  if (is_set_up_ && entry_.teardown) thrown_by([&] { call(entry_.teardown, session_.stream); });
  // A peer's last signals may still be on their way to memory that is about to be freed.
  if (is_abandoned_ || (is_set_up_ && has_dev_comm_ && !has_fault())) {
    thrown_by([&] { session_.most(0); });
  }
  cudaStreamSynchronize(session_.stream);
  if (has_dev_comm_) ncclDevCommDestroy(comm, &dev_comm);
  if (watch.fault) cudaFreeHost(watch.fault);
}

std::string Program::open(size_t workspace_bytes, double deadline_s) {
  const ProgramSpec& spec = step_.programs[number_];
  rank = session_.rank;
  world = session_.world;
  ranks_per_node = session_.ranks_per_node;
  node = rank / ranks_per_node;
  sm_count = session_.sm_count;
  rails_only = spec.rails == ranks_per_node;
  comm = session_.comm;
  node_comm = session_.node_comm;
  groups = session_.groups.data(), group_count = session_.groups.size();
  load_kernels(entry_.any_kernel());

  watch.deadline_ns = deadline_s * 1e9;
  watch.tripped = static_cast<unsigned*>(allocations_.take(sizeof(unsigned), false).data);
  CUCO_TRY(cudaHostAlloc, &watch.fault, sizeof *watch.fault, cudaHostAllocMapped);
  *watch.fault = {};
  if (spec.device_api) {
    control = allocations_.take(kControlBytes, true);
    if (!control.window) return "NCCL registers no windows. Is NCCL_WIN_ENABLE 0?";
    const auto gin = spec.gin ? detail::GinOffer::of(session_.offered) : detail::GinOffer{};
    ncclDevCommRequirements asked = detail::dev_comm_requirements(
        world, sm_count, gin, GinResources::of(spec.signal_contexts, ranks_per_node));
    multimem = spec.multimem || detail::uses_multimem(session_.offered.multimemSupport);
    asked.lsaMultimem = multimem;
    CUCO_TRY(ncclDevCommCreate, comm, &asked, &dev_comm);
    detail::share_lsa_barriers(asked, dev_comm);
    has_dev_comm_ = true;
  }
  if (spec.workspace) workspace = allocations_.take(workspace_bytes, true);

  if (entry_.setup) session_.most(0);  // it may wait for a peer, whose memory must be there
  const std::string error = thrown_by([&] {
    if (entry_.setup) call(entry_.setup, session_.stream);
  });
  session_.synchronize();
  // As under the judge, no rank's first step may reach a peer that is still in cuco_setup.
  is_set_up_ = !session_.most(!error.empty());
  if (is_set_up_) return "";
  abandon();
  return "cuco_setup fails" + (error.empty() ? " on another rank" : ": " + error);
}

void Program::step(const Pointers& pointers, const Bytes& bytes, cudaStream_t on) {
  const auto copy = [&](const void* to, const void* from, size_t b) {
    if (to == from || !bytes[b]) return;
    CUCO_TRY(cudaMemcpyAsync, const_cast<void*>(to), from, bytes[b], cudaMemcpyDeviceToDevice, on);
  };
  for (size_t b = 0; b < bytes.size(); ++b) {
    const BufferSpec& buffer = step_.buffers[b];
    if (!session_.takes_pointer(buffer)) continue;
    const Memory seen = buffer.borrowers & only(number_)
                            ? Memory{const_cast<void*>(pointers[b]), bytes[b]}
                            : session_.owned(buffer.name);
    session_.show(buffer.name, seen);
    if (buffer.is_read) copy(seen.data, pointers[b], b);
  }
  call(entry_.step, on);
  ++round;
  for (size_t b = 0; b < bytes.size(); ++b) {
    const BufferSpec& buffer = step_.buffers[b];
    if (!buffer.is_result || !session_.takes_pointer(buffer)) continue;
    copy(pointers[b], memory(buffer.name).data, b);
  }
}

void Program::call(void (*entry_point)(Rank&), cudaStream_t on) {
  stream = on;
  cublas_ready_ = false;
  entry_point(*this);
  check(cudaGetLastError(), "a launch or call in the step");
}

bool Program::has_fault() const {
  const volatile Fault& fault = *watch.fault;
  return fault.what != Awaited::nothing;
}

void Program::require_no_fault() const {
  if (!has_fault()) return;
  const volatile Fault& fault = *watch.fault;
  const std::string peer = fault.peer < 0 ? "" : " (rank " + std::to_string(fault.peer) + ")";
  throw Error(kTimeout, "rank " + std::to_string(rank) + " gave up waiting for " +
                            describe(fault.what) + peer + "; its outputs since then are wrong");
}

ncclWindow_t Program::window(const char* name) const {
  if (ncclWindow_t found = memory(name).window) return found;
  throw Error(kStepError, std::string("buffer '") + name + "' is not symmetric");
}

cublasHandle_t Program::cublas() {
  if (!cublas_ready_) session_.reset_cublas(stream);
  cublas_ready_ = true;
  return session_.cublas();
}

}  // namespace cuco::exported

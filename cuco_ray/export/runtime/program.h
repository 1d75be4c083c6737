// The cuco::Rank of one program. As under the judge, each has its own workspace and signals.
#pragma once

#include "session.h"

namespace cuco::exported {

// Why the program cannot run on this communicator; empty if it can.
std::string objection(const Session& session, const ProgramSpec& spec);

// What `work` throws; empty if nothing.
std::string thrown_by(const std::function<void()>& work);

class Program final : public Rank {
 public:
  // `number` is its place among the step's programs.
  Program(Session& session, const StepSpec& step, int number, bool for_trial);
  ~Program();  // collective
  Program(const Program&) = delete;

  // Collective, at the session's dims. Returns why it failed on some rank, or nothing.
  std::string open(size_t workspace_bytes, double deadline_s);
  // It reads the pointers that the session takes, and copies the buffers that it cannot borrow.
  void step(const Pointers& pointers, const Bytes& bytes, cudaStream_t on);
  bool has_fault() const;
  void require_no_fault() const;
  // All ranks know that it has failed, so they can still end it together.
  void abandon() { is_abandoned_ = true; }

  int64_t dim(const char* name) const override { return session_.dim(name); }
  Memory memory(const char* name) const override { return session_.memory(name); }
  ncclWindow_t window(const char* name) const override;
  cudaStream_t side_stream(int index) override { return session_.side_streams.at(index); }
  cudaEvent_t event(int index) override { return session_.events.at(index); }
  cublasHandle_t cublas() override;
  CUtensorMap tensor_map(CUtensorMapDataType type, const void* base, uint64_t rows, uint64_t cols,
                         uint64_t row_bytes, uint32_t box_rows, uint32_t box_cols,
                         CUtensorMapSwizzle swizzle) const override {
    return session_.tensor_map(type, base, rows, cols, row_bytes, box_rows, box_cols, swizzle);
  }

 private:
  void call(void (*entry_point)(Rank&), cudaStream_t on);

  Session& session_;
  const StepSpec& step_;
  const int number_;
  const EntryPoints entry_;
  Allocations allocations_{session_};
  bool has_dev_comm_ = false, is_set_up_ = false, is_abandoned_ = false, cublas_ready_ = false;
};

}  // namespace cuco::exported

// What stands behind a handle: it finds out which programs gain here, and runs one for each step.
#pragma once

#include <memory>

#include "program.h"

namespace cuco::exported {

class Dispatcher {
 public:
  explicit Dispatcher(const StepSpec& spec) : spec_(spec) {}

  // Collective. The session must be open.
  void open(const Sizes& largest, double deadline_s);
  void step(const Sizes& sizes, const Pointers& pointers, cudaStream_t stream);
  void require_no_fault() const;

  const char* program_at(const Sizes& sizes) const { return spec_.programs[pick(sizes)].name; }
  const std::string& report() const { return report_; }

  Session session;

 private:
  using Programs = std::vector<std::unique_ptr<Program>>;  // null for those that are not open

  int pick(const Sizes& sizes) const;
  void find_usable();
  void allocate();
  void zero_buffers();
  bool borrows_unjudged(ProgramSet programs) const;
  bool was_judged_here();
  size_t grown_workspace();
  std::vector<Sizes> sizes_to_try();
  void try_programs();
  Programs open_programs(ProgramSet wanted, bool for_trial);
  void rule_out(int program, const std::string& cause);
  void say(const std::string& line, bool is_warning);
  std::string spelt(const Sizes& sizes) const;

  const StepSpec& spec_;
  Sizes largest_;
  Bytes created_;
  size_t workspace_bytes_ = 0;
  double deadline_s_ = 0;
  int forced_ = -1;
  int for_graphs_ = kHost;  // stands in for a host.cu that cannot be captured
  ProgramSet usable_ = 0;
  ProgramSet sound_ = 0;  // those of them that failed at no size
  std::vector<Point> points_;
  Programs programs_;
  std::string report_;
};

}  // namespace cuco::exported

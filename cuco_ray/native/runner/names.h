// Kernels' names as people read them. The simulator uses it too.
#pragma once

#include <cxxabi.h>

#include <cstdlib>
#include <string>

namespace cuco::runner {

// "void cuco::detail::send<Directive>(int)" is "send".
inline std::string short_name(const std::string& mangled) {
  char* full = mangled.rfind("_Z", 0) ? nullptr : abi::__cxa_demangle(mangled.c_str(), 0, 0, 0);
  if (!full) return mangled;
  std::string name;
  int depth = 0;
  for (const char* c = full; *c; ++c) {
    if (*c == '<' || *c == '(') {
      ++depth;
    } else if (*c == '>' || *c == ')') {
      --depth;
    } else if (depth == 0) {
      name = *c == ' ' || *c == ':' ? "" : name + *c;
    }
  }
  std::free(full);
  return name;
}

}  // namespace cuco::runner

// One PTX file, loaded on the simulated device.
#pragma once

#include <map>
#include <string>

#include "harness/ptx/lower/program.h"
#include "harness/ptx/lower/scopes.h"
#include "harness/ptx/options.h"

namespace ulpgate::ptx {

class Module {
 public:
  /// Parses `text`, and puts its variables in `memory`.
  Module(std::string_view text, GlobalMemory& memory, const Options& options);

  /// Decodes the kernel when it is first asked for.
  const Program& kernel(const std::string& name);
  [[nodiscard]] bool has_kernel(const std::string& name) const;
  [[nodiscard]] const Globals& globals() const { return globals_; }

 private:
  Options options_;
  Source source_;
  Globals globals_;
  std::map<std::string, Program, std::less<>> kernels_;
};

}  // namespace ulpgate::ptx

// The device code that a process has registered.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>

#include "harness/ptx/module.h"
#include "harness/sim/fatbin.h"

namespace ulpgate::sim {

struct Fatbin {
  const void* wrapper;
  ptx::Module* module = nullptr;  ///< loaded when first used
  int ptx_arch = 0;
  /// The pointers through which the host reaches its __managed__ variables, by their names.
  std::map<std::string, void**> managed{};
  /// In place of a wrapper, for an image that the program gave the driver and may since have freed.
  std::optional<EmbeddedPtx> image{};
  /// The handles that the driver has given out for its kernels, by their names.
  std::map<std::string, const void*> functions{};
};

struct Kernel {
  Fatbin* fatbin;
  std::string name;
  std::int64_t opted_shared_bytes = -1;
  int preferred_carveout = -1;
  std::array<unsigned, 3> required_cluster{};  ///< as cudaFuncSetAttribute gave it, or zeros
  bool allows_large_clusters = false;
  int cluster_policy = 0;
};

/// Kernels and variables go by the address of their stand-ins on the host.
class Modules {
 public:
  Modules(ptx::GlobalMemory& memory, const ptx::Options& options)
      : memory_(memory), options_(options) {}

  Fatbin& add(const void* wrapper) { return fatbins_.emplace_back(Fatbin{wrapper}); }
  /// Loads the image, and returns its handle.
  Fatbin& add_image(const void* image);
  /// Checks a handle that `add_image` gave.
  Fatbin& image_at(const void* handle);
  /// The handle of one of an image's kernels.
  const void* function_in(Fatbin& fatbin, const std::string& name);
  void add_kernel(Fatbin& fatbin, const void* host, const char* name);
  void add_variable(Fatbin& fatbin, const void* host, const char* name);
  void remove(const Fatbin& fatbin);

  ptx::Module& load(Fatbin& fatbin);
  Kernel& kernel(const void* host);
  const ptx::Program& program(const void* host);
  ptx::Region variable(const void* host);
  /// Empty unless a __managed__ variable holds the address.
  [[nodiscard]] ptx::Region managed_variable_at(ptx::Address address) const;

  /// Variables and attributes start afresh. The host keeps its pointers to __managed__ variables,
  /// so a module that has any stays as it is.
  void reset();

 private:
  struct Variable {
    Fatbin* fatbin;
    std::string name;
  };

  ptx::GlobalMemory& memory_;
  const ptx::Options& options_;
  std::list<Fatbin> fatbins_;
  /// Never freed: graphs, and what the memory remembers of who wrote it, point into them.
  std::list<ptx::Module> loaded_;
  std::map<const void*, Kernel> kernels_;
  std::map<const void*, Variable> variables_;
};

}  // namespace ulpgate::sim

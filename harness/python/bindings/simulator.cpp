// The PTX interpreter on the caller's own memory, with no CUDA runtime between them.
#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/ptx/fault.h"
#include "harness/ptx/launch.h"
#include "harness/ptx/memory/tiled_encoding.h"
#include "harness/ptx/module.h"
#include "harness/ptx/parse/type.h"
#include "harness/python/bindings/bindings.h"

namespace ulpgate::python {
namespace {

using namespace nb::literals;

/// An address of the host, and a number of bytes.
using Span = std::tuple<std::uintptr_t, std::uint64_t>;
/// A name, a type and a number of bytes.
using Parameter = std::tuple<std::string, std::string, std::uint64_t>;

const ptx::Arch& arch_named(const std::string& name) {
  const ptx::Arch* arch = ptx::find_arch(name);
  if (arch == nullptr) {
    throw Error(
        fmt::format("the simulator has no arch '{}'. It has {}.", name,
                    join(ptx::all_archs, [](const ptx::Arch& each) { return each.name(); })));
  }
  return *arch;
}

std::map<std::string, std::vector<Parameter>> kernels_in(const std::string& text) {
  std::map<std::string, std::vector<Parameter>> kernels;
  const ptx::Source source = ptx::parse(text);
  for (const auto& [name, function] : source.functions) {
    if (function.is_entry) {
      std::vector<Parameter>& parameters = kernels[name];
      for (const ptx::Declaration& each : function.parameters) {
        parameters.emplace_back(each.name, each.type, ptx::bytes_of(each));
      }
    }
  }
  return kernels;
}

/// Host memory that kernels may reach for as long as this lives.
class Loan {
 public:
  explicit Loan(ptx::GlobalMemory& memory) : memory_(memory) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan() {
    for (const ptx::Address start : starts_) {
      memory_.release(start);
    }
  }

  void add(std::uintptr_t start, std::uint64_t bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    if (!memory_.adopt(reinterpret_cast<void*>(start), bytes)) {
      throw Error(fmt::format("the simulator cannot take a tensor of {} bytes", bytes));
    }
    starts_.push_back(start);
  }

 private:
  ptx::GlobalMemory& memory_;
  std::vector<ptx::Address> starts_;
};

/// PTX with its variables, which keep their values from one launch to the next.
class LoadedModule {
 public:
  LoadedModule(const std::string& text, const ptx::Options& options)
      : module_(text, memory_, options) {}

  /// `spans` must not overlap. What the kernel prints goes to `print`, even if it then faults.
  ptx::Counts run(const std::string& kernel, ptx::Launch launch,
                  const std::vector<nb::bytes>& arguments, const std::vector<Span>& spans,
                  const ptx::Options& options, nb::handle print) {
    std::vector<const void*> values;
    std::vector<std::uint64_t> sizes;
    for (const nb::bytes& argument : arguments) {
      values.push_back(argument.data());
      sizes.push_back(argument.size());
    }
    launch.arguments = values.data();
    std::string printed;
    launch.print = [&](std::string_view text) { printed += text; };

    ptx::Counts counts;
    std::exception_ptr fault;
    try {
      const nb::gil_scoped_release released;
      const std::scoped_lock lock(mutex_);
      const ptx::Program& program = module_.kernel(kernel);
      if (!std::ranges::equal(program.parameters, sizes, {}, &ptx::Program::Parameter::bytes)) {
        throw Error("the arguments do not have the sizes of the parameters of " + kernel);
      }
      Loan loan(memory_);
      for (const auto& [start, bytes] : spans) {
        loan.add(start, bytes);
      }
      counts = ptx::run(program, launch, memory_, options);
    } catch (const ptx::Fault&) {
      fault = std::current_exception();
    }
    print(nb::bytes(printed.data(), printed.size()));
    if (fault) {
      std::rethrow_exception(fault);
    }
    return counts;
  }

  /// What the kernel's first instruction that cannot run would say.
  std::optional<std::string> lack_in(const std::string& kernel) {
    const std::scoped_lock lock(mutex_);
    for (const ptx::Program::Origin& origin : module_.kernel(kernel).origins) {
      if (origin.text.starts_with("the simulator lacks")) {
        return origin.text;
      }
    }
    return std::nullopt;
  }

 private:
  std::mutex mutex_;
  ptx::GlobalMemory memory_;
  ptx::Module module_;
};

ptx::Options make_options(const std::string& arch, std::uint64_t schedule_seed,
                          std::uint64_t approx_seed, std::optional<std::uint64_t> instruction_limit,
                          unsigned threads, bool finds_races, bool finds_uninitialised,
                          bool contracts, bool turns_warps) {
  ptx::Options options;
  options.arch = arch_named(arch);
  options.schedule_seed = schedule_seed;
  options.approx_seed = approx_seed;
  options.instruction_limit = instruction_limit.value_or(options.instruction_limit);
  options.threads = threads;
  options.finds_races = finds_races;
  options.finds_uninitialised = finds_uninitialised;
  options.contracts = contracts;
  options.warp_order = turns_warps ? ptx::WarpOrder::reverse : ptx::WarpOrder::forward;
  return options;
}

/// It opts in to the shared memory that it asks for.
ptx::Launch make_launch(const ptx::Extent& grid, const ptx::Extent& block,
                        std::uint32_t shared_bytes, bool is_cooperative,
                        const std::optional<ptx::Extent>& cluster) {
  ptx::Launch launch;
  launch.grid = grid;
  launch.block = block;
  launch.dynamic_shared_bytes = shared_bytes;
  launch.opted_shared_bytes = shared_bytes;
  launch.is_cooperative = is_cooperative;
  launch.cluster = cluster;
  return launch;
}

nb::bytes encode_tensor_map(const std::string& arch, unsigned type, std::uint64_t address,
                            const std::vector<std::uint64_t>& sizes,
                            const std::vector<std::uint64_t>& strides,
                            const std::vector<std::uint32_t>& box,
                            const std::vector<std::uint32_t>& steps, unsigned swizzle,
                            bool fills_with_nan) {
  ptx::TensorMap::Bytes map{};
  try {
    ptx::encode_tiled(
        {type, address, sizes, strides, box, steps, 0, swizzle, 0, fills_with_nan ? 1U : 0U},
        arch_named(arch), map);
  } catch (const ptx::BadTensorMap& rule) {
    throw Error(rule.what());
  }
  return nb::bytes(map.data(), map.size());
}

void translate_faults(nb::module_& module) {
  const nb::exception<ptx::Fault> finding(module, "Fault", PyExc_RuntimeError);
  // The later translator comes first, and hands on what it does not take.
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* setup_error) {
        try {
          std::rethrow_exception(thrown);
        } catch (const ptx::Fault& fault) {
          if (fault.kind() != ptx::Fault::Kind::unsupported) {
            throw;
          }
          PyErr_SetString(static_cast<PyObject*>(setup_error), fault.what());
        }
      },
      module.attr("SetupError").ptr());
}

}  // namespace

void bind_simulator(nb::module_& module) {
  translate_faults(module);
  nb::class_<ptx::Arch>(module, "Arch")
      .def(nb::new_([](const std::string& name) { return arch_named(name); }))
      .def_ro("number", &ptx::Arch::number)
      .def_ro("max_shared_bytes", &ptx::Arch::max_shared_bytes)
      .def_ro("multiprocessors", &ptx::Arch::multiprocessors);
  nb::class_<ptx::Options>(module, "Options")
      .def(nb::new_(&make_options), "arch"_a, "schedule_seed"_a, "approx_seed"_a,
           "instruction_limit"_a.none(), "threads"_a, "finds_races"_a, "finds_uninitialised"_a,
           "contracts"_a, "turns_warps"_a);
  nb::class_<ptx::Launch>(module, "Launch")
      .def(nb::new_(&make_launch), "grid"_a, "block"_a, "shared_bytes"_a, "is_cooperative"_a,
           "cluster"_a.none());
  nb::class_<ptx::Counts>(module, "Counts")
      .def_ro("instructions", &ptx::Counts::instructions)
      .def_ro("bytes_loaded", &ptx::Counts::bytes_loaded)
      .def_ro("bytes_stored", &ptx::Counts::bytes_stored);
  nb::class_<LoadedModule>(module, "Module")
      .def(nb::init<const std::string&, const ptx::Options&>(), WithoutGil())
      .def("run", &LoadedModule::run)
      .def("lack_in", &LoadedModule::lack_in, WithoutGil());
  module.def("encode_tensor_map", &encode_tensor_map);
  module.def("kernels_in", &kernels_in, WithoutGil());
  module.def("readable_name", &ptx::readable_name);
}

}  // namespace ulpgate::python

#include "harness/report/commands/simulate.h"

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/cli/present.h"
#include "harness/cli/sim_options.h"
#include "harness/sim/hooks.h"

namespace ulpgate::cli {
namespace {

ptx::Arch read_arch(const Arguments& arguments) {
  const std::string name = arguments.single("arch").value_or(sim::default_arch);
  const ptx::Arch* arch = ptx::find_arch(name);
  if (arch == nullptr) {
    throw Error(fmt::format("unknown arch '{}'. `simulate` takes one of {}.", name,
                            join(ptx::all_archs, &ptx::Arch::name)));
  }
  return *arch;
}

ptx::Options read_options(const Arguments& arguments) {
  constexpr std::uint64_t max_threads = 1024;
  ptx::Options options = read_sim_options(arguments);
  options.arch = read_arch(arguments);
  if (const std::optional<std::string> threads = arguments.single("threads")) {
    options.threads =
        static_cast<unsigned>(std::min(parse_whole("--threads", *threads, 1), max_threads));
  }
  return options;
}

int simulate_main(const Arguments& arguments) {
  const ptx::Options options = read_options(arguments);
  const Command& command = arguments.operands();
  if (command.empty()) {
    throw Error("name a program after --. See `ulpgate simulate --help`.");
  }
  const sim::Simulation simulation = sim::simulate(command, options);
  const TextStyle style{.colour = ::isatty(STDERR_FILENO) == 1 && !environment("NO_COLOR")};
  std::cerr << text_report(simulation, command.front(), options.arch, style);
  if (!simulation.findings.empty()) {
    return exit_fail;
  }
  if (!simulation.lacks.empty()) {
    return exit_error;
  }
  const Coverage launches{.passed = simulation.has_launched ? 1 : 0};
  return simulation.ending.code != 0 ? simulation.ending.code : status_of(verdict_of(launches));
}

}  // namespace

Subcommand simulate_command() {
  return {.name = "simulate",
          .summary = "Run a CUDA program with no GPU, and catch what a GPU hides",
          .operands = "-- PROGRAM [ARGUMENTS...]",
          .options = Options{{"arch", "ARCH", "sm_80, sm_86, sm_89, sm_90 (the default) or sm_100"},
                             {"threads", "N",
                              "host threads (default: all cores); no result depends on it"}} +
                     sim_options(),
          .example =
              "nvcc -cudart=shared -lineinfo -arch=sm_80 test.cu -o test\n"
              "  ulpgate simulate --arch sm_90 -- ./test",
          .run = simulate_main,
          .has_json = false};
}

}  // namespace ulpgate::cli

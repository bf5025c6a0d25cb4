#include <iostream>

#include "harness/cli/present.h"
#include "harness/cli/shared_options.h"
#include "harness/report/check/selftest_report.h"

namespace ulpgate::cli {
namespace {

int selftest_main(const Arguments& arguments) {
  DeviceChoice devices;
  devices.device = arguments.single("device").value_or("auto");
  devices.archs = arguments.list("arch");
  const Selftest selftest = run_selftest(devices, read_ops(arguments), progress_on_stderr());
  std::cout << (arguments.has("json") ? json_report(selftest)
                                      : text_report(selftest, read_style(arguments)));
  return status_of(verdict_of(selftest.catches));
}

}  // namespace

Subcommand selftest_command() {
  return {
      "selftest",
      "Show that kernels which are broken on purpose are caught, and by which case",
      "",
      {device_option(), arch_option(), {"op", "OP,...", "the faults of these ops (default: all)"}},
      "ulpgate selftest --device sim",
      selftest_main};
}

}  // namespace ulpgate::cli

#include "harness/cli/shared_options.h"

#include <unistd.h>

#include <iostream>

#include "harness/base/error.h"
#include "harness/check/check.h"
#include "harness/report/json_report.h"
#include "harness/report/progress.h"
#include "harness/report/text_report.h"

namespace ulpgate::cli {
namespace {

bool is_terminal(int descriptor) {
  return ::isatty(descriptor) == 1 && environment("TERM") != "dumb";
}

/// Two spellings of one thing select it once.
template <class Find>
auto read_each_once(const std::vector<std::string>& names, Find find) {
  std::vector<decltype(find(std::string()))> found;
  for (const std::string& name : names) {
    if (const auto item = find(name); std::ranges::count(found, item) == 0) {
      found.push_back(item);
    }
  }
  return found;
}

SimSettings read_sim_settings(const Arguments& arguments) {
  const std::string order = arguments.single("warp-order").value_or("forward");
  if (order != "forward" && order != "reverse") {
    throw Error("unknown warp order '" + order + "'. The orders are forward, reverse.");
  }
  return {order == "reverse",
          parse_whole("--approx-seed", arguments.single("approx-seed").value_or("0"))};
}

}  // namespace

Options rule_options() {
  return {{"ulp", "N", "in place of the budget: at most N ULP from fp64, rounded once"},
          {"exact", "", "the same as --ulp 0"},
          {"recipe", "NAME", "hold the output to one rounding order, such as fused or llama"},
          {"allow", "POINT,...", "let kernels round here too, such as at scores or tf32"},
          {"forbid", "POINT,...", "do not let kernels round here"}};
}

Rule read_rule(const Arguments& arguments) {
  Rule rule;
  if (const std::optional<std::string> ulp = arguments.single("ulp")) {
    if (arguments.has("exact")) {
      throw Error("--exact is --ulp 0, so give one or the other");
    }
    rule.ulp = static_cast<double>(parse_whole("--ulp", *ulp));
  } else if (arguments.has("exact")) {
    rule.ulp = 0;
  }
  rule.recipe = arguments.single("recipe").value_or("");
  std::ranges::move(arguments.list("allow"), std::inserter(rule.allow, rule.allow.end()));
  std::ranges::move(arguments.list("forbid"), std::inserter(rule.forbid, rule.forbid.end()));
  return rule;
}

Options suite_options() {
  return {{"op", "OP,...", "rms_norm, attention or swiglu_mlp (default: all)"},
          {"dtype", "DTYPE,...", "fp32, fp16 or bf16 (default: all)"},
          {"case", "NAME,...", "stress cases (default: all; with --shape, the typical ones)"},
          {"shape", "NAME=SIZE,...", "sizes by name, such as rows=2048,n=4096"},
          {"set", "NAME=VALUE,...", "attributes, such as eps=1e-5 or causal=true"},
          {"seed", "N", "for the random inputs (default: 0)"}};
}

SuiteChoice read_suite(const Arguments& arguments) {
  SuiteChoice choice;
  choice.cases = arguments.list("case");
  for (const auto& [name, size] : arguments.pairs("shape")) {
    choice.shape[name] = static_cast<Index>(parse_whole("--shape " + name, size, 1));
  }
  choice.settings = arguments.pairs("set");
  choice.seed = parse_whole("--seed", arguments.single("seed").value_or("0"));
  return choice;
}

std::vector<const Op*> read_ops(const Arguments& arguments) {
  return read_each_once(arguments.list("op"),
                        [](const std::string& name) { return &op_named(name); });
}

std::vector<Format> read_dtypes(const Arguments& arguments) {
  return read_each_once(arguments.list("dtype"), dtype_named);
}

Options check_options() {
  return Options{{"arch", "ARCH,...",
                  "sm_80, sm_86, sm_89, sm_90, sm_100 or all (default: the GPU's, or sm_90)"},
                 {"kernel", "KERNEL,...", "a .cu file, a .so file or a built-in kernel's name"}} +
         suite_options() +
         Options{{"inputs", "FILE,...", "run on the tensors of these .safetensors files"}} +
         rule_options() +
         Options{{"warp-order", "ORDER", "on the simulator: forward or reverse, to expose races"},
                 {"approx-seed", "N",
                  "on the simulator: move approximate functions within their bounds"},
                 {"timeout", "SECONDS", "for one launch (default: 20, and more for large shapes)"},
                 {"failures", "DIR", "where failing cases are saved (default: ulpgate-failures)"},
                 {"verbose", "", "a line for each case"}};
}

CheckRequest read_check_request(const Arguments& arguments) {
  CheckRequest request;
  request.ops = read_ops(arguments);
  request.dtypes = read_dtypes(arguments);
  request.kernels = arguments.files("kernel");
  request.devices.archs = arguments.list("arch");
  request.devices.sim = read_sim_settings(arguments);
  request.suite = read_suite(arguments);
  std::ranges::move(arguments.files("inputs"), std::back_inserter(request.inputs));
  request.rule = read_rule(arguments);
  request.failures = arguments.single("failures").value_or(request.failures);
  if (const std::optional<double> seconds = read_timeout(arguments)) {
    request.time_limit = Seconds(*seconds);
  }
  return request;
}

Results check_with_progress(const CheckRequest& request) {
  ProgressLine line(std::cerr, is_terminal(STDERR_FILENO));
  return run_check(request, [&](std::size_t done, std::size_t all) { line.show(done, all); });
}

int present(const Results& results, const Arguments& arguments) {
  const TextStyle style{is_terminal(STDOUT_FILENO) && !environment("NO_COLOR"),
                        arguments.has("verbose")};
  std::cout << (arguments.has("json") ? json_report(results) : text_report(results, style));
  constexpr std::array statuses = {exit_pass, exit_inconclusive, exit_fail};
  return statuses.at(static_cast<std::size_t>(results.verdict()));
}

}  // namespace ulpgate::cli

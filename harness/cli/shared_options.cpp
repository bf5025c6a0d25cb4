#include "harness/cli/shared_options.h"

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/cli/sim_options.h"

namespace ulpgate::cli {
namespace {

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

std::set<Property> read_required(const Arguments& arguments) {
  std::set<Property> required;
  for (const std::string& given : arguments.list("require")) {
    if (*required.insert(property_named(given)).first == Property::backward_twice) {
      throw Error("backward-twice is a property of autograd functions, which Python checks");
    }
  }
  return required;
}

Shard read_shard(const Arguments& arguments) {
  const std::string text = arguments.single("shard").value_or("1/1");
  const std::vector<std::string> sides = split(text, '/');
  const Shard shard{parse_whole("--shard", sides.front()), parse_whole("--shard", sides.back())};
  if (sides.size() != 2 || shard.number == 0 || shard.number > shard.count) {
    throw Error("--shard takes I/N with I from 1 to N, such as 2/4, not " + text);
  }
  return shard;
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
  return {{"op", "OP,...", "of those that `ulpgate ops` lists (default: all)"},
          {"dtype", "DTYPE,...", "fp32, fp16 or bf16 (default: all)"},
          {"case", "NAME,...", "stress cases (default: all; with --shape, the typical ones)"},
          {"shape", "NAME=SIZE,...", "sizes by name, such as rows=2048,n=4096"},
          {"set", "NAME=VALUE,...", "attributes, such as eps=1e-5 or causal=true"},
          {"backward", "", "the backward cases, which judge the gradients too"},
          {"model", "MODEL", "its ops and shapes: a config.json, bert-large, neox-7b or llama-8b"},
          {"tensor-parallel", "N", "with --model: the shapes of one of N ranks"},
          {"tokens", "N", "with --model (default: its context, up to 2048)"},
          {"seed", "N", "for the random inputs (default: 0)"}};
}

Model read_model_option(const Arguments& arguments) {
  const auto count = [&](const std::string& name) -> std::optional<Index> {
    const std::optional<std::string> text = arguments.single(name);
    if (text && !arguments.has("model")) {
      throw Error("--" + name + " goes with --model");
    }
    return text ? std::optional(static_cast<Index>(parse_whole("--" + name, *text, 1)))
                : std::nullopt;
  };
  const Index ranks = count("tensor-parallel").value_or(1);
  const std::optional<Index> tokens = count("tokens");
  const std::optional<std::string> name = arguments.single("model");
  return name ? read_model(*name, ranks, tokens) : Model();
}

SuiteChoice read_suite(const Arguments& arguments) {
  SuiteChoice choice;
  choice.cases = arguments.list("case");
  for (const auto& [name, size] : arguments.pairs("shape")) {
    choice.shape[name] = static_cast<Index>(parse_whole("--shape " + name, size, 1));
  }
  choice.settings = arguments.pairs("set");
  choice.seed = parse_whole("--seed", arguments.single("seed").value_or("0"));
  choice.backward = arguments.has("backward");
  choice.names_ops = arguments.has("op") || arguments.has("kernel");
  choice.layers = read_model_option(arguments).layers;
  return choice;
}

std::vector<const Op*> read_ops(const Arguments& arguments) {
  return read_each_once(arguments.list("op"),
                        [](const std::string& name) { return &op_named(name); });
}

std::vector<Format> read_dtypes(const Arguments& arguments) {
  return read_each_once(arguments.list("dtype"), dtype_named);
}

Option raw_dtype_option() {
  return {"dtype", "DTYPE", "of tensors whose file gives only a width, as NumPy's of ml_dtypes do"};
}

std::optional<Format> read_raw_dtype(const Arguments& arguments) {
  const std::optional<std::string> name = arguments.single("dtype");
  return name ? std::optional(dtype_named(*name)) : std::nullopt;
}

Option arch_option() {
  return {"arch", "ARCH,...",
          "sm_80, sm_86, sm_89, sm_90, sm_100 or all (default: the GPU's, or sm_90)"};
}

Option device_option() {
  return {"device", "DEVICE", "auto (a GPU if there is one), cuda or sim (default: auto)"};
}

Options gate_options() {
  return {{"junit", "FILE", "also write the results as JUnit XML"},
          {"markdown", "FILE", "also write them for a job summary or a comment"}};
}

Options check_options() {
  return Options{arch_option(),
                 {"kernel", "KERNEL,...", "a .cu file, a .so file or a built-in kernel's name"},
                 {"nvcc-flag", "FLAG", "one more for compiling .cu files, such as -Iinclude", true},
                 {"require", "PROPERTY,...", "deterministic, batch-invariant or propagates-nan"}} +
         suite_options() + Options{{"inputs", "FILE,...", "run on the tensors of these files"}} +
         rule_options() +
         Options{{"config", "FILE", "the project's choices (default: ulpgate.yaml, if it is here)"},
                 {"max-budget", "SHARE", "fail a case that uses more of the budget, such as 60%"},
                 {"shard", "I/N", "run the Ith of N parts, from 1; `merge` joins their JSON"},
                 {"timeout", "SECONDS", "for one launch (default: 20, and more for large shapes)"},
                 {"failures", "DIR", "where failing cases are saved (default: ulpgate-failures)"},
                 {"verbose", "", "a line for each case"}} +
         sim_options("on the simulator: ") + gate_options();
}

CheckRequest read_check_request(const Project& project) {
  const Arguments& arguments = project.arguments;
  CheckRequest request;
  request.plan.contracts = project.contracts;
  request.devices.device = arguments.single("device").value_or("auto");
  request.checks.max_budget = read_share(arguments, "max-budget");
  request.shard = read_shard(arguments);
  request.plan.ops = read_ops(arguments);
  request.plan.dtypes = read_dtypes(arguments);
  request.plan.kernels = arguments.files("kernel");
  request.nvcc_flags = arguments.all("nvcc-flag");
  request.checks.required = read_required(arguments);
  request.devices.archs = arguments.list("arch");
  request.devices.sim = read_sim_options(arguments);
  request.plan.suite = read_suite(arguments);
  request.plan.usual_dtype = read_model_option(arguments).dtype;
  request.plan.may_cut_tokens = !arguments.has("tokens");
  std::ranges::move(arguments.files("inputs"), std::back_inserter(request.plan.inputs));
  request.plan.rule = read_rule(arguments);
  if (const std::optional<std::string> folder = arguments.single("failures")) {
    request.checks.failures = *folder;
  }
  if (const std::optional<double> seconds = read_timeout(arguments)) {
    request.checks.time_limit = Seconds(*seconds);
  }
  return request;
}

}  // namespace ulpgate::cli

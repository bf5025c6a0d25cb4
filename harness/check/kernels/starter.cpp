#include "harness/check/kernels/starter.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

struct TypeNames {
  const char* in_cuda;
  const char* in_header;
  const char* in_pytorch;
};

TypeNames names_of(Format dtype) {
  const std::map<Format, TypeNames> types = {
      {Format::fp32, {"float", "ULPGATE_FP32", "float32"}},
      {Format::fp16, {"__half", "ULPGATE_FP16", "float16"}},
      {Format::bf16, {"__nv_bfloat16", "ULPGATE_BF16", "bfloat16"}}};
  if (!types.contains(dtype)) {
    throw Error(fmt::format("kernels take fp32, fp16 or bf16, and not {}", name_of(dtype)));
  }
  return types.at(dtype);
}

std::string include_line(const std::string& include) {
  if (include.find_first_of("\"\n\r") != std::string::npos) {
    throw Error("an #include line cannot name " + shell_quoted(include));
  }
  return include.empty() ? "// #include \"my_kernel.cu\"" : "#include \"" + include + "\"";
}

}  // namespace

std::string starter_source(const Op& op, Format dtype, const std::string& include) {
  std::string body;
  std::vector<std::string> arguments;
  const auto declare = [&](const char* type, const std::string& name, const std::string& value) {
    body += fmt::format("  {} {} = {}\n", type, name, value);
    arguments.push_back(name);
  };
  const auto declare_tensor = [&](const std::string& name, const std::string& getter, Holds holds,
                                  const std::vector<std::string>& dimensions) {
    const std::map<Holds, std::string> own = {{Holds::fp32, "float"},
                                              {Holds::indices, "int64_t"},
                                              {Holds::int32, "int32_t"},
                                              {Holds::fp8, "uint8_t"}};
    const std::string type = own.contains(holds) ? own.at(holds) : "T";
    declare((type + "*").c_str(), name,
            fmt::format("call.{}.data<{}>();  // [{}]", getter, type, join(dimensions)));
  };
  for (const Input& input : op.inputs) {
    declare_tensor(input.name, "input(\"" + input.name + "\")", input.holds, input.dimensions);
  }
  for (const Op* each : op.outputs()) {
    declare_tensor(each->output,
                   each->output == "out" ? "output()" : "output(\"" + each->output + "\")",
                   each->output_holds, each->output_dimensions);
  }
  for (const Input& input : op.inputs) {
    for (std::size_t axis = 0; axis < input.dimensions.size(); ++axis) {
      // moe_route has an output and a dimension of one name.
      const std::string& dimension = input.dimensions[axis];
      const std::string name = std::ranges::count(op.others, dimension, &Op::output) > 0
                                   ? "all_" + dimension
                                   : dimension;
      if (std::ranges::count(arguments, name) == 0) {
        declare("const int64_t", name,
                fmt::format("call.input(\"{}\").size({});", input.name, axis));
      }
    }
  }
  for (const Attribute& attribute : op.attributes) {
    if (attribute.is_convention()) {
      continue;
    }
    using Kind = Attribute::Kind;
    const std::map<Kind, std::pair<const char*, const char*>> own = {
        {Kind::flag, {"const bool", "flag"}},
        {Kind::integer, {"const int64_t", "integer"}},
        {Kind::count, {"const int64_t", "integer"}},
        {Kind::word, {"const std::string", "text"}},
        {Kind::extents, {"const auto", "pair"}}};
    const auto [type, getter] = own.contains(attribute.kind)
                                    ? own.at(attribute.kind)
                                    : std::pair<const char*, const char*>("const float", "real");
    declare(type, attribute.name, fmt::format("call.{}(\"{}\");", getter, attribute.name));
  }
  return fmt::format(
      R"(#include <ulpgate/kernel.h>

{include}

static void launch_for_ulpgate(const ulpgate::Call& call) {{
  using T = {type};
{body}  // Replace this call with one to your own launcher.
  ulpgate::not_written({arguments}, call.stream());
}}

// If it needs them, add .limit("{last}", least, most, multiple_of), .workspace(bytes_for_call)
// and .features({{"strided", "huge_index", "in_place"}}). `ulpgate ops {op}` shows more features.
ULPGATE_KERNEL(ulpgate::Kernel("my_{op}", "{op}", launch_for_ulpgate).dtypes({{{constant}}}));
)",
      fmt::arg("include", include_line(include)), fmt::arg("type", names_of(dtype).in_cuda),
      fmt::arg("constant", names_of(dtype).in_header), fmt::arg("body", body),
      fmt::arg("arguments", join(arguments)), fmt::arg("op", op.name),
      fmt::arg("last", op.inputs.front().dimensions.back()));
}

std::string any_op_source(const std::string& op, Format dtype, const std::string& include) {
  return fmt::format(
      R"(#include <ulpgate/kernel.h>
{include}

// Inputs and attributes have the names of the reference's parameters: call.input("bias"),
// call.real("eps"). If it returns a tuple, the outputs are call.output("out[0]") and so on.
static void launch_for_ulpgate(const ulpgate::Call& call) {{
  using T = {type};
  T* x = call.input("x").data<T>();  // [rows, n]
  T* out = call.output().data<T>();  // [rows, n]
  const int64_t rows = call.input("x").size(0);
  const int64_t n = call.input("x").size(1);
  // Replace this call with one to your own launcher.
  ulpgate::not_written(x, out, rows, n, call.stream());
}}

ULPGATE_KERNEL(ulpgate::Kernel("my_{op}", "{op}", launch_for_ulpgate).dtypes({{{constant}}}));
)",
      fmt::arg("include", include_line(include)), fmt::arg("type", names_of(dtype).in_cuda),
      fmt::arg("constant", names_of(dtype).in_header), fmt::arg("op", op));
}

std::string any_op_test(const std::string& op, Format dtype, const std::string& source) {
  return fmt::format(
      R"(from pathlib import Path

import torch

import ulpgate

# With no GPU, the kernel runs on the simulator.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
kernel = ulpgate.CudaKernel(Path(__file__).with_name({source:?}))


def reference(x):
    """The op in plain PyTorch. A kernel may round wherever this does."""
    return torch.nn.functional.{op}(x.float()).to(x.dtype)


def inputs(rows=16, n=512):
    """Both sizes are varied. If the kernel takes only some, give limits= below."""
    return (torch.randn(rows, n, dtype=torch.{type}),)


def test_{op}():
    ulpgate.assert_kernel(kernel, reference=reference, inputs=inputs, device=DEVICE)
)",
      fmt::arg("source", source), fmt::arg("type", names_of(dtype).in_pytorch), fmt::arg("op", op));
}

}  // namespace ulpgate

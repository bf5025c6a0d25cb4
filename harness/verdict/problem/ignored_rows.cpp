#include "harness/verdict/problem/ignored_rows.h"

#include <algorithm>

#include "harness/verdict/problem/slicer.h"

namespace ulpgate {
namespace {

bool may_ignore_rows(const Problem& problem) {
  const auto is_set_convention = [&](const Attribute& each) {
    return each.is_convention() && Slice{{}, problem.attributes, {}}.is(each.name, "ignored");
  };
  return problem.op->ignored_rows != nullptr &&
         std::ranges::any_of(problem.op->attributes, is_set_convention);
}

}  // namespace

Tensor without_ignored_rows(const Problem& problem, const Tensor& tensor) {
  const Op& op = *problem.op;
  if (op.output_role != Role::per_row || !may_ignore_rows(problem)) {
    return tensor;
  }
  Tensor result(tensor.format(), tensor.shape());
  std::ranges::copy(tensor.on(nullptr).bytes(), result.bytes().begin());
  const std::vector<double> zeros(static_cast<std::size_t>(result.cols()));
  const Slicer slicer(problem);
  for (const Rows& block : slicer.blocks(slicer.all_rows())) {
    for (const Index place : op.ignored_rows(slicer.slice(block))) {
      result.write(block[static_cast<std::size_t>(place)] * result.cols(), zeros);
    }
  }
  return result.on(tensor.backend());
}

}  // namespace ulpgate

// The list of ops, and the forms that their features and attributes give them. There are thousands,
// so each is made when it is first asked for.
#include <algorithm>
#include <mutex>

#include "reference/cases/backward.h"

namespace ulpgate {
namespace {

constexpr std::array op_files = {
    rms_norm_op,      attention_op,      swiglu_mlp_op, swiglu_op,
    layer_norm_op,    linear_op,         rope_op,       softmax_op,
    cross_entropy_op, add_rms_norm_op,   geglu_op,      linear_cross_entropy_op,
    quantize_op,      grouped_linear_op, moe_route_op,  adamw_op};

Op output_op(Op op, const Output& output) {
  op.output = output.name;
  op.output_dimensions = output.dimensions;
  op.output_holds = output.holds;
  op.output_may_hold.reset();
  op.formula = output.formula;
  op.misfit = output.misfit;
  op.mistakes = output.mistakes;
  return op;
}

Op gradient_op(Op op, const Gradient& gradient) {
  const Input source = *std::ranges::find(op.inputs, gradient.input, &Input::name);
  const Holds holds = source.holds == Holds::fp8 ? Holds::tested_dtype : source.holds;
  op = output_op(std::move(op), {"grad_" + source.name, source.dimensions, holds, gradient.formula,
                                 gradient.mistakes});
  op.output_role = gradient.role.value_or(source.role);
  op.statistics = gradient.statistics;
  op.recipes_fix_bits = false;
  op.recipes = {{"", default_points(op)}};
  for (const Points& order : op.backward.orders) {
    op.recipes.push_back({"", order});
  }
  std::ranges::copy(op.backward.recipes, std::back_inserter(op.recipes));
  op.precedents.insert(op.backward.precedents.begin(), op.backward.precedents.end());
  return op;
}

void add_backward_pass(Op& op) {
  op.inputs.push_back({grad_out, op.output_dimensions, op.output_role,
                       op.backward.grad_out_holds.value_or(op.output_holds)});
  std::ranges::copy(op.backward.inputs, std::back_inserter(op.inputs));
  std::ranges::copy(op.backward.points, std::back_inserter(op.points));
  op.golden_cases = {{"odd", {}}};
  op.flops = nullptr;
}

void add_outputs(Op& form) {
  for (const Output& output : form.more_outputs) {
    if (output.misfit) {
      form.choices.push_back({output.name, output.dimensions, output.role, output.holds});
    }
  }
  const Op alone = form;
  for (const Output& output : form.more_outputs) {
    form.others.push_back(output_op(alone, output));
  }
  for (const Gradient& gradient : form.backward.gradients) {
    if (form.is_backward()) {
      form.gradients.push_back(gradient_op(alone, gradient));
    }
  }
  if (form.misfit) {
    form.choices.push_back({form.output, form.output_dimensions, Role::per_row, form.output_holds});
  }
}

std::optional<Op> make_form(Op (*make)(const Features&), const Features& features,
                            const Attributes& words) {
  Features own = features;
  own.erase(backward_feature);
  Op form = make(own);
  form.features = features;
  const auto is_offered = [&](const std::string& name) {
    return std::ranges::count(form.offers, name) > 0;
  };
  const auto is_there = [&](const Features& clash) {
    return std::ranges::includes(features, clash);
  };
  if (!std::ranges::all_of(own, is_offered) || std::ranges::any_of(form.clashes, is_there) ||
      (form.is_backward() && form.backward.gradients.empty())) {
    return std::nullopt;
  }
  if (form.adapt != nullptr) {
    Slice given{{}, words, {}};
    for (const Attribute& each : form.attributes) {
      if (each.kind == Attribute::Kind::word && !each.is_convention()) {
        given.attributes.emplace(each.name, each.by_default({}));
      }
    }
    form.adapt(form, given);
  }
  if (form.is_backward()) {
    add_backward_pass(form);
  }
  add_outputs(form);
  return form;
}

}  // namespace

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> plain;
    plain.reserve(std::size(op_files));
    for (const auto make : op_files) {
      plain.push_back(make_form(make, {}, {}).value_or(Op()));
    }
    return plain;
  }();
  return ops;
}

std::vector<const Op*> every_op() {
  std::vector<const Op*> ops;
  for (const Op& op : all_ops()) {
    ops.push_back(&op);
  }
  return ops;
}

const Op* find_op(std::string_view name) {
  const auto found = std::ranges::find(all_ops(), name, &Op::name);
  return found == all_ops().end() ? nullptr : &*found;
}

const Op* find_form(const Op& op, const Features& features, const Attributes& attributes) {
  static std::mutex mutex;
  static std::map<std::tuple<const Op*, Features, Attributes>, std::optional<Op>> known;
  const Op* plain = find_op(op.name);
  Attributes words = plain->adapt == nullptr ? Attributes() : attributes;
  std::erase_if(words,
                [](const auto& each) { return !std::holds_alternative<std::string>(each.second); });
  if (features.empty() && words.empty()) {
    return plain;
  }
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = known.try_emplace({plain, features, words});
  std::optional<Op>& form = entry->second;
  if (is_new) {
    const auto place = static_cast<std::size_t>(plain - all_ops().data());
    form = make_form(op_files.at(place), features, words);
  }
  return form ? &*form : nullptr;
}

std::vector<const Op*> main_forms(const Op& op) {
  std::vector<const Op*> forms = {find_form(op, {}), find_form(op, {backward_feature})};
  for (const std::string& feature : op.offers) {
    forms.insert(forms.end(),
                 {find_form(op, {feature}), find_form(op, {feature, backward_feature})});
  }
  std::erase(forms, nullptr);
  return forms;
}

}  // namespace ulpgate

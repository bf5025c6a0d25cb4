#include "reference/op.h"

#include <algorithm>
#include <stdexcept>

#include "reference/arithmetic/replay.h"
#include "reference/cases/backward.h"
#include "reference/cases/bands.h"

namespace ulpgate {
namespace {

constexpr std::array op_files = {rms_norm_op, attention_op,  swiglu_mlp_op,
                                 swiglu_op,   layer_norm_op, linear_op,
                                 rope_op,     softmax_op,    cross_entropy_op};

std::vector<Op> make_forms(Op (*make)(const Features&)) {
  const std::vector<std::string> offers = make({}).offers;
  std::vector<Op> forms;
  for (unsigned chosen = 0; chosen < 1U << offers.size(); ++chosen) {
    Features features;
    for (std::size_t i = 0; i < offers.size(); ++i) {
      if ((chosen >> i & 1U) != 0) {
        features.insert(offers[i]);
      }
    }
    Op form = make(features);
    form.features = features;
    forms.push_back(form);
    if (!form.backward.gradients.empty()) {
      forms.push_back(backward_form(form));
    } else if (features.empty()) {
      throw std::logic_error("the op " + form.name + " needs gradients in its field `backward`");
    }
  }
  std::ranges::stable_sort(forms, std::less(), [](const Op& op) { return op.features.size(); });
  return forms;
}

}  // namespace

std::function<AttributeValue(const Sizes&)> always(AttributeValue value) {
  return [value = std::move(value)](const Sizes& /*sizes*/) { return value; };
}

Array statistics_of(Arithmetic& a, const Slice& in, const Statistics& statistics) {
  if (in.has("row_statistics")) {
    return in["row_statistics"];
  }
  if (!statistics.forward) {
    return statistics.formula(a, in);
  }
  Slice later = in;
  later.inputs["forward"] = statistics.forward(a, in);
  return statistics.formula(a, later);
}

bool Op::has_products() const {
  return std::ranges::count(points, tf32_point, &Point::name) > 0;
}

std::vector<const Op*> Op::outputs() const {
  std::vector<const Op*> all = {this};
  for (const Op& gradient : gradients) {
    all.push_back(&gradient);
  }
  return all;
}

const std::vector<Op>& all_ops() {
  static const std::vector<Op> ops = [] {
    std::vector<Op> plain;
    std::ranges::transform(op_files, std::back_inserter(plain), [](auto make) { return make({}); });
    return plain;
  }();
  return ops;
}

const std::vector<Op>& forms_of(const Op& op) {
  static const std::map<std::string, std::vector<Op>> forms = [] {
    std::map<std::string, std::vector<Op>> all;
    for (const auto make : op_files) {
      all[make({}).name] = make_forms(make);
    }
    return all;
  }();
  return forms.at(op.name);
}

const Op* find_form(const Op& op, const Features& features) {
  const std::vector<Op>& forms = forms_of(op);
  const auto found = std::ranges::find(forms, features, &Op::features);
  if (found == forms.end()) {
    return nullptr;
  }
  return features.empty() ? find_op(op.name) : &*found;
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

const Recipe* find_recipe(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.recipes, name, &Recipe::name);
  return name.empty() || found == op.recipes.end() ? nullptr : &*found;
}

std::vector<Case> stress_cases(const Op& op, Format dtype) {
  std::vector<Case> cases = op.is_backward() ? backward_cases(op, dtype) : op.cases(dtype);
  const Case plain = cases.front();
  std::ranges::move(band_cases(op, plain.sizes), std::back_inserter(cases));
  for (Case& each : cases) {
    each.sizes.insert(plain.sizes.begin(), plain.sizes.end());
    each.fillers.insert(plain.fillers.begin(), plain.fillers.end());
  }
  return cases;
}

std::vector<std::string> dimensions_of(const Op& op) {
  std::vector<std::string> names;
  for (const Input& input : op.inputs) {
    for (const std::string& name : input.dimensions) {
      if (std::ranges::find(names, name) == names.end()) {
        names.push_back(name);
      }
    }
  }
  return names;
}

Sizes resized(const Op& op, Sizes sizes, const Sizes& given) {
  const Sizes old = sizes;
  for (auto& [dimension, size] : sizes) {
    const auto leader = op.size_rule.followers.find(dimension);
    if (given.contains(dimension)) {
      size = given.at(dimension);
    } else if (leader != op.size_rule.followers.end() && given.contains(leader->second)) {
      const double ratio = static_cast<double>(size) / static_cast<double>(old.at(leader->second));
      const double wanted = ratio * static_cast<double>(given.at(leader->second));
      size = static_cast<Index>(std::clamp(std::round(wanted), 1.0, 0x1p62));
    }
  }
  if (op.size_rule.settle != nullptr) {
    op.size_rule.settle(sizes);
  }
  return sizes;
}

Points default_points(const Op& op) {
  Points points;
  for (const Point& point : op.points) {
    if (point.allowed_by_default) {
      points.insert(point.name);
    }
  }
  return points;
}

}  // namespace ulpgate

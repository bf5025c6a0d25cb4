#include "reference/op.h"

#include <algorithm>

#include "reference/arithmetic/replay.h"
#include "reference/cases/backward.h"
#include "reference/cases/bands.h"

namespace ulpgate {

Format format_of(Holds holds, Format dtype) {
  using enum Format;
  const std::array formats = {dtype, fp32,  e4m3,  e5m2, e2m1,   e8m0,
                              bf16,  int64, int32, int8, boolean};
  return formats.at(static_cast<std::size_t>(holds));
}

Holds holding(std::string_view format) {
  auto holds = Holds::fp32;
  while (name_of(format_of(holds, {})) != format) {
    holds = static_cast<Holds>(static_cast<int>(holds) + 1);
  }
  return holds;
}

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
  for (const std::vector<Op>* list : {&others, &gradients}) {
    for (const Op& each : *list) {
      all.push_back(&each);
    }
  }
  return all;
}

const Recipe* find_recipe(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.recipes, name, &Recipe::name);
  return name.empty() || found == op.recipes.end() ? nullptr : &*found;
}

std::string name_of(const Features& combination) {
  std::string name;
  for (const std::string& feature : combination) {
    name += (name.empty() ? "" : "+") + feature;
  }
  return name;
}

std::vector<Case> stress_cases(const Op& op, Format dtype,
                               const std::vector<Features>& combinations) {
  std::vector<Case> cases = op.cases(dtype);
  for (const Features& features : combinations) {
    const auto has_them = [&](const Case& each) {
      return each.purpose == Purpose::typical && each.features == features;
    };
    if (op.case_with != nullptr && find_form(op, features) != nullptr &&
        std::ranges::none_of(cases, has_them)) {
      cases.push_back(op.case_with(features));
    }
  }
  if (op.is_backward()) {
    cases = backward_cases(op, std::move(cases), dtype);
  }
  const Case plain = cases.front();
  std::ranges::move(band_cases(op, plain.sizes), std::back_inserter(cases));
  for (Case& each : cases) {
    each.sizes.insert(plain.sizes.begin(), plain.sizes.end());
    each.fillers.insert(plain.fillers.begin(), plain.fillers.end());
    const std::vector<std::string> own = dimensions_of(*find_form(op, each.features));
    std::erase_if(each.sizes,
                  [&](const auto& size) { return std::ranges::count(own, size.first) == 0; });
  }
  return cases;
}

std::pair<std::string, Index> base_of(const std::string& dimension) {
  if (dimension == "1") {
    return {"", 1};
  }
  const bool is_longer = dimension.ends_with("+1");
  return {dimension.substr(0, dimension.size() - (is_longer ? 2 : 0)), is_longer ? 1 : 0};
}

std::vector<std::string> dimensions_of(const Op& op) {
  std::vector<std::string> names;
  for (const Input& input : op.inputs) {
    for (const std::string& dimension : input.dimensions) {
      const std::string name = base_of(dimension).first;
      if (!name.empty() &&
          std::ranges::count(names, name) + std::ranges::count(op.size_rule.derived, name) == 0) {
        names.push_back(name);
      }
    }
  }
  return names;
}

Sizes with_derived(const Op& op, Sizes sizes, const Attributes& attributes) {
  if (op.size_rule.derive != nullptr) {
    op.size_rule.derive(sizes, attributes);
  }
  return sizes;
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

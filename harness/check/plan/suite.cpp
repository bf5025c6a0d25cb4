#include "harness/check/plan/suite.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/files/problem_file.h"

namespace ulpgate {
namespace {

using Names = std::vector<std::string>;

Names case_names(const SuiteChoice& choice, const Op& op, bool with_bands) {
  if (choice.backward && find_form(op, {backward_feature}) == nullptr) {
    return {};
  }
  Names names;
  for (const Case& each : stress_cases_in(choice, op, Format::fp32)) {
    if (with_bands || each.swept.empty()) {
      names.push_back(each.name);
    }
  }
  for (const SpacedCase& each : spaced_cases_in(choice, op, Format::fp32)) {
    names.push_back(each.values.name);
  }
  names.insert(names.end(), {"bands", "all"});
  return names;
}

Names all_dimensions(const Op& op) {
  return in_any_form(op, dimensions_of);
}

Index fitted(Index size, const SizeLimit& limit) {
  const Index step = limit.multiple_of;
  return std::min((std::max(size, limit.min_size) - 1) / step + 1, limit.max_size / step) * step;
}

/// Keeps the ops that have any of `wanted`, each of which some op must have.
void narrow(std::vector<const Op*>& ops, std::string_view kind, const Names& wanted,
            const std::function<Names(const Op&)>& names_of,
            const std::function<Names(const Op&)>& shown = {}) {
  for (const std::string& name : wanted) {
    if (std::ranges::none_of(
            ops, [&](const Op* op) { return std::ranges::count(names_of(*op), name); })) {
      const auto listing = [&](const Op* op) {
        return op->name + " has " + join(shown ? shown(*op) : names_of(*op));
      };
      throw Error(fmt::format("unknown {} '{}': {}.", kind, name, join(ops, listing, "; ")));
    }
  }
  std::erase_if(ops, [&](const Op* op) {
    const Names names = names_of(*op);
    return !wanted.empty() && std::ranges::find_first_of(names, wanted) == names.end();
  });
}

bool is_chosen(const SuiteChoice& choice, const Op& op, const Features& implied, const Case& each) {
  Features own = each.features;
  own.erase(backward_feature);
  if (!std::ranges::includes(own, implied)) {
    return false;
  }
  if (std::ranges::count(choice.cases, each.name) > 0 ||
      (!each.swept.empty() && std::ranges::count(choice.cases, "bands") > 0)) {
    return true;
  }
  if (choice.cases.empty()) {
    if (!choice.shape.empty() || choice.selection >= Selection::typical) {
      return each.purpose == Purpose::typical && own == implied;
    }
    return choice.selection == Selection::stress ||
           find_form(op, each.features)->golden_cases.contains(each.name);
  }
  return std::ranges::count(choice.cases, "all") > 0 &&
         (choice.shape.empty() || each.purpose != Purpose::sizes);
}

/// Keeps the cases that come nearest to the settings which pick cases, and those that are named.
void pick_by_attributes(const SuiteChoice& choice, const Op& op, std::vector<Case>& cases) {
  const auto misses = [&](const Case& each) -> std::optional<Index> {
    const Op& form = *find_form(op, each.features);
    if (std::ranges::none_of(form.attributes, &Attribute::picks_cases)) {
      return std::nullopt;
    }
    return std::ranges::count_if(parse_attributes(form, choice.settings), [&](const auto& set) {
      return std::ranges::find(form.attributes, set.first, &Attribute::name)->picks_cases &&
             each.attributes.at(set.first) != set.second;
    });
  };
  Index fewest = std::numeric_limits<Index>::max();
  for (const Case& each : cases) {
    fewest = std::min(fewest, misses(each).value_or(fewest));
  }
  std::erase_if(cases, [&](const Case& each) {
    return misses(each) > fewest && std::ranges::count(choice.cases, each.name) == 0;
  });
}

/// The sizes that the choice puts in place of the case's own.
Sizes wanted_sizes(const SuiteChoice& choice, const Op& form, const Case& each) {
  Sizes wanted = choice.shape;
  if (const auto golden = form.golden_cases.find(each.name);
      choice.selection == Selection::golden && golden != form.golden_cases.end()) {
    wanted.insert(golden->second.begin(), golden->second.end());
  } else if (choice.selection == Selection::production && each.purpose == Purpose::typical) {
    wanted.insert(form.bench_sizes.begin(), form.bench_sizes.end());
  }
  return wanted;
}

}  // namespace

std::vector<SuiteChoice> by_printed_name(const SuiteChoice& choice) {
  std::map<std::pair<bool, std::string>, Names> groups;
  for (const std::string& name : choice.cases) {
    Names parts = split(name, '.');
    const bool is_backward = parts.size() > 1 && parts.back() == backward_feature;
    parts.resize(parts.size() - (is_backward ? 1 : 0));
    const bool has_layer =
        parts.size() > 1 && std::ranges::count(choice.layers, parts.front(), &Layer::name) > 0;
    groups[{is_backward || choice.backward, has_layer ? parts.front() : ""}].push_back(
        join(std::span(parts).subspan(has_layer ? 1 : 0), {}, "."));
  }
  std::vector<SuiteChoice> choices(std::max<std::size_t>(groups.size(), 1), choice);
  for (auto own = choices.begin(); const auto& [key, cases] : groups) {
    const std::string& layer = key.second;
    own->backward = key.first;
    own->cases = cases;
    std::erase_if((own++)->layers,
                  [&](const Layer& each) { return !layer.empty() && each.name != layer; });
  }
  return choices;
}

std::vector<std::pair<std::string, SuiteChoice>> by_layer(const SuiteChoice& choice, const Op& op) {
  if (choice.layers.empty()) {
    return {{"", choice}};
  }
  std::vector<std::pair<std::string, SuiteChoice>> all;
  for (const Layer& layer : choice.layers) {
    if (layer.op == &op) {
      SuiteChoice& own =
          all.emplace_back(layer.name.empty() ? "" : layer.name + ".", choice).second;
      own.layers.clear();
      own.shape.insert(layer.shape.begin(), layer.shape.end());
      own.settings.insert(layer.settings.begin(), layer.settings.end());
      own.features.insert(layer.features.begin(), layer.features.end());
    }
  }
  return all;
}

Features implied_features(const SuiteChoice& choice, const Op& op) {
  std::vector<Names> wanted;  // of each, one feature will do
  for (const auto& [name, size] : choice.shape) {
    wanted.push_back(features_adding(op, name, dimensions_of));
  }
  for (const auto& [name, text] : choice.settings) {
    wanted.push_back(is_none(text) ? Names() : features_adding(op, name, passed_attributes));
  }
  std::ranges::stable_sort(wanted, {}, &Names::size);
  Features implied = choice.features;
  for (const Names& any : wanted) {
    if (!any.empty() && std::ranges::find_first_of(any, implied) == any.end()) {
      implied.insert(any.front());
    }
  }
  return implied;
}

std::string full_name(const Case& each) {
  return each.name + (each.features.contains(backward_feature) ? ".backward" : "");
}

std::vector<const Op*> ops_for(const SuiteChoice& choice, std::vector<const Op*> ops) {
  if (!choice.layers.empty()) {
    const std::string listing = join(ops, &Op::name);
    std::erase_if(ops, [&](const Op* op) { return by_layer(choice, *op).empty(); });
    if (ops.empty()) {
      throw Error("the model does not use " + listing);
    }
  }
  Names dimensions;
  for (const auto& [name, size] : choice.shape) {
    dimensions.push_back(name);
  }
  // Many ops share a dimension's name, so a shape is for those that have all of it, if any does.
  const auto lacks_one = [&](const Op* op) {
    const Names own = all_dimensions(*op);
    return std::ranges::any_of(
        dimensions, [&](const auto& name) { return std::ranges::count(own, name) == 0; });
  };
  if (!choice.layers.empty()) {
    std::vector<const Op*> ignored = ops;
    narrow(ignored, "dimension", dimensions, all_dimensions);
  } else if (choice.names_ops || std::ranges::all_of(ops, lacks_one)) {
    narrow(ops, "dimension", dimensions, all_dimensions);
  } else {
    std::erase_if(ops, lacks_one);
  }
  const auto cases_of = [&](bool with_bands) {
    return [&, with_bands](const Op& op) { return case_names(choice, op, with_bands); };
  };
  narrow(ops, "case", choice.cases, cases_of(true), cases_of(false));
  require_attributes(choice.settings, ops, /*are_for_files=*/false);
  return ops;
}

std::vector<Case> stress_cases_in(const SuiteChoice& choice, const Op& op, Format dtype) {
  if (std::ranges::count(suite_dtypes, dtype) == 0) {
    throw Error(
        fmt::format("the stress cases are for fp32, fp16 and bf16, and not {}", name_of(dtype)));
  }
  const Op* form = choice.backward ? find_form(op, {backward_feature}) : &op;
  if (form == nullptr) {
    throw Error(op.name + " has no backward pass");
  }
  std::vector<Features> combinations = choice.combinations;
  combinations.push_back(implied_features(choice, op));
  for (const std::string& name : choice.cases) {
    const Names parts = split(name, '+');
    combinations.emplace_back(parts.begin(), parts.end());
  }
  return stress_cases(*form, dtype, combinations);
}

std::vector<SpacedCase> spaced_cases_in(const SuiteChoice& choice, const Op& op, Format dtype) {
  std::vector<Case> cases = stress_cases_in(choice, op, dtype);
  pick_by_attributes(choice, op, cases);
  Features wanted = choice.features;
  if (choice.backward) {
    wanted.insert(backward_feature);
  }
  const auto plain = std::ranges::find_if(cases, [&](const Case& each) {
    return each.features == wanted && each.purpose == Purpose::typical;
  });
  return plain == cases.end() ? std::vector<SpacedCase>()
                              : spaced_cases(*find_form(op, wanted, plain->attributes), *plain);
}

std::vector<Case> choose_cases(const SuiteChoice& choice, const Op& op, std::vector<Case> cases) {
  pick_by_attributes(choice, op, cases);
  const Features implied = implied_features(choice, op);
  std::erase_if(cases, [&](const Case& each) { return !is_chosen(choice, op, implied, each); });
  for (Case& each : cases) {
    const Op& form = *find_form(op, each.features);
    each.sizes = resized(form, each.sizes, wanted_sizes(choice, form, each));
    for (const auto& [dimension, size] : choice.shape) {
      if (each.sizes.contains(dimension) && each.sizes.at(dimension) != size) {
        throw Error(
            fmt::format("{} cannot have {}={}: {}", op.name, dimension, size, op.size_rule.text));
      }
    }
    for (const auto& [name, value] : parse_attributes(form, choice.settings)) {
      each.attributes[name] = value;
    }
    require_memory(form, each.sizes);
  }
  return cases;
}

std::vector<Path> write_cases(const Path& folder, const SuiteChoice& choice,
                              const std::vector<const Op*>& ops, std::vector<Format> dtypes,
                              const Features& features) {
  if (dtypes.empty()) {
    dtypes.assign(suite_dtypes.begin(), suite_dtypes.end());
  }
  const std::vector<const Op*> selected = ops_for(choice, ops.empty() ? every_op() : ops);
  std::vector<const Op*> offering = selected;
  narrow(offering, "feature", {features.begin(), features.end()},
         [](const Op& op) { return op.offers; });
  std::vector<std::tuple<Path, const Op*, Format, Case>> chosen;
  for (const Op* op : selected) {
    if (ops.empty() && choice.backward && find_form(*op, {backward_feature}) == nullptr) {
      continue;
    }
    for (const auto& [prefix, own] : by_layer(choice, *op)) {
      Features wanted = implied_features(own, *op);
      wanted.insert(features.begin(), features.end());
      wanted.insert(backward_feature);
      for (const Format dtype : dtypes) {
        for (const Case& each : choose_cases(own, *op, stress_cases_in(own, *op, dtype))) {
          if (std::ranges::includes(wanted, each.features) ||
              std::ranges::count(choice.cases, each.name) > 0) {
            chosen.emplace_back(folder / fmt::format("{}.{}.{}{}.safetensors", op->name,
                                                     name_of(dtype), prefix, full_name(each)),
                                op, dtype, each);
          }
        }
      }
    }
  }
  if (chosen.empty()) {
    throw Error(
        "no such case can be written. Some differ from others in their strides alone, which a file "
        "cannot hold.");
  }
  std::vector<Path> files;
  for (const auto& [path, op, dtype, each] : chosen) {
    write_problem(files.emplace_back(path), generate_problem(*op, each, dtype, choice.seed));
  }
  return files;
}

Sizes fit(const Op& op, Sizes sizes, const std::vector<SizeLimit>& limits) {
  Sizes given;
  for (const SizeLimit& limit : limits) {
    if (sizes.contains(limit.dimension)) {
      given[limit.dimension] = fitted(sizes.at(limit.dimension), limit);
    }
  }
  // A limit on the queries' length is one on the keys' too, and so on.
  for (const SizeLimit& limit : limits) {
    for (const auto& [leader, follower] :
         {std::pair("seq", "keys"), {"tokens", "key_tokens"}, {"dim", "value_dim"}}) {
      if (limit.dimension == leader && sizes.contains(follower)) {
        given.emplace(follower, fitted(sizes.at(follower), limit));
      }
    }
  }
  return resized(op, std::move(sizes), given);
}

void require_fit(const Sizes& sizes, const KernelInfo& kernel) {
  for (const SizeLimit& limit : kernel.limits) {
    const auto size = sizes.find(limit.dimension);
    if (size != sizes.end() && fitted(size->second, limit) != size->second) {
      throw Error(fmt::format(
          "{} does not take {}={}. It takes {} to {}{}.", kernel.name, size->first, size->second,
          limit.min_size, limit.max_size,
          limit.multiple_of == 1 ? "" : fmt::format(", in multiples of {}", limit.multiple_of)));
    }
  }
}

}  // namespace ulpgate

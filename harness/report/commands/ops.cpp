#include "harness/report/commands/ops.h"

#include <fmt/format.h>

#include <utility>

#include "harness/base/text.h"
#include "harness/check/names.h"
#include "harness/results/json_values.h"
#include "harness/verdict/problem/problem.h"

namespace ulpgate {
namespace {

using json::Json;
using Names = std::vector<std::string>;

std::string tensor_text(const std::string& name, const Names& dimensions, Holds holds) {
  const std::string dtype(holds == Holds::fp8 ? "fp8" : name_of(format_of(holds, {})));
  return fmt::format("{}[{}]{}", name, join(dimensions, {}, ","),
                     holds == Holds::tested_dtype ? "" : " " + dtype);
}

Names inputs_of(const Op& op) {
  Names texts;
  for (const Input& input : op.inputs) {
    texts.push_back(tensor_text(input.name, input.dimensions, input.holds));
  }
  return texts;
}

/// With their defaults, unless those depend on the sizes.
Names attributes_of(const Op& op) {
  Names texts;
  const Sizes sizes = stress_cases(op, Format::bf16).front().sizes;
  Sizes others = sizes;
  for (auto& [name, size] : others) {
    size *= 2;
  }
  for (const Attribute& attribute : op.attributes) {
    if (attribute.is_convention()) {
      texts.push_back(attribute.name + "=" +
                      (attribute.words.empty() ? "NUMBER" : join(attribute.words, {}, "|")));
      continue;
    }
    const bool is_fixed = attribute.by_default(sizes) == attribute.by_default(others);
    texts.push_back(attribute.name + (is_fixed ? "=" + to_text(attribute.by_default(sizes)) : ""));
  }
  return texts;
}

Names outputs_of(const Op& op) {
  Names texts;
  for (const Op* each : op.outputs()) {
    texts.push_back(tensor_text(each->output, each->output_dimensions, each->output_holds));
  }
  return texts;
}

Names points_of(const Op& op) {
  Names texts;
  for (const Point& point : op.points) {
    texts.push_back(point.name + (point.allowed_by_default ? "" : " (on request)"));
  }
  return texts;
}

Names cases_of(const Op& form) {
  const bool is_feature = !form.features.empty() && !form.is_backward();
  Names names;
  for (const Case& each : stress_cases(form, Format::bf16)) {
    // Those of several features at once are named after them, as gqa+window is.
    if (each.swept.empty() && each.name.find('+') == std::string::npos &&
        (form.features == each.features ||
         (is_feature && each.features.contains(*form.features.begin())))) {
      names.push_back(each.name);
    }
  }
  if (!form.sweeps.empty()) {
    names.emplace_back("bands");
  }
  return names;
}

constexpr std::array<std::pair<const char*, Names (*)(const Op&)>, 5> parts = {
    {{"inputs", inputs_of},
     {"attributes", attributes_of},
     {"outputs", outputs_of},
     {"points", points_of},
     {"cases", cases_of}}};

/// The plain form, and each with one feature.
std::vector<const Op*> listed_forms(const Op& op) {
  std::vector<const Op*> forms = main_forms(op);
  std::erase_if(forms, [](const Op* form) { return form->features.size() > 1; });
  std::ranges::stable_partition(forms, [](const Op* form) { return !form->is_backward(); });
  return forms;
}

std::string wrapped(std::string_view label, const Names& items) {
  constexpr std::size_t width = 100;
  std::string text;
  std::string line = fmt::format("  {:<11}", label);
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0 && line.size() + items[i].size() + 2 > width) {
      text += std::exchange(line, std::string(13, ' ')) + "\n";
    }
    line += " " + items[i] + (i + 1 < items.size() ? "," : "");
  }
  return items.empty() ? "" : text + line + "\n";
}

std::string described(const Op& op) {
  std::string text = fmt::format("{}: {}\n", op.name, op.meaning);
  for (const Op* form : listed_forms(op)) {
    text +=
        form->features.empty() ? "" : fmt::format("with the feature {}:\n", join(form->features));
    for (const auto& [label, names_of] : parts) {
      Names names = names_of(*form);
      for (const std::string& usual : form->features.empty() ? Names() : names_of(op)) {
        std::erase(names, usual);
      }
      text += wrapped(label, names);
    }
    std::string_view label = "recipes";
    for (const Recipe& recipe : form->features.empty() ? op.recipes : std::vector<Recipe>()) {
      if (!recipe.name.empty()) {
        const std::string where =
            recipe.points.empty() ? "only its result" : "at " + join(recipe.points);
        text += wrapped(std::exchange(label, ""), {recipe.name + " rounds " + where});
      }
    }
  }
  return text;
}

Json form_object(const Op& form) {
  Json object = {{"inputs", Json::array()},
                 {"attributes", Json::array()},
                 {"outputs", Json::array()},
                 {"points", Json::array()},
                 {"cases", cases_of(form)}};
  for (const Input& input : form.inputs) {
    object["inputs"].push_back({{"name", input.name}, {"dimensions", input.dimensions}});
  }
  for (const Attribute& attribute : form.attributes) {
    object["attributes"].push_back(attribute.name);
  }
  for (const Op* each : form.outputs()) {
    object["outputs"].push_back({{"name", each->output}, {"dimensions", each->output_dimensions}});
  }
  for (const Point& point : form.points) {
    object["points"].push_back({{"name", point.name}, {"allowed", point.allowed_by_default}});
  }
  return object;
}

}  // namespace

std::string ops_text(const std::vector<const Op*>& ops, bool in_full) {
  if (in_full) {
    return join(ops, [](const Op* op) { return described(*op); }, "\n");
  }
  const auto summary = [](const Op* op) {
    return op->name + "\n" + wrapped("inputs", inputs_of(*op)) +
           wrapped("attributes", passed_attributes(*op)) + wrapped("features", op->offers);
  };
  return join(ops, summary, "") +
         "\n`ulpgate ops OP` shows an op's outputs, backward pass, rounding points, recipes and "
         "cases.\n";
}

std::string ops_json(const std::vector<const Op*>& ops) {
  Json list = Json::array();
  for (const Op* op : ops) {
    Json object = {{"name", op->name}, {"meaning", op->meaning}, {"recipes", Json::array()}};
    for (const Recipe& recipe : op->recipes) {
      if (!recipe.name.empty()) {
        object["recipes"].push_back({{"name", recipe.name}, {"points", recipe.points}});
      }
    }
    for (const Op* form : listed_forms(*op)) {
      (form->features.empty() ? object : object["features"][join(form->features)])
          .update(form_object(*form));
    }
    list.push_back(object);
  }
  return json::finish("pass", {{"ops", list}});
}

}  // namespace ulpgate

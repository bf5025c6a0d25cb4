// A Hugging Face config.json.
#pragma once

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/json_text.h"
#include "reference/numbers/portable.h"

namespace ulpgate {

/// Models name one thing in several ways, and write null for a default.
class ModelConfig {
 public:
  using Json = nlohmann::json;
  using Keys = std::initializer_list<const char*>;

  explicit ModelConfig(std::string text) {
    static const RE2 not_json(R"(([:,\[]\s*)-?(NaN|Infinity))");
    RE2::GlobalReplace(&text, not_json, R"(\1null)");
    json_ = parse_json<Json>(text, /*may_throw=*/false);
    if (!json_.is_object()) {
      throw Error("it is not a JSON object, as a config.json is");
    }
    for (const char* key :
         {"text_config", "rope_parameters", "rope_scaling", "quantization_config"}) {
      if (const Json* inner = find({key}); inner != nullptr && inner->is_object()) {
        json_.update(Json(*inner));
      }
    }
  }

  [[nodiscard]] const Json* find(Keys keys) const {
    for (const char* key : keys) {
      if (json_.contains(key) && !json_[key].is_null()) {
        return &json_[key];
      }
    }
    return nullptr;
  }
  [[nodiscard]] std::string text(Keys keys) const {
    const Json* value = find(keys);
    return value != nullptr && value->is_string() ? value->get<std::string>() : "";
  }
  [[nodiscard]] double number(Keys keys, std::optional<double> otherwise = {}) const {
    const Json* value = find(keys);
    if (value == nullptr && otherwise) {
      return *otherwise;
    }
    if (value == nullptr || !value->is_number() || *value < 0) {
      throw Error(fmt::format("it needs a number of 0 or more for {}", *keys.begin()));
    }
    return value->get<double>();
  }
  [[nodiscard]] Index size(Keys keys, std::optional<Index> otherwise = {}) const {
    const double value = number(keys, otherwise);
    if (value < 1 || value > 1e8 || value != std::round(value)) {
      throw Error(fmt::format("its {} is {}, which is no size", *keys.begin(), value));
    }
    return static_cast<Index>(value);
  }
  [[nodiscard]] bool flag(Keys keys, bool otherwise = false) const {
    const Json* value = find(keys);
    return value != nullptr && value->is_boolean() ? value->get<bool>() : otherwise;
  }
  /// Whether it is there, and not 0 or an empty list.
  [[nodiscard]] bool has(Keys keys) const {
    const Json* value = find(keys);
    return value != nullptr && *value != 0 && *value != Json::array();
  }
  /// Whether `model_type` has one of these in it.
  [[nodiscard]] bool is(Keys families) const {
    return std::ranges::any_of(families, [type = text({"model_type"})](const char* family) {
      return type.find(family) != std::string::npos;
    });
  }

 private:
  Json json_;
};

}  // namespace ulpgate

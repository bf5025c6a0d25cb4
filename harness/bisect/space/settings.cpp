#include "harness/bisect/space/settings.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/runs/secrets.h"

namespace ulpgate::bisect {

/// A value as it was written. Parsing numbers would turn 1e-5 into 1e-05, and the string "no" into
/// false, which the user's own program may read in another way.
struct Tree {  // NOLINT(misc-use-internal-linkage): ConfigPair holds it
  enum class Kind : std::uint8_t { plain, quoted, list, mapping };
  Kind kind = Kind::plain;
  std::string tag{};
  std::string text{};
  std::vector<Tree> keys{};
  std::vector<Tree> values{};

  std::map<std::string, std::size_t> places{};  ///< of the keys

  [[nodiscard]] const Tree* find(const Tree& key) const {
    const auto found = places.find(key.text);
    return found == places.end() ? nullptr : &values[found->second];
  }

  void set(const Tree& key, Tree value) {
    if (const auto [found, is_new] = places.try_emplace(key.text, keys.size()); is_new) {
      keys.push_back(key);
      values.push_back(std::move(value));
    } else {
      values[found->second] = std::move(value);
    }
  }
};

namespace {

using enum Tree::Kind;

void merge_into(Tree& tree, const Tree& source) {
  for (std::size_t place = 0; place < source.values.size(); ++place) {
    if (source.kind == list) {
      merge_into(tree, source.values[place]);
    } else if (tree.find(source.keys[place]) == nullptr) {
      tree.set(source.keys[place], source.values[place]);
    }
  }
}

/// `budget` counts down the values, since a few lines of aliases can stand for billions.
Tree tree_of(const YAML::Node& node, int depth, int& budget) {
  if (depth > 100 || --budget < 0) {
    throw Error("it is nested too deeply, or its aliases make it too large");
  }
  Tree tree{.tag = node.Tag().size() > 1 ? node.Tag() : ""};
  if (node.IsSequence()) {
    tree.kind = list;
    for (const auto& item : node) {
      tree.values.push_back(tree_of(item, depth + 1, budget));
    }
  } else if (node.IsMap()) {
    tree.kind = mapping;
    for (const auto& entry : node) {
      const Tree key = tree_of(entry.first, depth + 1, budget);
      if (key.kind == plain && key.text == "<<") {
        merge_into(tree, tree_of(entry.second, depth + 1, budget));
      } else {
        tree.set(key, tree_of(entry.second, depth + 1, budget));
      }
    }
  } else {
    tree.kind = node.Tag() == "!" ? quoted : plain;
    tree.text = node.IsNull() ? "null" : node.Scalar();
  }
  return tree;
}

/// yaml-cpp refuses JSON's way of writing a character beyond 16 bits, so those are spelled out.
std::string without_surrogates(std::string text) {
  static const RE2 pair(R"((\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}))");
  for (std::string found; RE2::PartialMatch(text, pair, &found);) {
    text.replace(text.find(found), found.size(),
                 nlohmann::json::parse('"' + found + '"').get<std::string>());
  }
  return text;
}

Tree read_tree(const Path& path, const std::string& text) {
  try {
    int budget = 1000000;
    const std::vector<YAML::Node> documents = YAML::LoadAll(without_surrogates(text));
    if (documents.size() != 1 || !documents.front().IsMap()) {
      throw Error("it must hold one mapping of names to settings, in YAML or JSON");
    }
    return tree_of(documents.front(), 0, budget);
  } catch (const std::runtime_error& error) {
    throw Error(path.string() + ": " + error.what());
  }
}

/// On one line, which is JSON if the file was, and else YAML.
std::string flow_text(const Tree& tree, bool is_nested = true) {
  const std::string tag = tree.tag.empty() ? "" : "!<" + tree.tag + "> ";
  if (tree.kind == list) {
    return tag + "[" + join(tree.values, [](const Tree& item) { return flow_text(item); }) + "]";
  }
  if (tree.kind == mapping) {
    std::vector<std::string> entries;
    entries.reserve(tree.keys.size());
    for (std::size_t place = 0; place < tree.keys.size(); ++place) {
      entries.push_back(flow_text(tree.keys[place]) + ": " + flow_text(tree.values[place]));
    }
    return tag + "{" + join(entries) + "}";
  }
  // What holds these is a string, with quotes or without.
  const bool needs_quotes =
      tree.text.find_first_of(is_nested ? "\n,[]{}?" : "\n") != std::string::npos;
  return tag + (tree.kind == plain && !needs_quotes
                    ? tree.text
                    : nlohmann::json(tree.text).dump(-1, ' ', false,
                                                     nlohmann::json::error_handler_t::replace));
}

std::string block_text(const Tree& tree, const std::string& indent) {
  std::string text;
  for (std::size_t place = 0; place < tree.keys.size(); ++place) {
    const Tree& value = tree.values[place];
    text += indent + flow_text(tree.keys[place], false) + ":";
    text += value.keys.empty() || !value.tag.empty() ? " " + flow_text(value, false) + "\n"
                                                     : "\n" + block_text(value, indent + "  ");
  }
  return text;
}

/// Walks both trees, and asks `take` at each difference whether the bad one's value is wanted. A
/// section that only one of them has is one setting, since half of it may mean nothing.
template <class Take>
Tree mix(const Tree& good, const Tree& bad, const std::string& prefix, const Take& take) {
  Tree result{mapping, good.tag};
  std::vector<Tree> keys = good.keys;
  std::ranges::copy_if(bad.keys, std::back_inserter(keys),
                       [&](const Tree& key) { return good.find(key) == nullptr; });
  const auto text_of = [](const Tree* tree) {
    return tree == nullptr ? std::nullopt : std::optional(flow_text(*tree, false));
  };
  for (const Tree& key : keys) {
    const Tree* ours = good.find(key);
    const Tree* theirs = bad.find(key);
    if (ours != nullptr && theirs != nullptr && ours->kind == mapping && theirs->kind == mapping &&
        ours->tag == theirs->tag) {
      result.set(key, mix(*ours, *theirs, prefix + key.text + ".", take));
      continue;
    }
    const Setting setting{prefix + key.text, text_of(ours), text_of(theirs)};
    if (const Tree* chosen = setting.good != setting.bad && take(setting) ? theirs : ours) {
      result.set(key, *chosen);
    }
  }
  return result;
}

}  // namespace

struct ConfigPair::Trees {
  std::string good_text;
  std::string bad_text;
  Tree good;
  Tree bad;
};

ConfigPair::ConfigPair(const Path& good, const Path& bad)
    : trees_(std::make_shared<Trees>(Trees{read_text(good), read_text(bad), {}, {}})) {
  trees_->good = read_tree(good, trees_->good_text);
  trees_->bad = read_tree(bad, trees_->bad_text);
  mix(trees_->good, trees_->bad, "", [&](const Setting& setting) {
    const auto shown = [&](const std::optional<std::string>& value) {
      const std::string line = runs::redacted(setting.name + "=" + value.value_or(""));
      return value ? std::optional(line.substr(std::min(setting.name.size() + 1, line.size())))
                   : value;
    };
    differences_.push_back({setting.name, shown(setting.good), shown(setting.bad)});
    return false;
  });
  if (differences_.empty()) {
    throw Error(fmt::format("{} and {} have the same settings", good.string(), bad.string()));
  }
}

std::set<std::size_t> ConfigPair::taken_in(const std::string& text) const {
  std::set<std::pair<std::string, std::optional<std::string>>> changed;
  mix(trees_->good, read_tree("a config in the journal", text), "", [&](const Setting& setting) {
    changed.emplace(setting.name, setting.good);
    return false;
  });
  std::set<std::size_t> taken;
  std::size_t place = 0;
  mix(trees_->good, trees_->bad, "", [&](const Setting& setting) {
    if (changed.contains({setting.name, setting.good})) {
      taken.insert(place);
    }
    ++place;
    return false;
  });
  return taken;
}

std::string ConfigPair::mixed(const std::set<std::size_t>& taken) const {
  if (taken.empty() || taken.size() == differences_.size()) {
    return taken.empty() ? trees_->good_text : trees_->bad_text;
  }
  std::size_t next = 0;
  const Tree tree =
      mix(trees_->good, trees_->bad, "", [&](const Setting&) { return taken.contains(next++); });
  const bool is_flow = stripped(trees_->good_text).starts_with('{') || tree.keys.empty();
  return is_flow ? flow_text(tree) + "\n" : block_text(tree, "");
}

}  // namespace ulpgate::bisect

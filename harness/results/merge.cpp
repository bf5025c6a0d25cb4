#include "harness/results/merge.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/json_text.h"
#include "harness/base/text.h"
#include "harness/report/check/json_cases.h"

namespace ulpgate {
namespace {

using json::Json;

Verdict verdict_in(const Json& row) {
  if (row.at("verdict") == "pass") {
    return Verdict::pass;
  }
  return row.at("verdict") == "inconclusive" ? Verdict::inconclusive : Verdict::fail;
}

/// What is not finite is a string, and the larger.
Json larger(const Json& a, const Json& b) {
  return a.is_number() && (!b.is_number() || b > a) ? b : a;
}

Json summary_of(const Json& cases) {
  std::map<std::string, Json> lines;
  for (const Json& row : cases) {
    Json identity;
    for (const char* key : {"kernel", "op", "dtype", "device", "arch"}) {
      identity[key] = row.at(key);
    }
    const auto [found, is_new] = lines.try_emplace(identity.dump(), identity);
    Json& line = found->second;
    if (is_new) {
      line.update({{"verdict", "pass"}, {"cases", 0}, {"max_ulp", 0}, {"budget_used", 0}});
    }
    line["verdict"] = name_of(std::max(verdict_in(line), verdict_in(row)));
    line["cases"] = line["cases"].get<int>() + 1;
    for (const char* key : {"max_ulp", "budget_used"}) {
      line[key] = larger(line[key], row.at(key));
    }
  }
  Json summary = Json::array();
  for (const auto& [key, line] : lines) {
    summary.push_back(line);
  }
  return summary;
}

void add_omissions(const Json& list, std::vector<Omission>& all) {
  for (const Json& each : list) {
    all.push_back({each.at("what").get<std::string>(), each.at("reason").get<std::string>()});
  }
}

class Merger {
 public:
  void add(const Json& part) {
    if (part.at("verdict") == "error") {
      throw Error("that run ended in an error: " + part.value("message", ""));
    }
    if (all_.contains("command") &&
        (all_["command"] != part.at("command") || all_["rule"] != part.at("rule"))) {
      throw Error("it is from another command or rule than the files before it");
    }
    all_["command"] = part.at("command");
    all_["rule"] = part.at("rule");
    const Json& shard = part.at("shard");
    if (!shards_[{shard.at("plan").get<std::string>(), shard.at("count").get<std::size_t>()}]
             .insert(shard.at("number").get<std::size_t>())
             .second &&
        shard.at("count") > 1) {
      throw Error("another file is the same shard");
    }
    for (const char* key : {"cases", "benchmarks", "devices", "notes", "untested"}) {
      for (const Json& item : part.value(key, Json::array())) {
        if (key == std::string_view("cases") || std::ranges::count(all_[key], item) == 0) {
          all_[key].push_back(item);
        }
      }
    }
    const Json& covered = part.at("coverage");
    coverage_.passed += covered.at("passed").get<Index>();
    coverage_.failed += covered.at("failed").get<Index>();
    add_omissions(covered.at("excused"), coverage_.excused);
    add_omissions(covered.at("not_checked"), coverage_.unchecked);
    for (const Json& known : part.at("known_failures")) {
      Json& sum = known_.try_emplace(known.at("kernel").dump() + known.at("reason").dump(), Json())
                      .first->second;
      const Json before = std::exchange(sum, known);
      for (const char* key : {"cases", "failures"}) {
        sum[key] = known.at(key).get<Index>() + (before.is_null() ? 0 : before[key].get<Index>());
      }
    }
    summary_of(part.at("cases"));  // for its errors
  }

  Merged finish() {
    for (const auto& [plan, numbers] : shards_) {
      if (numbers.size() < plan.second) {
        const std::string reason = fmt::format(
            "of {}, there is only {}{}", plan.second,
            join(numbers, [](std::size_t number) { return std::to_string(number); }),
            shards_.size() > 1 ? ". The other files are of another plan: their seeds, options or "
                                 "kernel sources differ"
                               : "");
        coverage_.unchecked.push_back({"some shards", reason});
        all_["notes"].push_back("Shards are missing: " + reason + ".");
      }
    }
    const Verdict verdict = verdict_of(coverage_);
    all_["coverage"] = json::coverage_object(coverage_);
    all_["summary"] = summary_of(all_["cases"]);
    for (const auto& [key, known] : known_) {
      all_["known_failures"].push_back(known);
    }
    return {verdict, json::finish(name_of(verdict), all_)};
  }

 private:
  Json all_ = {
      {"devices", Json::array()},        {"cases", Json::array()},
      {"notes", Json::array()},          {"untested", Json::array()},
      {"known_failures", Json::array()}, {"shard", {{"number", 1}, {"count", 1}, {"plan", ""}}}};
  Coverage coverage_;
  std::map<std::pair<std::string, std::size_t>, std::set<std::size_t>> shards_;
  std::map<std::string, Json> known_;
};

}  // namespace

Merged merge_reports(const std::vector<Path>& files) {
  Merger merger;
  for (const Path& file : files) {
    const std::string text = read_text(file);
    try {
      merger.add(parse_json<Json>(text));
    } catch (const Json::exception& error) {
      throw Error(fmt::format("{} is not the whole JSON of check, judge, golden or bench: {}",
                              file.string(), error.what()));
    } catch (const Error& error) {
      throw Error(file.string() + ": " + error.what());
    }
  }
  return merger.finish();
}

}  // namespace ulpgate

#include "harness/bisect/run/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"
#include "harness/base/hash.h"

namespace ulpgate::bisect {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<std::string_view, 4> statuses = {"ran", "timed_out", "not_built",
                                                      "not_checked_out"};

constexpr std::array<std::string_view, 4> cuts = {"none", "at_step", "at_nan", "hung_at_nan"};

/// JSON holds UTF-8 alone, and a command or a path need not be that. Such text is kept as bytes.
Json from_text(const std::string& text) {
  try {
    static_cast<void>(Json(text).dump());
    return text;
  } catch (const Json::type_error&) {
    return std::vector<unsigned char>(text.begin(), text.end());
  }
}

std::string to_text(const Json& value) {
  if (value.is_string()) {
    return value.get<std::string>();
  }
  const auto bytes = value.get<std::vector<unsigned char>>();
  return {bytes.begin(), bytes.end()};
}

Json from_map(const std::map<std::string, std::string>& map) {
  Json pairs = Json::array();
  for (const auto& [name, value] : map) {
    pairs.push_back(Json::array({from_text(name), from_text(value)}));
  }
  return pairs;
}

std::map<std::string, std::string> to_map(const Json& pairs) {
  std::map<std::string, std::string> map;
  for (const Json& pair : pairs) {
    map[to_text(pair.at(0))] = to_text(pair.at(1));
  }
  return map;
}

Json from_checkout(const Checkout& checkout) {
  Json edits = Json::array();
  for (const Edit& edit : checkout.edits) {
    edits.push_back(Json::array({from_text(edit.file), from_text(edit.from), from_text(edit.to)}));
  }
  return {{"commit", checkout.commit},
          {"pins", from_map(checkout.pins)},
          {"edits", edits},
          {"reverted", checkout.reverted},
          {"reverted_in", from_text(checkout.reverted_in)}};
}

Checkout to_checkout(const Json& object) {
  Checkout checkout{to_text(object.at("commit")),
                    to_map(object.at("pins")),
                    {},
                    object.value("reverted", ""),
                    to_text(object.value("reverted_in", Json("")))};
  for (const Json& edit : object.value("edits", Json::array())) {
    checkout.edits.push_back({to_text(edit.at(0)), to_text(edit.at(1)), to_text(edit.at(2))});
  }
  return checkout;
}

/// The first repository's part stands at the top.
Json from_subject(const Subject& subject) {
  Json object = from_checkout(subject.checkouts.empty() ? Checkout() : subject.checkouts.front());
  object.update({{"others", Json::array()},
                 {"value", from_text(subject.value)},
                 {"config", from_text(subject.config)}});
  for (std::size_t place = 1; place < subject.checkouts.size(); ++place) {
    object["others"].push_back(from_checkout(subject.checkouts[place]));
  }
  return object;
}

Subject to_subject(const Json& object) {
  Subject subject{{}, to_text(object.at("value")), to_text(object.at("config"))};
  if (Checkout first = to_checkout(object); !first.commit.empty()) {
    subject.checkouts.push_back(std::move(first));
  }
  std::ranges::transform(object.value("others", Json::array()),
                         std::back_inserter(subject.checkouts), to_checkout);
  return subject;
}

Json from_watch(const Job& job) {
  const runs::ReadOptions& reading = job.reading;
  Json roles = Json::array();
  for (const auto& [name, role] : reading.roles) {
    roles.push_back(Json::array({from_text(name), role}));
  }
  return {
      {"last_step", job.cutoff.last_step ? Json(*job.cutoff.last_step) : Json()},
      {"nan_points", job.cutoff.nan_points},
      {"min_points", job.cutoff.min_points},
      {"series", from_text(reading.series)},
      {"loss_pattern", from_text(reading.loss_pattern)},
      {"time_pattern", from_text(reading.time_pattern)},
      {"roles", roles},
      {"is_higher_better", reading.is_higher_better ? Json(*reading.is_higher_better) : Json()}};
}

template <class Value>
std::optional<Value> unless_null(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<Value>());
}

void read_watch(const Json& object, Job& job) {
  job.cutoff = {unless_null<runs::Step>(object.at("last_step")),
                object.at("nan_points").get<std::size_t>(),
                object.at("min_points").get<std::size_t>()};
  job.reading = {to_text(object.at("series")),
                 to_text(object.at("loss_pattern")),
                 to_text(object.at("time_pattern")),
                 {},
                 unless_null<bool>(object.at("is_higher_better"))};
  for (const Json& pair : object.at("roles")) {
    job.reading.roles[to_text(pair.at(0))] = pair.at(1).get<runs::Role>();
  }
}

template <class Read>
auto parsed(const Path& file, Read read) {
  try {
    return read(Json::parse(read_text(file)));
  } catch (const Json::exception& error) {
    throw Error(fmt::format("{} is damaged: {}. Remove its folder to have that run made again.",
                            file.string(), error.what()));
  }
}

}  // namespace

std::string key_of(const Subject& subject) {
  return hash_of(from_subject(subject).dump()).substr(0, 12);
}

void write_job(const Path& folder, const Job& job) {
  Json object = from_subject(job.subject);
  object.update({{"sitting", job.invocation},
                 {"has_company", job.has_company},
                 {"remark", from_text(job.remark)},
                 {"directory", from_text(job.directory)},
                 {"is_private", job.is_private},
                 {"build", from_text(job.build)},
                 {"run", from_text(job.run)},
                 {"log", from_text(job.log)},
                 {"timeout", job.timeout},
                 {"variables", from_map(job.variables)},
                 {"cleans_up", job.cleans_up},
                 {"other_worktrees", Json::array()},
                 {"watch", from_watch(job)}});
  for (const Path& worktree : job.other_worktrees) {
    object["other_worktrees"].push_back(from_text(worktree));
  }
  write_atomically(folder / job_file, object.dump(2) + "\n");
}

Job read_job(const Path& folder) {
  return parsed(folder / job_file, [](const Json& object) {
    Job job{to_subject(object),
            object.at("sitting").get<int>(),
            object.at("has_company").get<bool>(),
            to_text(object.at("remark")),
            to_text(object.at("directory")),
            object.at("is_private").get<bool>(),
            to_text(object.at("build")),
            to_text(object.at("run")),
            to_text(object.at("log")),
            object.at("timeout").get<double>(),
            to_map(object.at("variables")),
            object.value("cleans_up", false)};
    std::ranges::transform(object.value("other_worktrees", Json::array()),
                           std::back_inserter(job.other_worktrees), to_text);
    if (object.contains("watch")) {
      read_watch(object["watch"], job);
    }
    return job;
  });
}

void write_result(const Path& folder, const JobResult& result) {
  const Json object = {{"status", statuses.at(static_cast<std::size_t>(result.status))},
                       {"code", result.ending.code},
                       {"signal", result.ending.signal},
                       {"seconds", result.seconds},
                       {"machine", from_text(result.machine)},
                       {"hit_timeout", result.hit_timeout},
                       {"had_full_disk", result.had_full_disk},
                       {"cut", cuts.at(static_cast<std::size_t>(result.cut))},
                       {"build_seconds", result.build_seconds}};
  write_atomically(folder / result_file, object.dump(2) + "\n");
}

JobResult read_result(const Path& folder) {
  return parsed(folder / result_file, [&](const Json& object) {
    const auto status =
        std::ranges::find(statuses, to_text(object.at("status"))) - statuses.begin();
    const auto cut = std::ranges::find(cuts, object.value("cut", "none")) - cuts.begin();
    if (status == std::ssize(statuses) || cut == std::ssize(cuts)) {
      throw Error((folder / result_file).string() + " is damaged: its status is unknown");
    }
    return JobResult{static_cast<Status>(status),
                     {object.at("code").get<int>(), object.at("signal").get<int>()},
                     object.at("seconds").get<double>(),
                     to_text(object.at("machine")),
                     object.at("hit_timeout").get<bool>(),
                     object.value("had_full_disk", false),
                     static_cast<Cut>(cut),
                     object.value("build_seconds", 0.0)};
  });
}

}  // namespace ulpgate::bisect

#include "harness/bisect/run/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "harness/base/error.h"

namespace ulpgate::bisect {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<std::string_view, 4> statuses = {"ran", "timed_out", "not_built",
                                                      "not_checked_out"};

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

void write_job(const Path& folder, const Job& job) {
  const Json object = {{"commit", job.subject.commit},
                       {"pins", from_map(job.subject.pins)},
                       {"value", from_text(job.subject.value)},
                       {"config", from_text(job.subject.config)},
                       {"sitting", job.invocation},
                       {"has_company", job.has_company},
                       {"remark", from_text(job.remark)},
                       {"directory", from_text(job.directory)},
                       {"is_private", job.is_private},
                       {"build", from_text(job.build)},
                       {"run", from_text(job.run)},
                       {"log", from_text(job.log)},
                       {"timeout", job.timeout},
                       {"variables", from_map(job.variables)},
                       {"cleans_up", job.cleans_up}};
  write_atomically(folder / job_file, object.dump(2) + "\n");
}

Job read_job(const Path& folder) {
  return parsed(folder / job_file, [](const Json& object) {
    return Job{{to_text(object.at("commit")), to_map(object.at("pins")),
                to_text(object.at("value")), to_text(object.at("config"))},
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
  });
}

void write_result(const Path& folder, const JobResult& result) {
  const Json object = {{"status", statuses.at(static_cast<std::size_t>(result.status))},
                       {"code", result.ending.code},
                       {"signal", result.ending.signal},
                       {"seconds", result.seconds},
                       {"machine", from_text(result.machine)},
                       {"hit_timeout", result.hit_timeout},
                       {"had_full_disk", result.had_full_disk}};
  write_atomically(folder / result_file, object.dump(2) + "\n");
}

JobResult read_result(const Path& folder) {
  return parsed(folder / result_file, [&](const Json& object) {
    const auto status =
        std::ranges::find(statuses, to_text(object.at("status"))) - statuses.begin();
    if (status == std::ssize(statuses)) {
      throw Error((folder / result_file).string() + " is damaged: its status is unknown");
    }
    return JobResult{static_cast<Status>(status),
                     {object.at("code").get<int>(), object.at("signal").get<int>()},
                     object.at("seconds").get<double>(),
                     to_text(object.at("machine")),
                     object.at("hit_timeout").get<bool>(),
                     object.value("had_full_disk", false)};
  });
}

}  // namespace ulpgate::bisect

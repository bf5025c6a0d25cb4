#include "harness/bisect/run/journal.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "harness/base/error.h"
#include "harness/base/format_version.h"
#include "harness/base/strings.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* head_file = "journal.json";
constexpr const char* format_name = "ulpgate bisect journal";

struct Head {
  std::string identity;
  int invocations = 0;
};

Head read_head(const Path& file) {
  try {
    const Json head = Json::parse(read_text(file));
    if (head.at("format") != format_name) {
      throw Error(file.string() + " is not a bisect journal. Name another folder with --journal.");
    }
    if (const int version = head.at("version").get<int>(); version > journal_version) {
      throw unknown_version(file, std::to_string(version), journal_version);
    }
    return {head.at("identity").get<std::string>(), head.at("sittings").get<int>()};
  } catch (const Json::exception& error) {
    throw Error(fmt::format("{} is damaged: {}. Name another folder with --journal.", file.string(),
                            error.what()));
  }
}

std::size_t number_of(const Path& probe) {
  const std::string name = probe.filename();
  const bool is_number =
      name.size() < 10 && name.find_first_not_of("0123456789") == std::string::npos;
  return is_number ? std::stoul(name) : 0;
}

}  // namespace

Journal::Journal(const Path& folder, const std::string& identity, bool start_afresh)
    : folder_(fs::absolute(folder).lexically_normal()) {
  const Path file = folder_ / head_file;
  std::error_code code;
  if (fs::create_directories(folder_, code); code) {
    throw system_error("cannot make the journal " + folder_.string() + " (see --journal)",
                       code.value());
  }
  // Another bisection that has just begun there has made its lock, and perhaps a part of its head.
  const auto is_foreign = [](const fs::directory_entry& entry) {
    return entry.path().filename() != "lock" &&
           !contains(entry.path().filename().native(), head_file);
  };
  if (std::any_of(fs::directory_iterator(folder_), {}, is_foreign) && !fs::exists(file)) {
    throw Error(folder_.string() + " holds other files. --journal takes a new or an empty folder.");
  }
  std::optional<Descriptor> lock = try_lock(folder_ / "lock");
  if (!lock) {
    throw Error("another bisection is using the journal " + folder_.string() +
                ". Wait for it or stop it, or name another folder with --journal.");
  }
  lock_ = std::move(*lock);
  const Head head = fs::exists(file) ? read_head(file) : Head{identity};
  if (start_afresh) {
    std::ranges::for_each(probes(), [](const Path& probe) { fs::remove_all(probe); });
    fs::remove_all(folder_ / traces_folder);
  } else if (head.identity != identity) {
    throw Error(folder_.string() +
                " is the journal of a bisection with other ends or commands. Name another folder "
                "with --journal, or discard its runs with --fresh.");
  }
  invocation_ = head.invocations + 1;
  const Json written = {{"format", format_name},
                        {"version", journal_version},
                        {"identity", identity},
                        {"sittings", invocation_}};
  write_atomically(file, written.dump(2) + "\n");
  if (const std::vector<Path> all = probes(); !all.empty()) {
    last_number_ = number_of(all.back());
  }
}

std::vector<Path> Journal::probes() const {
  std::vector<Path> found;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_ / "runs", ignored)) {
    if (number_of(entry.path()) > 0) {
      found.push_back(entry.path());
    }
  }
  std::ranges::sort(found, {}, number_of);
  return found;
}

Path Journal::new_probe() {
  return folder_ / "runs" / fmt::format("{:04}", ++last_number_);
}

void Journal::set_aside(const Path& probe) {
  std::error_code ignored;
  fs::rename(probe / result_file, probe / "result.void", ignored);
}

}  // namespace ulpgate::bisect

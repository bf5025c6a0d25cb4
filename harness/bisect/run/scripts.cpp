#include "harness/bisect/run/scripts.h"

#include <fmt/format.h>
#include <re2/re2.h>
#include <unistd.h>

#include <climits>
#include <nlohmann/json.hpp>

#include "harness/base/hash.h"
#include "harness/base/process.h"
#include "harness/base/strings.h"

namespace ulpgate::bisect {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr std::size_t max_files = 1000;
/// A larger file is data or a program, and is known by its size and time.
constexpr std::uintmax_t max_script_bytes = 1 << 20;

std::string stamp_of(const Path& file) {
  std::error_code gone;
  const std::uintmax_t size = fs::file_size(file, gone);
  if (gone || ::access(file.c_str(), R_OK) != 0) {
    return "";
  }
  return size <= max_script_bytes
             ? hash_of(read_text(file))
             : fmt::format("{} {}", size,
                           fs::last_write_time(file, gone).time_since_epoch().count());
}

/// As it stands, as a Python module, and after a variable such as $HOME.
std::vector<Path> meanings_of(std::string word, const std::vector<Path>& folders) {
  if (const std::size_t slash = word.find('/');
      slash != std::string::npos && (word[0] == '$' || word[0] == '~')) {
    const std::string name =
        word[0] == '~' ? "HOME" : std::string(trimmed(word.substr(1, slash - 1), "{}"));
    word.replace(0, slash, environment(name.c_str()).value_or("."));
  }
  if (word.starts_with('/')) {
    return {word};
  }
  const std::string module = replaced(std::string(trimmed(word, ".")), ".", "/");
  std::vector<Path> paths;
  for (const Path& folder : folders) {
    paths.insert(paths.end(),
                 {folder / word, folder / (module + ".py"), folder / module / "__init__.py"});
  }
  return paths;
}

}  // namespace

Scripts::Scripts(const std::string& commands, const Path& folder, Path record)
    : record_(std::move(record)) {
  follow(commands, folder.empty() ? std::vector<Path>() : std::vector{folder});
  const Json before =
      fs::exists(record_) ? Json::parse(read_text(record_), nullptr, false) : Json();
  if (!before.is_object()) {
    return;
  }
  outputs_ = before.value("outputs", outputs_);
  const Json known = before.value("files", Json::object());
  for (const auto& [file, stamp] : stamps_) {
    const std::string key = hash_of(file.native());
    if (known.value(key, stamp) != stamp && !outputs_.contains(key)) {
      edited_.push_back(file);
    }
  }
}

void Scripts::follow(std::string_view text, const std::vector<Path>& folders) {
  // Group 1 holds a name that output is sent to.
  static const RE2 word(R"((>\s*["']?)?([~$\w./\x80-\xff][\w./{}+@\x80-\xff-]*))", RE2::Latin1);
  static const RE2 script(
      R"((?:^[^.]*|\.(?:py|sh|bash|ya?ml|toml|cu|cuh|cpp|h|mk|slurm|sbatch))$)");
  std::set<std::string> words;
  re2::StringPiece rest(text.data(), text.size());
  for (std::string arrow, name; RE2::FindAndConsume(&rest, word, &arrow, &name);) {
    words.insert(arrow.empty() && name.size() < PATH_MAX ? name : ".");
  }
  for (const std::string& each : words) {
    for (const Path& path : meanings_of(each, folders)) {
      std::error_code none;
      const Path file = path.lexically_normal();
      // What lies under /proc and /sys changes by itself, and has no size to tell it by.
      if (stamps_.size() >= max_files || stamps_.contains(file) ||
          !fs::is_regular_file(file, none) || fs::is_empty(file, none) ||
          file.native().starts_with("/sys/")) {
        continue;
      }
      stamps_[file] = stamp_of(file);
      if (!stamps_[file].empty() && fs::file_size(file) <= max_script_bytes &&
          RE2::PartialMatch(file.filename().native(), script)) {
        std::vector<Path> nearer = {file.parent_path()};
        nearer.insert(nearer.end(), folders.end() - (folders.empty() ? 0 : 1), folders.end());
        follow(read_text(file), nearer);
      }
    }
  }
}

void Scripts::forget_outputs() {
  const std::size_t known = outputs_.size();
  for (const auto& [file, stamp] : stamps_) {
    if (stamp_of(file) != stamp) {
      outputs_.insert(hash_of(file.native()));
    }
  }
  if (outputs_.size() > known) {
    remember();
  }
}

void Scripts::remember() const {
  Json files = Json::object();
  for (const auto& [file, stamp] : stamps_) {
    files[hash_of(file.native())] = stamp;
  }
  write_atomically(record_, Json{{"files", files}, {"outputs", outputs_}}.dump(2) + "\n");
}

}  // namespace ulpgate::bisect

#include "harness/history/names.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/runs/date.h"

namespace ulpgate::history {
namespace {

/// The shortest first: "train", "sm_80/train", and so on; and last with its extension.
std::vector<std::string> possible_names(const Path& file) {
  const std::string text = file.lexically_normal();
  const Path whole = text.substr(0, text.find_last_not_of('/') + 1);
  std::vector<std::string> names = {whole.stem()};
  for (Path folder = whole.parent_path(); folder.has_relative_path();
       folder = folder.parent_path()) {
    names.push_back(folder.filename() / names.back());
  }
  names.push_back(whole);
  return names;
}

std::string name_for(const Path& file, const std::map<std::string, Path>& in_use,
                     const std::map<std::string, std::set<Path>>& claims) {
  const std::vector<std::string> names = possible_names(file);
  const auto is_own = [&](const std::string& name) { return claims.at(name).size() == 1; };
  std::string best = *std::find_if(names.begin(), names.end() - 1, is_own);
  // The longest that is in use stays so, on nights when the other job is absent.
  for (const std::string& name : names) {
    best = in_use.contains(name) && is_own(name) ? name : best;
  }
  // But a file keeps the name that it had, though another job's is free until that job has run.
  for (const std::string& name : names) {
    best = in_use.contains(name) && in_use.at(name) == whole_path(file) ? name : best;
  }
  return best;
}

}  // namespace

std::vector<std::string> series_names(const std::vector<Path>& files,
                                      const std::vector<Entry>& known, const std::string& commit,
                                      std::int64_t time) {
  std::map<std::string, Path> in_use;  // with the file that had it last
  std::map<std::string, std::set<Path>> claims;
  for (const Entry& entry : known) {
    const bool is_of_tonight =
        entry.commit == commit && night_of(entry) == time / runs::seconds_a_day;
    for (const Sample& sample : entry.samples) {
      if (sample.key.metric != "run") {
        continue;
      }
      in_use[sample.key.name] = entry.file;
      if (is_of_tonight && Path(entry.file).is_absolute()) {
        claims[sample.key.name].insert(entry.file);
      }
    }
  }
  for (const Path& file : files) {
    for (const std::string& name : possible_names(file)) {
      claims[name].insert(whole_path(file));
    }
  }
  std::vector<std::string> chosen;
  chosen.reserve(files.size());
  for (const Path& file : files) {
    chosen.push_back(name_for(file, in_use, claims));
  }
  return chosen;
}

bool is_copy(const Entry& entry, const std::vector<Entry>& known) {
  const std::string file = Path(entry.file).filename();
  const auto is_alike = [&](const Sample& ours, const Sample& theirs) {
    std::string name = ours.key.name;
    const std::size_t place = name.find(file);
    if (place != std::string::npos) {
      name.replace(place, file.size(), Path(file).stem().string());
    }
    return ours.key.name != theirs.key.name && ("/" + name).ends_with("/" + theirs.key.name) &&
           ours.value == theirs.value && ours.detail == theirs.detail;
  };
  return std::ranges::any_of(known, [&](const Entry& each) {
    return each.commit == entry.commit && each.branch == entry.branch &&
           each.machine == entry.machine && night_of(each) == night_of(entry) &&
           std::ranges::equal(entry.samples, each.samples, is_alike);
  });
}

}  // namespace ulpgate::history

#include "harness/check/compare/dump_folders.h"

#include <algorithm>
#include <map>
#include <set>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/tensor/formats/read.h"

namespace ulpgate {
namespace {

namespace fs = std::filesystem;

bool is_document(const Path& name) {
  constexpr std::array<std::string_view, 18> extensions = {
      ".log", ".out",  ".err", ".txt", ".md",  ".rst", ".html", ".json", ".yaml",
      ".yml", ".toml", ".py",  ".sh",  ".png", ".jpg", ".svg",  ".pdf",  ".ipynb"};
  return std::ranges::count(extensions, lower_case(name.extension().native())) > 0 ||
         name.stem() == "README";
}

/// Such as a model's config.json, which decides what its weights compute.
bool holds_settings(const Path& name) {
  const std::string stem = lower_case(name.stem().native());
  return (contains(stem, "config") || contains(stem, "params")) &&
         (name.extension() == ".json" || name.extension() == ".yaml" || name.extension() == ".yml");
}

/// `enclosing` holds the real paths of the folders above, to which a link may lead back.
void list_files(const Path& root, const Path& inner, std::set<Path> enclosing,
                std::vector<Path>& names) {
  if (!enclosing.insert(fs::canonical(root / inner)).second) {
    return;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(root / inner)) {
    const Path name = entry.path().filename();
    if (name.native().starts_with('.')) {
      continue;
    }
    if (entry.is_directory()) {
      list_files(root, inner / name, enclosing, names);
    } else {
      names.push_back(inner / name);
    }
  }
}

class Pairing {
 public:
  void add(const Path& folder, Path FilePair::* side) {
    std::vector<Path> names;
    list_files(folder, "", {}, names);
    std::multimap<std::string, Path> by_stem;
    for (const Path& name : names) {
      if (is_tensor_file_name(name) ||
          (fs::is_regular_file(folder / name) && starts_as_tensor_file(folder / name))) {
        by_stem.emplace(stem_of(name), name);
      } else if (is_document(name) && !holds_settings(name)) {
        documents.insert(name);
      } else {
        unknown[name].*side = folder / name;
      }
    }
    if (by_stem.empty()) {
      throw Error(folder.string() + ": it holds no .safetensors, .npy, .npz, .h5 or .pt file");
    }
    for (const auto& [stem, name] : by_stem) {
      dumps[by_stem.count(stem) == 1 ? stem : name.string()].*side = folder / name;
    }
  }

  std::map<std::string, FilePair> dumps;
  std::map<std::string, FilePair> unknown;
  std::set<std::string> documents;

 private:
  /// Any other ending, as in `layer.3`, is a part of the name.
  static Path stem_of(Path name) {
    if (name.extension() == ".tar") {
      name.replace_extension();
    }
    return is_tensor_file_name(name) ? name.replace_extension() : name;
  }
};

std::vector<FilePair> listed(const std::map<std::string, FilePair>& pairs) {
  std::vector<FilePair> list;
  list.reserve(pairs.size());
  for (const auto& [name, pair] : pairs) {
    list.push_back({name, pair.expected, pair.actual});
  }
  return list;
}

/// Times of writing count only if both sides agree on them, and they do not just follow the
/// alphabet, as those of a checkout or an unpacked archive do. `dumps` is in the alphabet's order.
bool sort_by_saving(std::vector<FilePair>& dumps) {
  using Times = std::pair<fs::file_time_type, fs::file_time_type>;
  std::map<std::string, Times> times;
  std::vector<Times> by_alphabet;
  for (const FilePair& pair : dumps) {
    std::error_code missing;
    times[pair.name] = {fs::last_write_time(pair.expected, missing),
                        fs::last_write_time(pair.actual, missing)};
    by_alphabet.push_back(times[pair.name]);
  }
  std::ranges::sort(dumps, is_naturally_before, &FilePair::name);
  const auto is_lone = [](const FilePair& pair) {
    return pair.expected.empty() || pair.actual.empty();
  };
  if (std::ranges::any_of(dumps, is_lone) || std::ranges::is_sorted(by_alphabet)) {
    return dumps.size() == 1;
  }
  std::vector<FilePair> by_time = dumps;
  std::ranges::stable_sort(by_time, {}, [&](const FilePair& pair) { return times[pair.name]; });
  if (!std::ranges::is_sorted(by_time, {},
                              [&](const FilePair& pair) { return times[pair.name].second; })) {
    return false;
  }
  dumps = by_time;
  return true;
}

}  // namespace

DumpFolders pair_folders(const Path& expected, const Path& actual) {
  Pairing pairing;
  pairing.add(expected, &FilePair::expected);
  pairing.add(actual, &FilePair::actual);
  DumpFolders folders{listed(pairing.dumps),
                      false,
                      listed(pairing.unknown),
                      {pairing.documents.begin(), pairing.documents.end()}};
  folders.is_in_order_of_saving = sort_by_saving(folders.dumps);
  return folders;
}

}  // namespace ulpgate

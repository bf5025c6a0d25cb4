#include "harness/tensor/formats/torch/torch.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/text.h"
#include "harness/tensor/formats/torch/pickle_contents.h"

namespace ulpgate {
namespace {

using pickle::Value;
using Storages = std::map<std::string, MappedFile, std::less<>>;

constexpr std::int64_t legacy_version = 1001;

/// Every member is in one folder, which is named after the file as it was saved.
std::string folder_of(const ZipArchive& archive) {
  const std::string first = archive.members().empty() ? "" : archive.members().begin()->first;
  return first.substr(0, first.find('/') + 1);
}

bool is_big_endian(ZipArchive& archive, const std::string& record) {
  const std::string order =
      archive.members().contains(record) ? archive.head(record, 16) : "little";
  if (order != "little" && order != "big") {
    throw Error(fmt::format("its byte order is '{}', not little or big", printable(order)));
  }
  return order == "big";
}

bool was_big_endian(const Value& system) {
  return std::ranges::any_of(system.entries, [](const auto& entry) {
    return entry.first->text == "little_endian" && entry.second->integer == 0;
  });
}

/// Each is a count of elements and then their bytes. Only the pickle knows how wide they are.
Storages read_legacy_storages(const MappedFile& bytes, Cursor& cursor, const pickle::Graph& graph) {
  std::map<std::string, std::size_t, std::less<>> widths;
  for (const Value& value : graph.values) {
    if (const auto id = about("a tensor", [&] { return storage_id(value); })) {
      widths.emplace(id->key, id->element_bytes);
    }
  }
  Storages storages;
  const pickle::Graph keys = pickle::parse(cursor);
  for (const Value* key : about("it", [&] { return pickle::as_sequence(keys.root); })) {
    const auto width = widths.find(key->text);
    if (width == widths.end() || storages.contains(key->text)) {
      throw Error("it is damaged: its list of storages does not match its tensors");
    }
    const std::string subject = fmt::format("its storage '{}'", printable(width->first));
    Cursor storage{cursor.rest, subject};
    const auto count = static_cast<Index>(storage.number(8));
    storages[width->first] =
        share(bytes, storage.take(checked_bytes({count}, width->second).value_or(SIZE_MAX)));
    cursor.rest = storage.rest;
  }
  if (!cursor.rest.empty()) {
    throw Error(
        fmt::format("{} bytes follow its last storage: it is damaged, or was saved to twice",
                    cursor.rest.size()));
  }
  return storages;
}

}  // namespace

bool is_torch_archive(const ZipArchive& archive) {
  const std::string folder = folder_of(archive);
  return !folder.empty() && archive.members().contains(folder + "data.pkl");
}

TensorFile read_torch_archive(ZipArchive& archive, std::optional<Format> raw) {
  const std::string folder = folder_of(archive);
  if (archive.members().contains(folder + "constants.pkl")) {
    throw Error("it is a TorchScript program. Save its state_dict() with torch.save");
  }
  if (!archive.members().rbegin()->first.starts_with(folder)) {
    throw Error(fmt::format("its member '{}' is not part of what torch.save wrote",
                            printable(archive.members().rbegin()->first)));
  }
  const bool is_big = is_big_endian(archive, folder + "byteorder");
  Storages storages;
  const auto storage = [&](const StorageId& id) {
    if (!storages.contains(id.key)) {
      storages[id.key] = archive.read(fmt::format("{}data/{}", folder, id.key));
    }
    return Storage{storages[id.key], is_big};
  };
  const MappedFile bytes = archive.read(folder + "data.pkl");
  Cursor cursor{view_of(bytes), "its pickle"};
  const pickle::Graph graph = pickle::parse(cursor);
  if (!cursor.rest.empty()) {
    throw Error("its pickle is damaged: it stops before its end");
  }
  return pickle_contents(graph, {bytes, storage, raw});
}

TensorFile read_legacy_torch(const MappedFile& bytes, std::optional<Format> raw) {
  Cursor cursor{view_of(bytes), "its pickle"};
  if (pickle::parse(cursor).root->text != legacy_torch_magic) {
    throw Error("it is a plain pickle. Save its tensors with torch.save or numpy.savez");
  }
  if (pickle::parse(cursor).root->integer != legacy_version) {
    throw Error("it is in an unknown version of torch.save's legacy format");
  }
  const bool is_big = was_big_endian(*pickle::parse(cursor).root);
  const pickle::Graph graph = pickle::parse(cursor);
  const Storages storages = read_legacy_storages(bytes, cursor, graph);
  const auto storage = [&](const StorageId& id) {
    const auto found = storages.find(id.key);
    if (found == storages.end()) {
      throw Error(fmt::format("its storage '{}' is missing", printable(id.key)));
    }
    // Every machine writes a storage's elements little-endian, but an untyped one's are bytes.
    return Storage{found->second, is_big && id.is_untyped};
  };
  return pickle_contents(graph, {bytes, storage, raw});
}

}  // namespace ulpgate

#include "harness/runs/read/tensorboard.h"

#include <fmt/format.h>

#include <boost/crc.hpp>
#include <cstring>
#include <set>

#include "harness/base/error.h"
#include "harness/runs/read/scan.h"
#include "harness/runs/read/wire_format.h"

namespace ulpgate::runs {
namespace {

constexpr std::size_t header_bytes = 12;  // the length, and its checksum
constexpr std::uint64_t largest_record = std::uint64_t{1} << 28U;

template <class T>
T read_at(std::string_view bytes, std::size_t offset = 0) {
  T value{};
  std::memcpy(&value, &bytes[offset], sizeof value);
  return value;
}

/// Whether the first `size` bytes are followed by their masked CRC-32C.
bool is_intact(std::string_view bytes, std::size_t size) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc;
  crc.process_bytes(bytes.data(), size);
  return std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + 0xa282ead8U ==
         read_at<std::uint32_t>(bytes, size);
}

/// A TensorProto that holds one float or double, as TensorFlow 2 writes scalars.
std::optional<double> scalar_of(std::string_view tensor) {
  constexpr std::uint64_t float_type = 1;
  constexpr std::uint64_t double_type = 2;
  std::uint64_t type = 0;
  std::string_view bytes;
  while (const std::optional<Field> field = take_field(tensor)) {
    if (field->is(1, Wire::varint)) {
      type = field->integer;
    } else if (field->number >= 4 && field->number <= 6 && field->wire == Wire::delimited) {
      bytes = field->bytes;  // raw content, or packed floats or doubles
    }
  }
  if (type == float_type && bytes.size() == sizeof(float)) {
    return read_at<float>(bytes);
  }
  return type == double_type && bytes.size() == sizeof(double)
             ? std::optional(read_at<double>(bytes))
             : std::nullopt;
}

void read_value(std::string_view value, const std::string& prefix, Columns& columns) {
  std::string tag;
  std::optional<double> number;
  while (const std::optional<Field> field = take_field(value)) {
    if (field->is(1, Wire::delimited)) {
      tag = field->bytes;
    } else if (field->is(2, Wire::fixed32)) {
      number = read_at<float>(field->bytes);
    } else if (field->is(8, Wire::delimited)) {
      number = scalar_of(field->bytes);
    }
  }
  if (number) {
    columns.add(columns[prefix + tag], *number);
  }
}

void read_event(std::string_view event, const std::string& prefix, Columns& columns) {
  Step step = 0;
  std::string_view summary;
  while (const std::optional<Field> field = take_field(event)) {
    if (field->is(2, Wire::varint)) {
      step = static_cast<Step>(field->integer);
    } else if (field->is(5, Wire::delimited)) {
      summary = field->bytes;
    }
  }
  columns.begin(as_step(static_cast<double>(step)).value_or(0));
  while (const std::optional<Field> field = take_field(summary)) {
    if (field->is(1, Wire::delimited)) {
      read_value(field->bytes, prefix, columns);
    }
  }
}

}  // namespace

bool starts_event_file(std::string_view head) {
  return head.size() >= header_bytes && is_intact(head, sizeof(std::uint64_t));
}

void read_events(Source& source, const std::string& prefix, Columns& columns) {
  for (std::uint64_t offset = 0; source.peek(header_bytes).size() >= header_bytes;) {
    const auto damaged = [&] {
      return Error(fmt::format("the record at byte {} is damaged", offset));
    };
    const auto size = read_at<std::uint64_t>(source.peek(header_bytes));
    if (!starts_event_file(source.peek(header_bytes)) || size > largest_record) {
      throw damaged();
    }
    const std::size_t whole = header_bytes + size + sizeof(std::uint32_t);
    if (source.peek(whole).size() < whole) {
      return;
    }
    const std::string_view record = source.peek(whole).substr(header_bytes);
    try {
      read_event(record.substr(0, size), prefix, columns);
    } catch (const DamagedMessage&) {
      throw damaged();
    }
    if (!is_intact(record, size)) {
      throw damaged();
    }
    source.consume(whole);
    offset += whole;
  }
}

void read_event_folder(const Path& folder, Columns& columns) {
  std::set<Path> files;  // their names hold the time, so a restart's comes later
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file() && contains(entry.path().filename().string(), "tfevents")) {
      files.insert(entry.path());
    }
  }
  if (files.empty()) {
    throw Error(
        "it is a folder with no TensorBoard event file or MLflow metric. Name the log itself.");
  }
  for (const Path& file : files) {
    std::string run_name;
    std::string part;
    for (const Path& name : file.lexically_relative(folder).parent_path()) {
      const bool is_part =
          name == "train" || name == "validation" || name == "val" || name == "eval";
      (is_part ? part : run_name) += name.string() + "/";
    }
    try {
      Source source(file);
      read_events(source,
                  run_name.empty() ? part : fmt::format("{} - {}", trimmed(run_name, "/"), part),
                  columns);
    } catch (const Error& error) {
      throw Error(file.lexically_relative(folder).string() + ": " + error.what());
    }
  }
}

}  // namespace ulpgate::runs

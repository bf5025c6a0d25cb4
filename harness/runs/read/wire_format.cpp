#include "harness/runs/read/wire_format.h"

namespace ulpgate::runs {
namespace {

std::string_view take(std::string_view& message, std::uint64_t count) {
  if (count > message.size()) {
    throw DamagedMessage();
  }
  const std::string_view bytes = message.substr(0, count);
  message.remove_prefix(count);
  return bytes;
}

std::uint64_t take_varint(std::string_view& message) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = static_cast<unsigned char>(take(message, 1).front());
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80) {
      return value;
    }
  }
  throw DamagedMessage();
}

}  // namespace

std::optional<Field> take_field(std::string_view& message) {
  if (message.empty()) {
    return std::nullopt;
  }
  const std::uint64_t key = take_varint(message);
  Field field{key >> 3U, static_cast<Wire>(key & 7U)};
  switch (field.wire) {
    case Wire::varint:
      field.integer = take_varint(message);
      return field;
    case Wire::fixed64:
      field.bytes = take(message, 8);
      return field;
    case Wire::delimited:
      field.bytes = take(message, take_varint(message));
      return field;
    case Wire::fixed32:
      field.bytes = take(message, 4);
      return field;
  }
  throw DamagedMessage();
}

}  // namespace ulpgate::runs

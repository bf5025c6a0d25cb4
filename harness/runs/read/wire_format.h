// The fields of a Protocol Buffers message, read without its schema.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string_view>

namespace ulpgate::runs {

struct DamagedMessage : std::runtime_error {
  DamagedMessage() : std::runtime_error("a message is damaged") {}
};

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

struct Field {
  std::uint64_t number = 0;
  Wire wire = Wire::varint;
  std::uint64_t integer = 0;  ///< of a varint
  std::string_view bytes{};   ///< of any other

  [[nodiscard]] bool is(std::uint64_t wanted, Wire kind) const {
    return number == wanted && wire == kind;
  }
};

/// Takes the next field off the front of `message`. Throws a DamagedMessage.
std::optional<Field> take_field(std::string_view& message);

}  // namespace ulpgate::runs

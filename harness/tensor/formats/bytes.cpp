#include "harness/tensor/formats/bytes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "harness/base/memory.h"

namespace ulpgate {

MappedFile share(const MappedFile& whole, std::string_view part) {
  return {{whole.data, whole.data.get() + (part.data() - view_of(whole).data())}, part.size()};
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    number = number << 8U | static_cast<unsigned char>(bytes[i]);
  }
  return number;
}

std::string_view Cursor::take(std::uint64_t count) {
  if (count > rest.size()) {
    throw Error(fmt::format("{} needs {} more bytes, and {} are left: it is cut short or damaged",
                            subject, count, rest.size()));
  }
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

std::string_view Cursor::line() {
  const std::size_t length = std::min(rest.find('\n'), rest.size());
  return take(length + 1).substr(0, length);
}

Allowance::Allowance(std::size_t packed_bytes) : packed_bytes_(packed_bytes) {}

void Allowance::claim(std::uint64_t bytes) {
  // HDF5 stores nothing for the parts of a dataset that were never written.
  constexpr std::uint64_t unwritten = 64U << 20U;
  if (bytes > deflate_ratio * packed_bytes_ + unwritten - claimed_) {
    throw Error(
        fmt::format("claims {} bytes, more than a file of {} can unpack to", bytes, packed_bytes_));
  }
  claimed_ += bytes;
  // The other half is for the file that it is compared with.
  if (static_cast<double>(claimed_) > usable_memory() / 2) {
    throw Error(fmt::format(
        "takes the unpacked file to {} bytes, over half of the memory. Save it uncompressed",
        claimed_));
  }
}

MappedFile allocate_zeros(std::size_t bytes) {
  void* memory = std::calloc(std::max<std::size_t>(bytes, 1), 1);
  if (memory == nullptr) {
    throw Error(fmt::format("needs {} bytes, and there is not enough memory", bytes));
  }
  return {{static_cast<std::byte*>(memory), std::free}, bytes};
}

}  // namespace ulpgate

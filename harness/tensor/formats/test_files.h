// For tests: files built byte by byte, so that they can lie, and what the readers make of them.
#pragma once

#include <gmock/gmock.h>
#include <zlib.h>

#include <algorithm>
#include <fstream>

#include "harness/base/error.h"
#include "harness/tensor/formats/read.h"

namespace ulpgate {

template <class... Numbers>
std::string packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

template <class Number>
std::vector<Number> values_of(const StoredTensor& tensor) {
  EXPECT_EQ(tensor.dtype.bytes, sizeof(Number));
  std::vector<std::byte> scratch;
  const ByteSpan bytes = tensor.bytes(0, tensor.size(), scratch);
  std::vector<Number> values(bytes.size() / sizeof(Number));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).begin());
  return values;
}

struct ZipMember {
  std::string name;
  std::string data;
  bool is_deflated = false;
  std::optional<std::uint32_t> claimed_size{};
  std::optional<std::uint32_t> claimed_crc{};
  std::optional<std::uint32_t> claimed_packed_size{};
};

inline std::string deflated(const std::string& data) {
  uLongf size = compressBound(data.size());
  std::string stream(size, '\0');
  compress(reinterpret_cast<Bytef*>(stream.data()), &size,
           reinterpret_cast<const Bytef*>(data.data()), data.size());
  return stream.substr(2, size - 6);  // without zlib's own header and checksum
}

inline std::string zip_of(const std::vector<ZipMember>& members) {
  using U16 = std::uint16_t;
  using U32 = std::uint32_t;
  const auto size = [](const auto& bytes) { return static_cast<U32>(bytes.size()); };
  std::string body;
  std::string directory;
  for (const ZipMember& member : members) {
    const std::string data = member.is_deflated ? deflated(member.data) : member.data;
    const auto crc = static_cast<U32>(
        crc32(0, reinterpret_cast<const Bytef*>(member.data.data()), size(member.data)));
    const std::string fields = packed(
        U16{20}, U16{0}, static_cast<U16>(member.is_deflated ? 8 : 0), U32{0},
        member.claimed_crc.value_or(crc), member.claimed_packed_size.value_or(size(data)),
        member.claimed_size.value_or(size(member.data)), static_cast<U16>(size(member.name)));
    directory.append("PK\x01\x02").append(packed(U16{20})).append(fields).append(12, '\0');
    directory.append(packed(size(body))).append(member.name);
    // Only the local header has an extra field, as with PyTorch's padding.
    body.append("PK\x03\x04").append(fields).append(packed(U16{5})).append(member.name);
    body.append("FB").append(packed(U16{1})).append("Z").append(data);
  }
  const auto count = static_cast<U16>(members.size());
  return body + directory + "PK\x05\x06" +
         packed(U32{0}, count, count, size(directory), size(body), U16{0});
}

class TensorFileTest : public ::testing::Test {
 protected:
  TensorFile read(const std::string& contents, std::optional<Format> raw = {}) {
    write_atomically(path, contents);
    return read_tensor_file(path, raw);
  }

  /// From reading the file and asking for each of its tensors. It must name the file.
  std::string error_of(const std::string& contents) {
    try {
      const TensorFile file = read(contents);
      for (const auto& [name, tensor] : file.tensors) {
        std::ignore = file.stored(name);
      }
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), ::testing::StartsWith(path.string() + ": "));
      return error.what();
    }
    return "no error";
  }

  void expect_refusals(const std::vector<std::pair<std::string, std::string>>& cases) {
    for (const auto& [contents, cause] : cases) {
      EXPECT_THAT(error_of(contents), ::testing::HasSubstr(cause));
    }
  }

  void expect_every_cut_refused(const std::string& contents) {
    ASSERT_EQ(error_of(contents), "no error");
    for (std::size_t size = 0; size < contents.size(); size += 1 + contents.size() / 100) {
      EXPECT_NE(error_of(contents.substr(0, size)), "no error") << size;
    }
  }

  /// Whether the tensor's data lies in a mapping of the file, and so is no copy.
  [[nodiscard]] bool is_mapped(const StoredTensor& tensor) const {
    const auto address = reinterpret_cast<std::uintptr_t>(tensor.data.get());
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.ends_with(path.filename().string()) && std::stoull(line, nullptr, 16) <= address &&
          address < std::stoull(line.substr(line.find('-') + 1), nullptr, 16)) {
        return true;
      }
    }
    return false;
  }

  TemporaryFolder folder;
  Path path = folder.path() / "dump.bin";
};

}  // namespace ulpgate

// A zip archive in memory, as numpy.savez and torch.save write.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "harness/base/file.h"

struct zip;

namespace ulpgate {

class ZipArchive {
 public:
  struct Member {
    std::uint64_t index = 0;
    std::uint64_t size = 0;  ///< unpacked
    bool is_deflated = false;
    std::uint32_t crc = 0;
  };
  using Members = std::map<std::string, Member, std::less<>>;

  /// Checks every member's claimed size against the file, and unpacks nothing.
  explicit ZipArchive(const MappedFile& file);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive();

  /// Without folders.
  [[nodiscard]] const Members& members() const { return members_; }
  /// Up to `count` of the member's first bytes.
  std::string head(const std::string& name, std::size_t count);
  /// Checks its CRC. A stored member is shared with the file, not copied.
  MappedFile read(const std::string& name);

  struct Source;

 private:
  void list_members();
  [[nodiscard]] const Member& find(const std::string& name) const;

  std::unique_ptr<Source> source_;
  std::unique_ptr<zip, void (*)(zip*)> archive_;
  Members members_;
};

}  // namespace ulpgate

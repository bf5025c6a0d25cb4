#include "harness/tensor/formats/zip_archive.h"

#include <fmt/format.h>
#include <zip.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "harness/base/parallel.h"
#include "harness/base/text.h"
#include "harness/tensor/formats/bytes.h"

namespace ulpgate {

/// Feeds libzip, which has no call that says where a member's data starts. It does pass the
/// caller's buffer down when it reads a stored member, so the last read gives that away.
struct ZipArchive::Source {
  MappedFile file;
  std::uint64_t position = 0;
  const void* last_target = nullptr;
  std::uint64_t last_position = 0;
  zip_error_t error{};
};

namespace {

zip_int64_t serve(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
  auto& source = *static_cast<ZipArchive::Source*>(state);
  switch (command) {
    case ZIP_SOURCE_READ:
      length = std::min<zip_uint64_t>(length, source.file.size - source.position);
      std::memcpy(data, source.file.data.get() + source.position, length);
      source.last_target = data;
      source.last_position = std::exchange(source.position, source.position + length);
      return static_cast<zip_int64_t>(length);
    case ZIP_SOURCE_SEEK: {
      const zip_int64_t target = zip_source_seek_compute_offset(source.position, source.file.size,
                                                                data, length, &source.error);
      source.position = target < 0 ? source.position : static_cast<std::uint64_t>(target);
      return target < 0 ? -1 : 0;
    }
    case ZIP_SOURCE_TELL:
      return static_cast<zip_int64_t>(source.position);
    case ZIP_SOURCE_STAT:
      static_cast<zip_stat_t*>(data)->size = source.file.size;
      static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
      return sizeof(zip_stat_t);
    case ZIP_SOURCE_ERROR:
      return zip_error_to_data(&source.error, data, length);
    case ZIP_SOURCE_SUPPORTS:
      return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    default:
      return 0;
  }
}

std::string member_phrase(std::string_view name) {
  return fmt::format("its member '{}'", printable(name));
}

class OpenMember {
 public:
  OpenMember(zip* archive, std::uint64_t index)
      : file_(zip_fopen_index(archive, index, 0), zip_fclose) {
    if (!file_) {
      throw Error(fmt::format("cannot be read: {}", zip_strerror(archive)));
    }
  }

  /// Fewer than `count` only at the end.
  std::size_t read(void* target, std::size_t count) {
    std::size_t done = 0;
    while (done < count) {
      // zlib counts in 32 bits.
      const zip_int64_t got = zip_fread(file_.get(), static_cast<std::byte*>(target) + done,
                                        std::min<std::size_t>(count - done, 1U << 30U));
      if (got < 0) {
        throw Error(fmt::format("is damaged: {}", zip_file_strerror(file_.get())));
      }
      if (got == 0) {
        break;
      }
      done += static_cast<std::size_t>(got);
    }
    return done;
  }

 private:
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
};

/// Of two archives in a row, as two saves to one open file give, libzip would quietly read one.
void check_ending(std::string_view file) {
  constexpr std::size_t end_bytes = 22;
  constexpr std::size_t locator_bytes = 20;
  constexpr std::size_t end64_bytes = 56;
  const std::size_t tail = file.size() - std::min<std::size_t>(file.size(), end_bytes + 0xffff);
  const std::size_t found = file.substr(tail).rfind("PK\x05\x06", file.size() - tail - end_bytes);
  if (file.size() < end_bytes || found == std::string_view::npos) {
    throw Error("it starts as a zip archive but has no directory at its end: it is cut short");
  }
  const std::size_t end = tail + found;
  const auto field = [file](std::size_t at, std::size_t bytes) {
    return little_endian(file.substr(at, bytes));
  };
  const bool is_zip64 =
      end >= locator_bytes && file.substr(end - locator_bytes).starts_with("PK\x06\x07");
  const std::uint64_t expected =
      is_zip64 ? field(end - locator_bytes + 8, 8) + end64_bytes + locator_bytes
               : field(end + 12, 4) + field(end + 16, 4);
  if (expected != end || end + end_bytes + field(end + 20, 2) != file.size()) {
    throw Error(
        "its zip directory is not where it claims to be: it is damaged, or was saved to twice");
  }
}

uLong crc_of(std::string_view data) {
  constexpr std::size_t piece_bytes = 1U << 22U;
  const auto piece = [data](std::size_t i) { return data.substr(i * piece_bytes, piece_bytes); };
  std::vector<uLong> parts((data.size() + piece_bytes - 1) / piece_bytes);
  parallel_for(parts.size(), [&](std::size_t i) {
    parts[i] = crc32_z(0, reinterpret_cast<const Bytef*>(piece(i).data()), piece(i).size());
  });
  uLong crc = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    crc = crc32_combine(crc, parts[i], std::ssize(piece(i)));
  }
  return crc;
}

void check_member(const zip_stat_t& status, std::uint64_t room) {
  if (status.encryption_method != ZIP_EM_NONE) {
    throw Error("is encrypted");
  }
  if (status.comp_method != ZIP_CM_STORE && status.comp_method != ZIP_CM_DEFLATE) {
    throw Error(fmt::format("is compressed with zip method {}, not deflate", status.comp_method));
  }
  if (status.comp_size > room) {
    throw Error(
        fmt::format("claims {} bytes, and the file has only {} for it", status.comp_size, room));
  }
  if (status.comp_method == ZIP_CM_STORE ? status.size != status.comp_size
                                         : status.size > status.comp_size * deflate_ratio) {
    throw Error(fmt::format("claims {} bytes, which its {} cannot unpack to", status.size,
                            status.comp_size));
  }
}

}  // namespace

ZipArchive::ZipArchive(const MappedFile& file)
    : source_(std::make_unique<Source>(Source{file})), archive_(nullptr, zip_discard) {
  check_ending(view_of(file));
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t* source = zip_source_function_create(serve, source_.get(), &error);
  archive_.reset(source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, &error));
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  if (!archive_) {
    zip_source_free(source);
    throw Error("its zip directory is damaged: " + cause);
  }
  list_members();
}

ZipArchive::~ZipArchive() = default;

void ZipArchive::list_members() {
  // Members that overlap, as in a bomb, run out of room.
  std::uint64_t room = source_->file.size;
  Allowance allowance(source_->file.size);
  const auto count = static_cast<std::uint64_t>(zip_get_num_entries(archive_.get(), 0));
  for (std::uint64_t index = 0; index < count; ++index) {
    zip_stat_t status;
    if (zip_stat_index(archive_.get(), index, 0, &status) != 0 || status.name == nullptr) {
      throw Error(fmt::format("its zip directory is damaged: {}", zip_strerror(archive_.get())));
    }
    const std::string name = status.name;
    const Member member{index, status.size, status.comp_method == ZIP_CM_DEFLATE, status.crc};
    about(member_phrase(name), [&] {
      check_member(status, room);
      allowance.claim(member.is_deflated ? member.size : 0);
    });
    room -= status.comp_size;
    const bool is_folder = name.ends_with('/') && member.size == 0;
    if (!is_folder && !members_.emplace(name, member).second) {
      throw Error(member_phrase(name) + " is there twice");
    }
  }
}

const ZipArchive::Member& ZipArchive::find(const std::string& name) const {
  const auto found = members_.find(name);
  if (found == members_.end()) {
    throw Error("is missing");
  }
  return found->second;
}

std::string ZipArchive::head(const std::string& name, std::size_t count) {
  return about(member_phrase(name), [&] {
    const Member& member = find(name);
    std::string bytes(std::min<std::uint64_t>(count, member.size), '\0');
    bytes.resize(OpenMember(archive_.get(), member.index).read(bytes.data(), bytes.size()));
    return bytes;
  });
}

MappedFile ZipArchive::read(const std::string& name) {
  return about(member_phrase(name), [&] {
    const Member& member = find(name);
    std::byte probe{};
    source_->last_target = nullptr;
    if (!member.is_deflated && member.size > 0 &&
        OpenMember(archive_.get(), member.index).read(&probe, 1) == 1 &&
        source_->last_target == &probe) {
      Cursor cursor{view_of(source_->file).substr(source_->last_position), "is placed so that it"};
      const std::string_view data = cursor.take(member.size);
      // torch.save writes 0 if it is told to compute none.
      if (member.crc != 0 && crc_of(data) != member.crc) {
        throw Error("is damaged: its CRC is wrong");
      }
      return share(source_->file, data);
    }
    MappedFile bytes = allocate_zeros(member.size);
    OpenMember open(archive_.get(), member.index);
    // libzip checks the CRC only on a read past the end.
    if (open.read(bytes.data.get(), bytes.size) != bytes.size || open.read(&probe, 1) != 0) {
      throw Error(fmt::format("is damaged: it does not unpack to the {} bytes that it claims",
                              member.size));
    }
    return bytes;
  });
}

}  // namespace ulpgate

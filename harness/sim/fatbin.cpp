#include "harness/sim/fatbin.h"

#include <fmt/format.h>
#include <lz4.h>
#include <zstd.h>

#include <charconv>
#include <cstdint>
#include <cstring>
#include <functional>
#include <optional>
#include <vector>

#include "harness/ptx/fault.h"

namespace ulpgate::sim {
namespace {

constexpr std::uint32_t wrapper_magic = 0x466243b1;
constexpr std::uint32_t container_magic = 0xba55ed50;
constexpr std::uint32_t elf_magic = 0x464c457f;
constexpr std::size_t min_entry_header = 64;
constexpr std::uint64_t largest_ptx = std::uint64_t{1} << 30U;
constexpr std::uint16_t ptx_kind = 1;
constexpr std::uint16_t cubin_kind = 2;
constexpr std::uint64_t zstd_flag = 0x8000;
constexpr std::uint64_t lz4_flag = 0x2000;
constexpr std::uint64_t one_arch_flag = 0x100000;    // as in sm_90a
constexpr std::uint64_t one_family_flag = 0x200000;  // as in sm_100f

template <class T>
T field(const char* start, std::size_t offset) {
  T value{};
  std::memcpy(static_cast<void*>(&value), start + offset, sizeof value);
  return value;
}

template <class T>
T field(std::string_view bytes, std::size_t offset) {
  return field<T>(&bytes.front(), offset);
}

void require(bool condition, std::string_view what) {
  if (!condition) {
    throw ptx::unsupported(fmt::format(
        "the simulator cannot read this nvcc's fatbin ({}). Build with CUDA 12 or 13.", what));
  }
}

struct Entry {
  std::string_view header;
  std::string_view payload;

  [[nodiscard]] std::uint16_t kind() const { return field<std::uint16_t>(header, 0); }
  [[nodiscard]] int arch() const { return field<int>(header, 28); }
  [[nodiscard]] std::uint64_t flags() const { return field<std::uint64_t>(header, 40); }

  [[nodiscard]] bool runs_on(int gpu) const {
    if ((flags() & one_arch_flag) != 0) {
      return arch() == gpu;
    }
    const bool keeps_to_family = kind() == cubin_kind || (flags() & one_family_flag) != 0;
    return arch() <= gpu && (!keeps_to_family || arch() / 10 == gpu / 10);
  }

  /// A GPU takes the newest code that it can run, and of that the most specific.
  [[nodiscard]] std::pair<int, bool> rank() const {
    return {arch(), (flags() & (one_arch_flag | one_family_flag)) != 0};
  }
};

std::vector<Entry> read_entries(const char* container) {
  require(container != nullptr && field<std::uint32_t>(container, 0) == container_magic,
          "an unknown container");
  std::string_view rest(container + field<std::uint16_t>(container, 6),
                        field<std::uint64_t>(container, 8));
  std::vector<Entry> entries;
  while (!rest.empty()) {
    require(rest.size() >= min_entry_header, "a cut entry");
    const auto header = field<std::uint32_t>(rest, 4);
    const auto payload = field<std::uint64_t>(rest, 8);
    require(header >= min_entry_header && header <= rest.size() && payload <= rest.size() - header,
            "an entry that overruns its container");
    entries.push_back({rest.substr(0, header), rest.substr(header, payload)});
    rest.remove_prefix(header + payload);
  }
  return entries;
}

std::string unpack(const Entry& entry) {
  const std::uint64_t flags = entry.flags();
  if ((flags & (zstd_flag | lz4_flag)) == 0) {
    return std::string(entry.payload);
  }
  const auto packed = field<std::uint32_t>(entry.header, 16);
  const auto size = field<std::uint64_t>(entry.header, 56);
  require(packed <= entry.payload.size() && size <= largest_ptx, "impossible sizes");
  const std::string_view source = entry.payload.substr(0, packed);
  std::string text(size, '\0');
  const std::size_t unpacked =
      (flags & zstd_flag) != 0 ? ZSTD_decompress(text.data(), size, source.data(), source.size())
                               : static_cast<std::size_t>(LZ4_decompress_safe(
                                     source.data(), text.data(), static_cast<int>(source.size()),
                                     static_cast<int>(size)));
  require(unpacked == size, "damaged compression");
  return text;
}

EmbeddedPtx ptx_in(const char* container, int arch) {
  std::optional<Entry> best;
  int best_cubin = 0;
  for (const Entry& entry : read_entries(container)) {
    if (entry.kind() == ptx_kind && entry.runs_on(arch) && (!best || entry.rank() > best->rank())) {
      best = entry;
    }
    if (entry.kind() == cubin_kind && entry.runs_on(arch)) {
      best_cubin = std::max(best_cubin, entry.arch());
    }
  }
  // A GPU would prefer its own cubin, and older PTX may be other code.
  if (!best || best->arch() < best_cubin) {
    throw ptx::unsupported(fmt::format(
        "the device code holds no PTX for sm_{0}, which the simulator needs. Build with -gencode "
        "arch=compute_{0},code=compute_{0}.",
        arch));
  }
  const auto has_option = [&](std::string_view option) {
    return best->header.find(option, min_entry_header) != std::string_view::npos;
  };
  return {unpack(*best), best->arch(), !has_option("fmad=false") && !has_option("fmad false")};
}

EmbeddedPtx ptx_of_text(const std::string& text, int arch) {
  constexpr std::string_view directive = ".target";
  for (std::size_t at = text.find(directive); at != std::string::npos;
       at = text.find(directive, at + 1)) {
    const std::size_t name = text.find_first_not_of(" \t", at + directive.size());
    if (name != std::string::npos && text.compare(name, 3, "sm_") == 0) {
      int target = 0;
      const char suffix = *std::from_chars(&text[name + 3], text.data() + text.size(), target).ptr;
      if (target > arch || (suffix == 'a' && target != arch)) {
        throw ptx::unsupported(fmt::format("the PTX is for sm_{}{}, which sm_{} cannot run", target,
                                           suffix == 'a' ? "a" : "", arch));
      }
      return {text, target};
    }
  }
  return {};
}

void for_each_container(std::string_view library, const std::function<void(const char*)>& visit) {
  // The container's magic number, its version and the size of its header.
  constexpr std::string_view start("\x50\xed\x55\xba\x01\x00\x10\x00", 8);
  constexpr std::size_t header = 16;
  for (std::size_t at = library.find(start); at != std::string_view::npos;
       at = library.find(start, at + 1)) {
    const std::size_t rest = library.size() - at;
    try {
      if (rest >= header && field<std::uint64_t>(library, at + 8) <= rest - header) {
        visit(&library[at]);
      }
    } catch (const ptx::Fault&) {  // NOLINT(bugprone-empty-catch): it is not what is looked for.
    }
  }
}

}  // namespace

EmbeddedPtx extract_ptx(const void* wrapper, int arch) {
  const auto* start = static_cast<const char*>(wrapper);
  require(field<std::uint32_t>(start, 0) == wrapper_magic, "an unknown wrapper");
  if (field<std::uint32_t>(start, 4) != 1) {
    throw ptx::unsupported(
        "the simulator cannot run relocatable device code. Build with -rdc=false.");
  }
  return ptx_in(field<const char*>(start, 8), arch);
}

EmbeddedPtx ptx_of_image(const void* image, int arch) {
  const auto* start = static_cast<const char*>(image);
  // No magic number holds a zero byte, and PTX may be shorter than one.
  const auto magic = ::strnlen(start, 4) == 4 ? field<std::uint32_t>(start, 0) : 0;
  if (magic == wrapper_magic) {
    return extract_ptx(image, arch);
  }
  if (magic == container_magic) {
    return ptx_in(start, arch);
  }
  if (magic == elf_magic) {
    throw ptx::unsupported(
        "the simulator cannot run a cubin, which is machine code. Load PTX, or a fatbin that "
        "holds some.");
  }
  return ptx_of_text(start, arch);
}

std::string ptx_of_library(std::string_view library, int arch) {
  std::string all;
  for_each_container(library, [&](const char* container) { all += ptx_in(container, arch).text; });
  return all;
}

std::string target_of_library(std::string_view library, int arch) {
  std::optional<Entry> best;
  for_each_container(library, [&](const char* container) {
    for (const Entry& entry : read_entries(container)) {
      if (entry.runs_on(arch) && (!best || entry.rank() > best->rank())) {
        best = entry;
      }
    }
  });
  if (!best) {
    return "";
  }
  const char* family = (best->flags() & one_family_flag) != 0 ? "f" : "";
  return fmt::format("sm_{}{}", best->arch(), (best->flags() & one_arch_flag) != 0 ? "a" : family);
}

}  // namespace ulpgate::sim

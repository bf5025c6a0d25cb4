#include "harness/check/kernels/kernels.h"

#include <elf.h>
#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/parallel.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/check/kernels/compile.h"
#include "harness/check/names.h"
#include "harness/sim/fatbin.h"

namespace ulpgate {
namespace {

namespace fs = std::filesystem;

/// Every device loads it, so that one which cannot says so before any launch.
std::vector<KernelInfo> describe_on_all(const Path& library, std::deque<Device>& devices) {
  std::vector<KernelInfo> kernels;
  for (Device& device : devices) {
    kernels = device.describe(library);
  }
  return kernels;
}

Kernel built_in_named(const std::string& name, std::deque<Device>& devices, const Path& scratch) {
  // Most names start with their op's, so the other ops' kernels need not be built.
  std::vector<const Op*> likely = every_op();
  std::erase_if(likely, [&](const Op* op) { return !name.starts_with(op->name); });
  std::set<std::string> known;
  for (const std::vector<const Op*>& ops : {likely, every_op()}) {
    for (const bool are_faulty : {false, true}) {
      for (const Kernel& kernel : built_in_kernels(ops, are_faulty, devices, scratch)) {
        if (kernel.info.name == name) {
          return kernel;
        }
        known.insert(kernel.info.name);
      }
    }
  }
  throw Error(
      fmt::format("unknown kernel '{}'. Give a .cu or .so file, or one of {}.", name, join(known)));
}

void require_sound(const Kernel& kernel) {
  const KernelInfo& info = kernel.info;
  try {
    const std::vector<std::string> dimensions = in_any_form(op_named(info.op), dimensions_of);
    for (const SizeLimit& limit : info.limits) {
      if (std::ranges::count(dimensions, limit.dimension) == 0) {
        throw Error(fmt::format("it limits the dimension '{}', but {} has {}.", limit.dimension,
                                info.op, join(dimensions)));
      }
      if (limit.max_size / limit.multiple_of * limit.multiple_of < limit.min_size) {
        throw Error(fmt::format("no size of '{}' is within its limit.", limit.dimension));
      }
    }
  } catch (const Error& error) {
    throw Error(fmt::format("{}: kernel {}: {}", kernel.given_as, info.name, error.what()));
  }
}

/// Of a library that has been loaded. Empty if it has no such section.
std::string_view elf_section(std::string_view file, const std::string& name) {
  const auto read = [file]<class Header>(Header header, std::size_t offset) {
    file.substr(std::min(offset, file.size()))
        .copy(reinterpret_cast<char*>(&header), sizeof header);
    return header;
  };
  const Elf64_Ehdr elf = read(Elf64_Ehdr{}, 0);
  const auto section = [&](std::size_t number) {
    return read(Elf64_Shdr{}, elf.e_shoff + number * elf.e_shentsize);
  };
  for (std::size_t number = 0; number < elf.e_shnum; ++number) {
    const Elf64_Shdr each = section(number);
    if (file.substr(section(elf.e_shstrndx).sh_offset + each.sh_name).starts_with(name + '\0')) {
      return file.substr(each.sh_offset, each.sh_size);
    }
  }
  return {};
}

}  // namespace

std::string hash_of_ptx(const Path& library, const std::string& arch) {
  const MappedFile file = map_file(library);
  std::string text = sim::ptx_of_library(view_of(file), std::stoi(arch.substr(3)));
  // The mangled names of what is private to a source file hold hashes of its path, after their
  // length.
  static const RE2 private_name(R"((\d{2,3})(_GLOBAL__N_|_INTERNAL_))");
  static const RE2 source_path(R"(\.file[^\n]*)");
  RE2::GlobalReplace(&text, source_path, "");
  for (std::array<re2::StringPiece, 2> found;
       private_name.Match(text, 0, text.size(), RE2::UNANCHORED, found.data(), 2);) {
    const std::string length(found[1]);
    const auto start = static_cast<std::size_t>(found[0].data() - text.data());
    const std::string name = text.substr(start, length.size() + std::stoul(length));
    for (std::size_t at = start; at != std::string::npos; at = text.find(name, at)) {
      text.erase(at, name.size());
    }
  }
  return text.empty() ? "" : hash_of(text);
}

std::string hash_of_code(const Kernel& kernel, const std::string& arch) {
  if (!kernel.source_hash.empty()) {
    return kernel.source_hash;
  }
  const MappedFile file = map_file(kernel.info.library);
  const std::string ptx = hash_of_ptx(kernel.info.library, arch);
  return hash_of(elf_section(view_of(file), ".text")) +
         (ptx.empty() ? hash_of(elf_section(view_of(file), ".nv_fatbin")) : ptx);
}

std::string build_target(const Kernel& kernel, const std::string& arch) {
  return sim::target_of_library(view_of(map_file(kernel.info.library)), std::stoi(arch.substr(3)));
}

std::vector<Kernel> built_in_kernels(const std::vector<const Op*>& ops, bool are_faulty,
                                     std::deque<Device>& devices, const Path& scratch) {
  const std::vector<const Op*> wanted = ops.empty() ? every_op() : ops;
  const Path own = installation_root() / "lib/ulpgate";
  std::vector<Path> libraries(wanted.size());
  parallel_for(wanted.size(), [&](std::size_t i) {
    const std::string stem = (are_faulty ? "faults/" : "") + wanted[i]->name;
    libraries[i] = own / "kernels" / (stem + ".so");
    const Path source = own / "kernel_sources" / (stem + ".cu");
    if (!fs::exists(libraries[i]) && fs::exists(source)) {
      libraries[i] = scratch / (file_name_part(stem) + ".so");
      if (!fs::exists(libraries[i])) {
        compile(source, {}, devices, libraries[i], ArchFeatures::hopper_only);
      }
    }
  });
  std::erase_if(libraries, [](const Path& library) { return !fs::exists(library); });
  std::ranges::sort(libraries);
  std::vector<Kernel> kernels;
  for (const Path& library : libraries) {
    for (const KernelInfo& info : describe_on_all(library, devices)) {
      kernels.push_back({info, info.name});
    }
  }
  return kernels;
}

std::vector<Kernel> find_kernels(const std::vector<std::string>& wanted, const Command& nvcc_flags,
                                 bool with_lines, std::deque<Device>& devices,
                                 const Path& scratch) {
  Command flags = nvcc_flags;
  if (with_lines && std::ranges::any_of(devices, &Target::simulated, &Device::target)) {
    flags.emplace_back("-lineinfo");
  }
  std::vector<Kernel> kernels;
  for (const std::string& given : wanted) {
    if (given.find_first_of("./") == std::string::npos) {
      kernels.push_back(built_in_named(given, devices, scratch));
      continue;
    }
    map_file(given);  // for its errors
    Path library = given;
    std::string source_hash;
    if (library.extension() == ".cu") {
      library = scratch / fmt::format("kernel{}.so", kernels.size());
      source_hash = compile(given, flags, devices, library);
    }
    try {
      for (const KernelInfo& info : describe_on_all(library, devices)) {
        kernels.push_back({info, given, source_hash, source_hash.empty() ? Command() : nvcc_flags});
      }
    } catch (const Error& error) {
      const std::string message = error.what();
      throw Error(message.starts_with(library.string())
                      ? given + message.substr(library.string().size())
                      : message);
    }
  }
  std::set<std::string> names;
  for (const Kernel& kernel : kernels) {
    require_sound(kernel);
    if (!names.insert(file_name_part(kernel.info.name)).second) {
      throw Error(fmt::format("{}: another kernel is also named {}. Give each a name of its own.",
                              kernel.given_as, kernel.info.name));
    }
  }
  return kernels;
}

}  // namespace ulpgate

#include "harness/check/kernels/compile.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <iostream>
#include <set>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"

namespace ulpgate {
namespace {

namespace fs = std::filesystem;

/// The virtual arch, such as "90a", whose code the user's own build would run on that GPU: the
/// newest that the flags name, or else the GPU's own with all its features.
std::string virtual_arch(const Command& flags, int gpu, ArchFeatures features) {
  static const RE2 named(R"((?:^|=)(?:sm|compute)_(\d{2,3})([af]?)\b)");
  std::optional<std::pair<int, std::string>> best;
  for (const std::string& flag : flags) {
    std::pair<int, std::string> arch;
    if (RE2::PartialMatch(flag, named, &arch.first, &arch.second) &&
        (arch.second.empty() ? arch.first <= gpu : arch.first == gpu)) {
      best = std::max(best.value_or(arch), arch);
    }
  }
  const std::string own_suffix =
      gpu == 90 || (gpu > 90 && features == ArchFeatures::all) ? "a" : "";
  const auto [number, suffix] = best.value_or(std::pair(gpu, own_suffix));
  return std::to_string(number) + suffix;
}

Command nvcc_command(const Command& flags, const std::deque<Device>& devices,
                     ArchFeatures features) {
  const Path nvcc = find_nvcc();
  Command command = {nvcc,
                     "-std=c++20",
                     "-O3",
                     "-shared",
                     "-Xcompiler=-fPIC",
                     "-I",
                     installation_root() / "include"};
  // NVIDIA's wheels have the runtime under its soname alone, and not where nvcc looks.
  const Path libraries = nvcc.parent_path().parent_path() / "lib";
  if (fs::exists(libraries / ULPGATE_CUDART_NAME) && !fs::exists(libraries / "libcudart.so")) {
    command.insert(command.end(), {"-cudart=none", "-L", libraries, "-l:" ULPGATE_CUDART_NAME});
  } else {
    command.emplace_back("-cudart=shared");
  }
  std::set<std::string> codes;
  for (const Device& device : devices) {
    const std::string gpu = device.target().arch.substr(3);
    const std::string arch = virtual_arch(flags, std::stoi(gpu), features);
    codes.insert(fmt::format("-gencode=arch=compute_{},code={}", arch,
                             device.target().simulated
                                 ? "compute_" + arch
                                 : "sm_" + (arch.starts_with(gpu) ? arch : gpu)));
  }
  command.insert(command.end(), codes.begin(), codes.end());
  for (const std::string& flag : flags) {
    if (flag.find_first_of("$`\";|&<>\n") != std::string::npos) {
      throw Error("nvcc would hand the flag " + shell_quoted(flag) +
                  " to a shell. Put it in a header, or build the .so yourself.");
    }
    command.push_back(flag);
  }
  // For -lcuda, unless the flags name a folder that has it.
  command.insert(command.end(), {"-L", installation_root() / "lib/ulpgate/stubs"});
  return command;
}

/// The files in a make rule, which nvcc writes one to a line.
std::vector<std::string> prerequisites(const std::string& rule) {
  std::vector<std::string> files;
  for (std::string line : split(rule.substr(rule.find(" : ") + 3), '\n')) {
    line = stripped(line.substr(0, line.size() - (line.ends_with('\\') ? 1 : 0)));
    if (!line.empty()) {
      files.push_back(replaced(line, "\\ ", " "));
    }
  }
  return files;
}

/// Returns the files that nvcc read.
std::vector<std::string> run_nvcc(Command command, const Path& source, const Path& library) {
  // nvcc hands its paths to a shell, so it is given none but our own.
  const Path folder = Path(library).replace_extension("folder");
  const Path wrapper = Path(library).replace_extension("cu");
  const Path link = Path(library).replace_extension("source");
  const Path rule = Path(library).replace_extension("d");
  const std::string name = source.filename();
  fs::create_directory_symlink(fs::absolute(source).parent_path(), folder);
  fs::create_symlink(fs::absolute(source), link);
  const bool can_include = name.find_first_of("\"\\\n") == std::string::npos;
  write_atomically(wrapper,
                   fmt::format("#include \"{}\"\n", (can_include ? folder / name : link).string()));
  command.insert(command.end(), {"-I", folder, "-MD", "-MF", rule, wrapper, "-o", library});

  const Finished finished = run(command);
  const auto as_theirs = [&](const std::string& text, const Path& path) {
    return replaced(text, folder.string() + "/", (path.parent_path() / "").string());
  };
  if (finished.ending.code != 0) {
    throw Error(fmt::format("{}: nvcc {}:\n{}", source.string(), describe(finished.ending),
                            as_theirs(finished.out + finished.err, source)));
  }
  std::vector<std::string> files = {fs::absolute(source)};
  for (const std::string& file : prerequisites(read_text(rule))) {
    if (file != wrapper && file != link) {
      files.push_back(fs::absolute(as_theirs(file, fs::absolute(source))));
    }
  }
  return files;
}

/// Nothing for flags that bring in files which a make rule does not list.
std::optional<Path> cache_entry(const Command& command, const Command& flags, const Path& source) {
  std::string key = join(command, {}, "\n") + fs::absolute(source).string() +
                    run({command.front(), "--version"}).out;
  for (const std::string& flag : flags) {
    if (flag == "-lineinfo" || flag == "-lcuda") {
      continue;
    }
    std::error_code ignored;
    if (flag.starts_with("-l") || flag.starts_with("--lib") || flag.starts_with("-Xlinker") ||
        flag.starts_with("-optf") || flag.starts_with("--options-file") ||
        fs::is_regular_file(flag, ignored)) {
      return std::nullopt;
    }
    key += fs::current_path();
  }
  for (const char* name : {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH",
                           "CPLUS_INCLUDE_PATH", "PATH"}) {
    key += "\n" + environment(name).value_or("");
  }
  return cache_folder() / "kernels" / hash_of(key);
}

std::string fingerprint(const std::vector<std::string>& files, std::string_view library) {
  std::string hashes = hash_of(library);
  for (const std::string& file : files) {
    hashes += hash_of(read_text(file));
  }
  return hash_of(hashes);
}

// An entry is a fingerprint and the files' names, a line each; a zero byte; and the library.
// Returns those names, or none if the entry is out of date.
std::vector<std::string> fetch(const Path& entry, const Path& library) {
  try {
    const std::string stored = read_text(entry);
    const std::size_t end = std::min(stored.find('\0'), stored.size() - 1);
    const std::vector<std::string> lines = split(std::string_view(stored).substr(0, end), '\n');
    const std::string_view bytes = std::string_view(stored).substr(end + 1);
    if (fingerprint({lines.begin() + 1, lines.end()}, bytes) != lines.front()) {
      return {};
    }
    write_atomically(library, bytes);
    return {lines.begin() + 1, lines.end()};
  } catch (const Error&) {
    return {};  // the entry, or a header, is gone
  }
}

void keep(const Path& entry, const Path& library, const std::vector<std::string>& files,
          fs::file_time_type start) {
  try {
    const std::string bytes = read_text(library);
    const std::string head = fingerprint(files, bytes) + "\n" + join(files, {}, "\n") + '\0';
    // A file that was saved during the build may not be the one that nvcc read.
    if (std::ranges::all_of(
            files, [&](const std::string& file) { return fs::last_write_time(file) < start; })) {
      write_atomically(entry, head + bytes);
    }
  } catch (const std::runtime_error& error) {
    std::cerr << "The build is not cached: " << printable(error.what()) << "\n";
  }
}

}  // namespace

Path find_nvcc() {
  if (const std::optional<std::string> chosen = environment("CUDACXX")) {
    return *chosen;
  }
  // The one that built the simulator gives libraries that ask for its soname.
  if (const Path own = installation_root() / "lib/ulpgate/cuda/nvcc"; fs::exists(own)) {
    return fs::is_symlink(own) ? fs::read_symlink(own) : own;
  }
  if (Path wheels = cuda_from_pip() / "bin/nvcc"; fs::exists(wheels)) {
    return wheels;
  }
  if (const std::optional<Path> found = find_program("nvcc")) {
    return *found;
  }
  Path usual = Path(environment("CUDA_HOME").value_or("/usr/local/cuda")) / "bin/nvcc";
  if (!fs::exists(usual)) {
    throw Error(
        "compiling a .cu file needs nvcc. Put it on PATH, name it in CUDACXX, or get NVIDIA's with "
        "pip install 'ulpgate[cuda]'.");
  }
  return usual;
}

void compile_afresh(const Path& source, const std::deque<Device>& devices, const Path& library) {
  run_nvcc(nvcc_command({}, devices, ArchFeatures::all), source, library);
}

std::string compile(const Path& source, const Command& flags, const std::deque<Device>& devices,
                    const Path& library, ArchFeatures features) {
  const Command command = nvcc_command(flags, devices, features);
  const std::optional<Path> entry = cache_entry(command, flags, source);
  std::vector<std::string> files = entry ? fetch(*entry, library) : std::vector<std::string>();
  if (files.empty()) {
    const fs::file_time_type start = fs::file_time_type::clock::now();
    files = run_nvcc(command, source, library);
    if (entry) {
      keep(*entry, library, files, start);
    }
  }
  // The machines that share a check may have other system headers.
  std::erase_if(files, [own = files.front()](const std::string& file) {
    return file != own && (file.starts_with("/usr/include/") || file.starts_with("/usr/lib/"));
  });
  std::set<std::string> hashes;
  for (const std::string& file : files) {
    hashes.insert(hash_of(read_text(file)));
  }
  return hash_of(join(hashes) + join(flags));
}

}  // namespace ulpgate

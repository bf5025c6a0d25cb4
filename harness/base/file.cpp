#include "harness/base/file.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "harness/base/error.h"
#include "harness/base/strings.h"

namespace ulpgate {
namespace {

constexpr std::size_t max_text_bytes = std::size_t{1} << 30U;

bool write_all(const Descriptor& file, ByteSpan bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(file.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) {
      return false;
    }
    bytes = bytes.subspan(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  return true;
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) {
    ::close(number_);
  }
}

MappedFile map_file(const Path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.get() < 0 || ::fstat(file.get(), &status) != 0) {
    throw system_error(path.string());
  }
  if (!S_ISREG(status.st_mode)) {
    throw Error(path.string() +
                (S_ISDIR(status.st_mode) ? ": is a folder, not a file" : ": is not a plain file"));
  }
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size == 0) {
    return {};
  }
  void* address =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, file.get(), 0);
  if (address == MAP_FAILED) {
    throw system_error(path.string());
  }
  return {{static_cast<std::byte*>(address), [size](std::byte* start) { ::munmap(start, size); }},
          size};
}

std::string read_text(const Path& path) {
  const MappedFile file = map_file(path);
  if (file.size > max_text_bytes) {
    throw Error(path.string() + ": is over 1 GiB, which is too large for a file of its kind");
  }
  const std::string_view text = view_of(file);
  return std::string(text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0));
}

Descriptor create_file(const Path& path) {
  Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666));
  if (file.get() < 0) {
    throw system_error("cannot write " + path.string());
  }
  return file;
}

std::optional<Descriptor> try_lock(const Path& path) {
  Descriptor file(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file.get() < 0) {
    throw system_error("cannot write " + path.string());
  }
  // Some cluster file systems have no locks. Working there without one beats not working.
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return std::nullopt;
  }
  return file;
}

Descriptor lock_folder(const Path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  Descriptor held(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (held.get() < 0) {
    throw system_error("cannot write " + folder.string());
  }
  while (::flock(held.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return held;
}

void write_atomically(const Path& path, const std::vector<ByteSpan>& parts) {
  const std::string failure = "cannot write " + path.string();
  std::error_code code;
  if (path.has_parent_path()) {
    std::filesystem::create_directories(path.parent_path(), code);
  }
  if (code) {
    throw system_error(failure, code.value());
  }
  const std::string partial = path.string() + ".partial-" + std::to_string(::gettid());
  const Descriptor file(::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  bool good = file.get() >= 0;
  for (const ByteSpan part : parts) {
    good = good && write_all(file, part);
  }
  if (!good || ::fsync(file.get()) != 0 || ::rename(partial.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    ::unlink(partial.c_str());
    throw system_error(failure, cause);
  }
  // The new name outlasts a power cut only once its folder is on the disk too.
  const Path folder = path.has_parent_path() ? path.parent_path() : ".";
  ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
}

void write_atomically(const Path& path, std::string_view text) {
  write_atomically(path, std::vector{std::as_bytes(std::span(text))});
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "ulpgate-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw system_error("cannot make " + name);
  }
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Path installation_root() {
  if (Dl_info own; ::dladdr(&max_text_bytes, &own) != 0) {
    // In Python the program is the interpreter, and the package's module lies beside lib/.
    const Path folder = Path(own.dli_fname).parent_path();
    if (folder.is_absolute() && std::filesystem::exists(folder / "_core.pyi")) {
      return folder;
    }
  }
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
}

}  // namespace ulpgate

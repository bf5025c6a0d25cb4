// How the processes under `ulpgate simulate` tell it what happened: they append to one file. That
// works from any depth of scripts, whoever holds their stderr, and however they end.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <string_view>

namespace ulpgate::sim {

/// Holds the journal's path.
inline constexpr const char* journal_variable = "ULPGATE_SIM_JOURNAL";
/// These hold the paths of the stand-in runtime and driver, for the loader's hook.
inline constexpr const char* runtime_variable = "ULPGATE_SIM_RUNTIME";
inline constexpr const char* driver_variable = "ULPGATE_SIM_DRIVER";

/// All are of one size, and small enough that one write appends one whole.
struct JournalEntry {
  enum class Kind : std::uint8_t {
    launch,          ///< a process ran its first kernel
    finding,         ///< `label` names the check
    lack,            ///< the simulator cannot do what `text` says
    note,            ///< decides nothing
    refused_launch,  ///< of the <<<>>> form, which returns no status
    error_read,      ///< the thread has asked for its last error
    driver_probe,    ///< the file in `text` looked for the driver, and was told of none
  };
  Kind kind = Kind::note;
  pid_t thread = 0;
  std::array<char, 24> label{};
  std::array<char, 4064> text{};
};

/// Does nothing without a `path`. It uses the C library alone, as the loader's hook must.
inline void append_to_journal(const char* path, JournalEntry::Kind kind, std::string_view text = {},
                              std::string_view label = {}) {
  if (path == nullptr || *path == '\0') {
    return;
  }
  JournalEntry entry{.kind = kind, .thread = ::gettid()};
  std::copy_n(label.begin(), std::min(label.size(), entry.label.size() - 1), entry.label.begin());
  std::copy_n(text.begin(), std::min(text.size(), entry.text.size() - 1), entry.text.begin());
  const int file = ::open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (file < 0 || ::write(file, &entry, sizeof entry) != sizeof entry) {
    // To go on would be to lose findings, and to pass.
    std::fprintf(stderr, "error: the simulator cannot write to %s. %s\n", path, entry.text.data());
    ::_exit(2);
  }
  ::close(file);
}

}  // namespace ulpgate::sim

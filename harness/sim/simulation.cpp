#include "harness/sim/simulation.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>

#include "harness/base/error.h"
#include "harness/sim/hooks.h"
#include "harness/sim/journal.h"

namespace ulpgate::sim {
namespace {

/// While it lives, the signals that are sent to this process go to a child.
class SignalRelay {
 public:
  SignalRelay() {
    struct sigaction relaying{};
    relaying.sa_sigaction = relay;
    relaying.sa_flags = SA_SIGINFO | SA_RESTART;
    for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
      ::sigaction(signal, nullptr, &earlier_[signal]);
      if (earlier_[signal].sa_handler != SIG_IGN) {
        ::sigaction(signal, &relaying, nullptr);
      }
    }
  }
  SignalRelay(const SignalRelay&) = delete;
  SignalRelay& operator=(const SignalRelay&) = delete;
  ~SignalRelay() {
    for (const auto& [signal, action] : earlier_) {
      ::sigaction(signal, &action, nullptr);
    }
    child = 0;
  }

  static void aim_at(pid_t id) {
    child = id;
    if (const int signal = missed.exchange(0)) {
      ::kill(id, signal);
    }
  }

 private:
  static void relay(int signal, siginfo_t* sender, void* /*context*/) {
    if (child == 0) {
      missed = signal;
    } else if (sender->si_code != SI_KERNEL || signal == SIGHUP) {
      ::kill(child, signal);  // a key at the terminal has reached the child already
    }
  }

  static inline std::atomic<pid_t> child = 0;
  static inline std::atomic<int> missed = 0;
  std::map<int, struct sigaction> earlier_;
};

Path installed(const Path& file) {
  Path path = installation_root() / "lib/ulpgate" / file;
  if (!std::filesystem::exists(path)) {
    throw Error(path.string() + " is missing. Build or install ulpgate again.");
  }
  return path;
}

/// The variable's list, with one more item.
std::string put_first(const std::string& item, const char* variable) {
  const std::optional<std::string> others = environment(variable);
  return others ? item + ":" + *others : item;
}

ProcessOptions process_options_for(const ptx::Options& options, const Path& journal) {
  const std::string hook = installed("ulpgate-loader-hook.so");
  if (hook.find(':') != std::string::npos) {
    throw Error(hook + ": the loader cannot take a path with a colon. Move ulpgate elsewhere.");
  }
  // With a hook, glibc lays out thread-local storage before it has seen the libraries, and leaves
  // too little for the likes of jemalloc.
  const std::string room = "glibc.rtld.optional_static_tls=8192";
  ProcessOptions process{.variables = {
                             {"LD_AUDIT", put_first(hook, "LD_AUDIT")},
                             {"GLIBC_TUNABLES", put_first(room, "GLIBC_TUNABLES")},
                             {runtime_variable, installed(Path("sim") / ULPGATE_CUDART_NAME)},
                             {driver_variable, installed("sim_driver/libcuda.so.1")},
                             {journal_variable, std::filesystem::absolute(journal)},
                         }};
  for (const auto& [name, value] : variables_for(options, options.arch.name())) {
    process.variables[name] = value;
  }
  return process;
}

Ending run_to_its_end(const Command& command, const ProcessOptions& options) {
  std::map<int, int> descriptors;
  if (::fcntl(STDIN_FILENO, F_GETFD) >= 0) {
    descriptors[STDIN_FILENO] = STDIN_FILENO;
  }
  const SignalRelay relay;
  Process program(command, descriptors, options);
  SignalRelay::aim_at(program.id());
  return program.wait();
}

template <class Item>
void add_once(std::vector<Item>& items, const std::type_identity_t<Item>& item) {
  if (std::ranges::count(items, item) == 0) {
    items.push_back(item);
  }
}

void read_journal(const Path& path, Simulation& simulation) {
  std::ifstream journal(path, std::ios::binary);
  if (!journal) {
    throw Error(path.string() + ": the program removed the simulator's journal");
  }
  std::multimap<pid_t, std::string> unread_refusals;
  std::vector<std::string> probes;
  for (JournalEntry entry; journal.read(reinterpret_cast<char*>(&entry), sizeof entry);) {
    entry.text.back() = entry.label.back() = '\0';
    const std::string text = entry.text.data();
    switch (entry.kind) {
      using enum JournalEntry::Kind;
      case launch:
        simulation.has_launched = true;
        break;
      case finding:
        add_once(simulation.findings, {entry.label.data(), text});
        break;
      case lack:
        add_once(simulation.lacks, text);
        break;
      case note:
        add_once(simulation.notes, text);
        break;
      case refused_launch:
        unread_refusals.emplace(entry.thread, text);
        break;
      case error_read:
        if (const auto refusal = unread_refusals.extract(entry.thread)) {
          add_once(simulation.notes, "a launch was refused: " + refusal.mapped());
        }
        break;
      case driver_probe:
        add_once(probes, text + " looked for the CUDA driver, and was told that there is none");
        break;
    }
  }
  for (const auto& [thread, text] : unread_refusals) {
    add_once(simulation.findings, {"unchecked launch", text});
  }
  // MPI and its like look for the driver, and do without it.
  for (const std::string& probe : probes) {
    (simulation.has_launched ? simulation.notes : simulation.lacks).push_back(probe);
  }
  if (!simulation.has_launched && simulation.lacks.empty()) {
    simulation.notes.emplace_back("no kernel was launched on the simulator, so none was checked");
  }
}

}  // namespace

Simulation simulate(const Command& command, const ptx::Options& options) {
  const TemporaryFolder folder;
  const Path journal = folder.path() / "journal";
  create_file(journal);
  Simulation simulation{run_to_its_end(command, process_options_for(options, journal))};
  read_journal(journal, simulation);
  return simulation;
}

}  // namespace ulpgate::sim

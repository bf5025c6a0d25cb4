#include "harness/runs/read/crash_finder.h"

#include <fmt/format.h>
#include <re2/re2.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <set>
#include <utility>

#include "harness/runs/read/scan.h"
#include "harness/runs/secrets.h"

namespace ulpgate::runs {
namespace {

using Standing = CrashFinder::Standing;

constexpr std::size_t max_events = 100000;
constexpr std::size_t longest_message = 1000;
/// What Python may hold of its standard output while its standard error goes ahead.
constexpr std::size_t largest_buffer = 140 << 10;
constexpr int longest_traceback = 2000;

bool matches(std::string_view text, const RE2& pattern, auto*... groups) {
  return RE2::PartialMatch({text.data(), text.size()}, pattern, groups...);
}

/// A failure that is reported on one line. The pattern's group is the message.
struct Report {
  std::string_view type;
  Standing standing;
  RE2 pattern;

  Report(std::string_view name, Standing how, const char* text)
      : type(name), standing(how), pattern(text, RE2::Latin1) {}
};

const std::array<Report, 9>& reports() {
  using enum Standing;
  static const std::array<Report, 9> all = {{
      {"NCCL timeout", effect, R"((Watchdog caught collective operation timeout.*))"},
      {"CUDA error", cause, R"((?:^\s*(?:what\(\):\s*)?|exception: )CUDA [Ee]rror:? (.+))"},
      {"NCCL error", effect, R"(^\s*(?:what\(\):\s*)?NCCL [Ee]rror:? (.+))"},
      {"out of memory", cause,
       R"(((?:Detected \d+ oom.kill event|Out of memory: Killed process).*))"},
      {"SIGSEGV", signal, R"((?:^|Fatal Python error: |: |\d+ )(Segmentation fault)(?:\s|$))"},
      {"SIGKILL", signal, R"((?:^|line \d+: +\d+ |task \d+: )(Killed)(?:\s\s|$))"},
      {"SIGBUS", signal, R"((?:^|Fatal Python error: |: |\d+ )(Bus error)(?:\s|$))"},
      {"SIGILL", signal, R"((Illegal instruction) +\(core dumped\))"},
      {"SIGABRT", signal, R"((Aborted) +\(core dumped\))"},
  }};
  return all;
}

Standing standing_of(const Crash& exception) {
  static const RE2 launcher(
      "ChildFailedError|ProcessRaisedException|ProcessExitedException|CalledProcessError");
  static const RE2 effect(
      "(?i)connection (closed|reset)|broken pipe|remote process exited|communicator was aborted|"
      "collective operation timeout|timed out waiting|failed to recv|DistNetworkError",
      RE2::Latin1);
  if (exception.type == "KeyboardInterrupt") {
    return Standing::request;
  }
  if (matches(exception.type, launcher) || exception.type.ends_with("SignalException")) {
    return Standing::launcher;
  }
  return matches(exception.type + " " + exception.message, effect) ? Standing::effect
                                                                   : Standing::cause;
}

/// Ranks that print at once can leave "boomboom" or "boomValueError: boom" on one line.
std::string said_once(const std::string& type, std::string_view message) {
  message = trimmed(
      message.substr(0, std::min(message.find(type + ":"), message.find("Traceback (most"))), ": ");
  for (std::size_t copies = 8; copies > 1; --copies) {
    const std::size_t length = message.size() / copies;
    if (length > 3 && message.size() % copies == 0 &&
        message.substr(length) == message.substr(0, message.size() - length)) {
      return std::string(message.substr(0, length));
    }
  }
  return std::string(message);
}

/// From a launcher's exit code, which is negative for a signal.
Crash ending_with(int code) {
  const char* name = code < 0 ? ::sigabbrev_np(-code) : nullptr;
  if (name == nullptr) {
    return {"exit status", fmt::format("a rank ended with status {}, and did not say why", code)};
  }
  return {fmt::format("SIG{}", name), ::strsignal(-code)};
}

/// Ranks that fail alike differ in their numbers.
std::string without_digits(const Crash& crash) {
  std::string text = crash.type + crash.message.substr(0, 100);
  std::erase_if(text, is_digit);
  return text.substr(0, crash.type.size() + 40);
}

}  // namespace

void CrashFinder::add(Crash crash, int rank, Standing standing) {
  crash.message = redacted(crash.message.substr(0, 2 * longest_message)).substr(0, longest_message);
  bytes_since_ = 0;
  is_last_uncaught_ = false;
  if (rank >= 0) {
    crash.ranks = {rank};
  }
  if (events_.size() < max_events) {
    events_.push_back({std::move(crash), standing});
  }
}

void CrashFinder::add_ending(int code, int rank, bool is_local) {
  Event ending{ending_with(code),
               code >= 0 || code == -SIGTERM ? Standing::launcher : Standing::signal, is_local};
  ending.crash.ranks.assign(rank < 0 ? 0 : 1, rank);
  if (endings_.size() < max_events) {
    endings_.push_back(ending);
  }
}

bool CrashFinder::read_traceback(std::string_view text, int rank) {
  static const RE2 frame(R"re(^[\s|]*File "([^"]+)", line (\d+),? in (\S+))re", RE2::Latin1);
  static const RE2 usual(
      R"(^[\s|]*((?:\w+\.)*\w*?(?:Error|Exception|Interrupt))(?:[\w.]*(?:Error|Exception))?(?::(.*))?$)",
      RE2::Latin1);
  static const RE2 any(R"(^ ?((?:\w+\.)*[A-Z]\w+)(?::(.*))?$)", RE2::Latin1);
  Trace& trace = traces_[rank];
  if (contains(text, "Traceback (most recent call last)")) {
    trace.is_open = true;
    trace.is_uncaught = false;
    alert_lines_ = longest_traceback;
    return true;
  }
  std::array<std::string, 3> parts;
  if (matches(text, frame, parts.data(), &parts[1], &parts[2])) {
    trace.frame = fmt::format("{}:{} in {}", parts[0], parts[1], parts[2]);
    trace.is_uncaught = trace.is_uncaught || parts[2] == "_run_module_as_main";
    return true;
  }
  if (contains(text, "During handling of the above exception") && trace.last_event) {
    // That one was caught. Running out of memory, or a CUDA error, is still why the run ended.
    Event& caught = events_[*trace.last_event];
    caught.standing = contains(caught.crash.message, "CUDA")
                          ? caught.standing
                          : std::max(caught.standing, Standing::effect);
    return true;
  }
  // Where ranks have no prefix their tracebacks mix, so a second exception may follow the first.
  const bool is_exception =
      (trace.is_open && !trace.frame.empty() && matches(text, any, parts.data(), &parts[1])) ||
      ((trace.is_open || trace.last_event) && matches(text, usual, parts.data(), &parts[1]));
  if (!is_exception) {
    return trace.is_open && text.starts_with("  ") && !trace.frame.empty();
  }
  const std::string type = said_once("?", parts[0]);
  const Crash crash{type, said_once(type, parts[1]), trace.frame};
  if (events_.size() < max_events) {
    trace.last_event = events_.size();
  }
  add(crash, rank, standing_of(crash));
  trace.is_open = false;
  is_last_uncaught_ = trace.is_uncaught;
  return true;
}

bool CrashFinder::read_report(std::string_view text, int rank) {
  static const RE2 signalled(R"(failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,6}))",
                             RE2::Latin1);
  static const RE2 spawned(R"(process (\d{1,6}) terminated with signal (SIG[A-Z]+))", RE2::Latin1);
  static const RE2 thrown(R"(terminate called after throwing an instance of '([^']+)')",
                          RE2::Latin1);
  static const RE2 cancelled(R"(\*\*\* (?:JOB|STEP) .* (CANCELLED AT .*) \*\*\*)", RE2::Latin1);
  static const RE2 listed_rank(R"(^\s*rank +: (\d{1,6}) \(local_rank)", RE2::Latin1);
  static const RE2 listed_code(R"(^\s*exitcode +: (-?\d{1,3}) \(pid)", RE2::Latin1);
  Trace& trace = traces_[rank];
  std::string words;
  int number = 0;
  if (!trace.unfinished_type.empty()) {
    const std::string_view message = trimmed(text);
    const Crash crash{std::exchange(trace.unfinished_type, ""),
                      std::string(trimmed(message.substr(message.starts_with("what():") ? 7 : 0))),
                      trace.frame};
    add(crash, rank, standing_of(crash));
  } else if (matches(text, thrown, &words) || text.starts_with("[CUDA ERROR] at file ")) {
    trace.unfinished_type = words.empty() ? "CUDA error" : words;
    trace.frame = words.empty() ? trimmed(text.substr(text.rfind(' ')), ": ") : "";
    alert_lines_ = longest_traceback;
  } else if (matches(text, signalled, &number, &rank)) {
    first_to_fail_ = rank;
    add_ending(number, rank, true);
  } else if (matches(text, listed_rank, &listed_rank_)) {
    // The launcher's closing list has every rank that failed, under its global number.
    std::erase_if(endings_, [](const Event& ending) { return ending.is_local; });
  } else if (matches(text, listed_code, &number)) {
    add_ending(number, listed_rank_, false);
  } else if (matches(text, spawned, &rank, &words)) {
    add({words, "a spawned process was killed"}, rank, Standing::signal);
  } else if (matches(text, cancelled, &words)) {
    cancellation_ = "the scheduler stopped the job: " + words;
  } else {
    const auto* report = std::ranges::find_if(
        reports(), [&](const Report& each) { return matches(text, each.pattern, &words); });
    if (report == reports().end()) {
      return false;
    }
    add({std::string(report->type), words},
        static_cast<int>(as_step(find_number(text, "Rank #]")).value_or(rank)), report->standing);
  }
  return true;
}

bool CrashFinder::read(std::string_view line) {
  alert_lines_ = std::max(alert_lines_ - 1, 0);
  const auto [text, rank] = split_prefix(line);
  const bool is_spawned_signal = contains(text, "terminated with signal");
  return (!is_spawned_signal && read_traceback(text, rank)) || read_report(text, rank);
}

void CrashFinder::note_step() {
  if (!is_alert() && events_.empty() && endings_.empty() && cancellation_.empty()) {
    return;
  }
  if (!events_.empty()) {
    before_steps_ = std::exchange(events_, {});
    for (auto& [rank, trace] : traces_) {
      trace.last_event.reset();
    }
  }
  endings_.clear();
  cancellation_.clear();
  if (std::ranges::none_of(traces_, [](const auto& entry) { return entry.second.is_open; }) ||
      !is_alert()) {
    traces_.clear();
    alert_lines_ = 0;
  }
}

void CrashFinder::note_line(std::string_view line) {
  bytes_since_ += line.size() + 1;
  if (!opening_.empty() && before_steps_.empty() && events_.empty()) {
    return;
  }
  // A log that starts over is of a job that was started again.
  if (opening_.empty()) {
    opening_ = line;
  } else if (line == opening_ && !contains(line, "Traceback")) {
    bytes_since_ = largest_buffer;
  }
}

void CrashFinder::finish(Run& run) const {
  std::vector<Event> events = endings_;
  events.insert(events.end(), events_.begin(), events_.end());
  const auto best = [&] { return std::ranges::min_element(events, {}, &Event::standing); };
  const auto is_requested = [](const Event& event) { return event.standing == Standing::request; };
  const auto buffered = std::ranges::min_element(before_steps_, {}, &Event::standing);
  const bool may_be_buffered = bytes_since_ < largest_buffer && buffered != before_steps_.end() &&
                               buffered->standing <= Standing::effect;
  if (may_be_buffered) {
    run.late_traceback = buffered->crash;
  }
  if (events.empty() ? may_be_buffered && is_last_uncaught_
                     : best()->standing >= Standing::effect) {
    // A dying rank flushes its buffered steps after its traceback, and then its launcher speaks.
    events.insert(events.begin(), before_steps_.begin(), before_steps_.end());
  }
  const bool was_stopped = !cancellation_.empty() || std::ranges::any_of(events, is_requested);
  if (was_stopped && (events.empty() || best()->standing != Standing::cause)) {
    run.unfinished = cancellation_.empty() ? "it was interrupted" : cancellation_;
    return;
  }
  if (events.empty()) {
    return;
  }
  // A watchdog ends its own process with an abort, which then says nothing more.
  if (std::ranges::any_of(events, [](const Event& event) {
        return contains(event.crash.message, "operation timeout");
      })) {
    std::erase_if(events, [](const Event& event) { return event.crash.type == "SIGABRT"; });
  }
  Crash root = best()->crash;
  const bool is_signal = best()->standing == Standing::signal;
  std::set<int> ranks;
  for (const Event& event : events) {
    if (is_signal ? event.crash.type == root.type
                  : without_digits(event.crash) == without_digits(root)) {
      ranks.insert(event.crash.ranks.begin(), event.crash.ranks.end());
    }
  }
  // Without prefixes, only the launcher knows which rank it was.
  if (ranks.empty() && first_to_fail_ >= 0) {
    ranks.insert(first_to_fail_);
  }
  root.ranks.assign(ranks.begin(), ranks.end());
  run.crash = root;
}

}  // namespace ulpgate::runs

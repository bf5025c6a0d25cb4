#include "harness/runs/read/scan.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace ulpgate::runs {
namespace {

bool has_thousands_group(std::string_view text) {
  return text.size() >= 4 && text[0] == ',' && std::ranges::all_of(text.substr(1, 3), is_digit) &&
         (text.size() == 4 || !is_digit(text[4]));
}

void skip_blanks(std::string_view& text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) {
    text.remove_prefix(1);
  }
}

std::optional<double> match_here(std::string_view text, std::string_view pattern) {
  std::optional<double> number;
  for (const char wanted : pattern) {
    if (wanted == ' ') {
      skip_blanks(text);
    } else if (wanted == '#') {
      text.remove_prefix(text.starts_with('\'') || text.starts_with('"') ? 1 : 0);
      if (number = take_number(text); !number) {
        return std::nullopt;
      }
    } else if (text.starts_with(wanted) || (wanted == ':' && text.starts_with('='))) {
      text.remove_prefix(1);
    } else {
      return std::nullopt;
    }
  }
  return number;
}

/// Finds any of 16 words of four letters, by the Shift-And search. A '?' is any character.
class WordSearch {
 public:
  constexpr WordSearch(std::initializer_list<std::string_view> words) {
    std::uint64_t place = 1;
    for (const std::string_view word : words) {
      for (const char wanted : word) {
        for (std::size_t c = 0; c < places_.size(); ++c) {
          const std::size_t lower = c >= 'A' && c <= 'Z' ? c + 32 : c;
          places_.at(c) |= wanted == '?' || lower == static_cast<unsigned char>(wanted) ? place : 0;
        }
        place <<= 1U;
      }
    }
  }
  [[nodiscard]] std::uint64_t next(std::uint64_t state, char c) const {
    return (state << 1U | starts) & places_[static_cast<unsigned char>(c)];
  }
  static bool has_word(std::uint64_t states) { return (states & starts << 3U) != 0; }

 private:
  static constexpr std::uint64_t starts = 0x1111111111111111;
  std::array<std::uint64_t, 256> places_{};
};

constexpr WordSearch metric_words({"loss", "step", "iter", "it/s", "s/it", "trl:", "tel:", "mllo",
                                   "epoc", "xent", "?nll", "?ppl", "perp", "ropy", "ch/s", "s/ba"});
// Of error, traceback, killed, segmentation, exit code, core dumped, cancelled and time-out.
constexpr WordSearch trouble_words({"rror", "race", "kill", "segm", "exit", "dump", "canc",
                                    "imeo"});

}  // namespace

std::optional<double> take_number(std::string_view& text) {
  if (text.size() > 1 && is_letter(text[0]) && (text[1] | 0x20) != 'a' && (text[1] | 0x20) != 'n') {
    return std::nullopt;  // a word, and neither nan nor inf
  }
  std::string_view rest = text.substr(text.starts_with('+') ? 1 : 0);
  double value = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), value);
  const std::string_view digits = rest.substr(0, static_cast<std::size_t>(end - rest.data()));
  rest.remove_prefix(digits.size());
  // "info" and "nano" are no numbers.
  if (error != std::errc() || (!std::isfinite(value) && !rest.empty() && is_letter(rest.front()))) {
    return std::nullopt;
  }
  if (has_thousands_group(rest) && digits.size() <= 3 && digits.front() != '0' &&
      std::ranges::all_of(digits, is_digit)) {
    std::string whole(digits);
    for (; has_thousands_group(rest); rest.remove_prefix(4)) {
      whole += rest.substr(1, 3);
    }
    if (rest.starts_with('.')) {
      const std::size_t length = std::min(rest.find_first_not_of("0123456789", 1), rest.size());
      whole += rest.substr(0, length);
      rest.remove_prefix(length);
    }
    std::from_chars(whole.data(), whole.data() + whole.size(), value);
  }
  text = rest;
  return value;
}

std::optional<double> lone_number(std::string_view text) {
  const std::optional<double> number = take_number(text);
  return text.empty() ? number : std::nullopt;
}

std::optional<double> find_number(std::string_view line, std::string_view pattern) {
  std::size_t length = 0;
  while (length < pattern.size() && pattern[length] != ' ' && pattern[length] != ':' &&
         pattern[length] != '#') {
    ++length;
  }
  const std::string_view first = pattern.substr(0, length);
  for (std::size_t at = line.find(first); at != std::string_view::npos && !first.empty();
       at = line.find(first, at + 1)) {
    if (at > 0 && is_letter(first.front()) && is_letter(line[at - 1])) {
      continue;
    }
    if (const auto number = match_here(line.substr(at + length), pattern.substr(length))) {
      return number;
    }
  }
  return std::nullopt;
}

std::optional<Step> as_step(std::optional<double> number) {
  if (!number || !(std::abs(*number) < 0x1p53)) {
    return std::nullopt;
  }
  const auto step = static_cast<Step>(*number);
  return static_cast<double>(step) == *number ? std::optional(step) : std::nullopt;
}

Hints hints_in(std::string_view line) {
  std::uint64_t metric = 0;
  std::uint64_t trouble = 0;
  std::uint64_t metrics_seen = 0;
  std::uint64_t troubles_seen = 0;
  for (const char c : line) {
    metrics_seen |= metric = metric_words.next(metric, c);
    troubles_seen |= trouble = trouble_words.next(trouble, c);
  }
  return {WordSearch::has_word(metrics_seen), WordSearch::has_word(troubles_seen)};
}

Prefixed split_prefix(std::string_view line) {
  // torchrun, then srun, Open MPI, Ray and SkyPilot, and pdsh. The last rank is the global one.
  static const RE2 prefix(
      R"( ?\[(?:rank|default)(\d{1,6})\]: ??| *(\d{1,6}): |\[\d+,(\d{1,6})\]<std(?:out|err)>:)"
      R"(|\([\w-]+,? pid=\d+[^)]*\) |[a-z][a-z0-9.-]*\d: )",
      RE2::Latin1);
  Prefixed result{line};
  re2::StringPiece rest(line.data(), line.size());
  std::array<std::string, 3> ranks;
  while (RE2::Consume(&rest, prefix, ranks.data(), &ranks[1], &ranks[2])) {
    const std::string rank = ranks[0] + ranks[1] + ranks[2];
    result.rank = rank.empty() ? result.rank : std::stoi(rank);
    result.text = {rest.data(), rest.size()};
  }
  return result;
}

}  // namespace ulpgate::runs

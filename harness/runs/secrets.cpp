#include "harness/runs/secrets.h"

#include <re2/re2.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <vector>

#include "harness/base/strings.h"

namespace ulpgate::runs {
namespace {

/// How the name of a secret ends. In a training log, "tokens" and "tokenizer" are none.
constexpr std::string_view secret_name =
    R"((?i:token|secret|passw(?:or)?d|passphrase|credentials?|[_-](?:pass|pwd|pat|auth)|)"
    R"((?:api|access|secret|private|account|wandb)[_-]?key(?:_id)?))";

/// Such as "eos_token", and "ms per token".
bool names_a_token_of_text(const std::string& name) {
  static const RE2 pattern(
      R"((?i)(?:^|[^a-z])(?:[be]os|pad|unk|sep|cls|mask|eo[dt]|special|image|per|first|next|last|)"
      R"(max|stop|start|end|forward|backward)[_-]?(?:token|pass)(?:_|$)|_(?:IDS?|FILE|PATH|DIR|COUNT|LIMIT)$)");
  return RE2::PartialMatch(name, pattern);
}

/// The longest first, since one may hold another.
std::vector<std::string> secrets_in_environment() {
  constexpr std::size_t min_length = 6;  // a shorter value would match ordinary words and numbers
  const RE2 pattern("(?:" + std::string(secret_name) + R"(|_KEY)(?:_[A-Z0-9]+)?$|SECRET|PASSWORD)");
  std::vector<std::string> values;
  for (char* const* each = environ; *each != nullptr; ++each) {
    const std::string_view entry = *each;
    const std::size_t sign = std::min(entry.find('='), entry.size());
    const std::string name(entry.substr(0, sign));
    if (entry.size() > sign + min_length && RE2::PartialMatch(name, pattern) &&
        !names_a_token_of_text(name)) {
      values.emplace_back(entry.substr(sign + 1));
    }
  }
  std::ranges::sort(values, std::greater(), &std::string::size);
  return values;
}

/// NAME=VALUE, "name": "value" and --name VALUE. A value such as $TOKEN is no secret itself.
std::string without_named_secrets(const std::string& text) {
  static const std::string name = R"([\w.-]*)" + std::string(secret_name) + "(?:_[A-Z0-9]+)*";
  // Between the name and the value: a sign, a table's bar, dots or "is"; after a flag, a blank or
  // the comma of a list.
  static const RE2 pattern(
      "(?:(" + name +
          R"(|[?&](?i:sig|[\w-]*signature))\\?["']?[ \t]*(?:[=:|]|\.{3,}|\bis\b)[ \t]*|(--)" +
          name + R"()(?:["'],)?[ \t]+)(\\?"[^"$][^"]*"|'[^'$][^']*'|[^\s"'$-][^\s"']*))",
      RE2::Latin1);
  static const RE2 harmless(
      R"((?i)(?:none|null|true|false|not|invalid|required|missing|expired|\d{1,5}(?:\.\d+)?[a-z]{0,2})(?:\W.*)?)",
      RE2::Latin1);
  std::string result;
  std::size_t done = 0;
  for (std::array<re2::StringPiece, 4> parts;
       pattern.Match(text, done, text.size(), RE2::UNANCHORED, parts.data(), parts.size());) {
    const auto start = static_cast<std::size_t>(parts[3].data() - text.data());
    const bool is_harmless = names_a_token_of_text(std::string(parts[1]) + std::string(parts[2])) ||
                             RE2::FullMatch(parts[3], harmless);
    // Another setting may follow a harmless value, with no blank between.
    result += text.substr(done, start - done) + (is_harmless ? "" : "***");
    done = start + (is_harmless ? 0 : parts[3].size());
  }
  return result + text.substr(done);
}

}  // namespace

std::string redacted(std::string text) {
  static const std::vector<std::string> values = secrets_in_environment();
  // The first group is kept.
  static const std::array<RE2, 4> shapes = {{
      {R"((://[^/\s:@]*:)[^/\s$]+@)", RE2::Latin1},
      {R"((://)[\w.-]{8,}@)", RE2::Latin1},
      {R"(((?i:\bbearer|authorization\W+(?:basic|token)|wandb login|(?:sshpass|\blogin\b.{0,80}?) -p|\s(?:-u|--user) [\w.@-]+:) ?)[^\s"'$]{6,})",
       RE2::Latin1},
      {R"((^|\W)(?:(?:hf|gh[pousr]|github_pat|wandb_v1|npm)_\w{20,}|(?:glpat|sk|xox[a-z]|pypi|nvapi)-[\w-]{20,})"
       R"(|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{10,}\.[\w-]+\.[\w-]*))",
       RE2::Latin1},
  }};
  for (const std::string& value : values) {
    text = replaced(std::move(text), value, "***");
  }
  for (const RE2& shape : shapes) {
    RE2::GlobalReplace(&text, shape, shape.pattern().ends_with('@') ? R"(\1***@)" : R"(\1***)");
  }
  return without_named_secrets(text);
}

}  // namespace ulpgate::runs

#include "harness/report/styled.h"

#include <fmt/format.h>

#include "harness/base/text.h"

namespace ulpgate {

std::string heading(Verdict verdict) {
  constexpr std::array<std::string_view, 3> words = {"PASS", "INCONCLUSIVE", "FAIL"};
  return std::string(words.at(static_cast<std::size_t>(verdict)));
}

std::string painted(const std::string& line, Verdict verdict, const TextStyle& style) {
  constexpr std::array<int, 3> colours = {32, 33, 31};
  const std::string word = heading(verdict);
  const std::string rest = printable(line.substr(word.size()));
  return (style.colour ? fmt::format("\x1b[1;{}m{}\x1b[0m",
                                     colours.at(static_cast<std::size_t>(verdict)), word)
                       : word) +
         rest + "\n";
}

std::string verdict_table(const std::vector<TableRow>& rows, std::string_view alignment,
                          const std::vector<Verdict>& verdicts, const TextStyle& style) {
  const std::vector<std::string> lines = lay_out(rows, alignment);
  std::string text = lines.front() + "\n";
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    text += painted(lines[i + 1], verdicts[i], style);
  }
  return text;
}

std::string detail(std::string_view label, const std::string& text) {
  return printable(fmt::format("  {:<9} {}", label, text)) + "\n";
}

}  // namespace ulpgate

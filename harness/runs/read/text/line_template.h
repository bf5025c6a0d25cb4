#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ulpgate::runs {

/// The text of one line with its numbers cut out. Nearly every step's line differs from the last in
/// its numbers alone, and laying this over it is several times faster than reading it afresh.
class LineTemplate {
 public:
  LineTemplate() = default;
  /// The numbers that start at the places in `wanted`, which rise, are to be read.
  LineTemplate(std::string_view line, std::span<const std::size_t> wanted);

  /// Whether the line has the same text. If so, `values` are its wanted numbers.
  bool fits(std::string_view line, std::vector<double>& values) const;

 private:
  struct Hole {
    std::string before;
    bool is_wanted;
  };

  std::vector<Hole> holes_;
  std::string ending_;
};

}  // namespace ulpgate::runs

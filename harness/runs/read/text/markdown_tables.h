// Benchmarks that are printed as a Markdown table, as llama-bench and hyperfine do.
#pragma once

#include "harness/runs/run.h"

namespace ulpgate::runs {

class MarkdownTables {
 public:
  /// It must see every line that starts with a bar. Returns whether the line gave a benchmark.
  bool read(std::string_view line);
  [[nodiscard]] const std::vector<Benchmark>& benchmarks() const { return benchmarks_; }

 private:
  void adopt_header();

  std::vector<std::string> previous_;  ///< the cells of the last line
  std::vector<std::string> header_;
  std::map<std::size_t, Meaning> results_;  ///< by column
  std::vector<Benchmark> benchmarks_;
  std::map<std::string, int> counts_;  ///< of rows, by name
};

}  // namespace ulpgate::runs

// What a command declares, and what it is given.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ulpgate::cli {

inline constexpr int exit_pass = 0;
inline constexpr int exit_fail = 1;
inline constexpr int exit_error = 2;
inline constexpr int exit_inconclusive = 3;

struct Option {
  std::string name;
  std::string value;  ///< how the help names it; empty for a switch
  std::string help;
  bool takes_flags = false;  ///< its value is for another program, and may start with "--"
};
using Options = std::vector<Option>;
Options operator+(Options first, const Options& second);

class Arguments {
 public:
  using Values = std::map<std::string, std::vector<std::string>, std::less<>>;
  Arguments(Values values, std::vector<std::string> operands)
      : values_(std::move(values)), operands_(std::move(operands)) {}

  [[nodiscard]] bool has(std::string_view name) const { return values_.contains(name); }
  /// Throws an Error if it was given twice.
  [[nodiscard]] std::optional<std::string> single(std::string_view name) const;
  /// Each value that was given, as it is.
  [[nodiscard]] std::vector<std::string> all(std::string_view name) const;
  /// The items of every comma list that was given, each once.
  [[nodiscard]] std::vector<std::string> list(std::string_view name) const;
  /// The same, except that the name of a file that exists is never cut.
  [[nodiscard]] std::vector<std::string> files(std::string_view name) const;
  /// A list of NAME=VALUE.
  [[nodiscard]] std::map<std::string, std::string, std::less<>> pairs(std::string_view name) const;
  /// Gives these values to the options that have none.
  void fill_in(const Values& defaults) { values_.insert(defaults.begin(), defaults.end()); }
  [[nodiscard]] const std::vector<std::string>& operands() const { return operands_; }

 private:
  [[nodiscard]] std::vector<std::string> items(std::string_view name, bool are_files) const;

  Values values_;
  std::vector<std::string> operands_;
};

struct Subcommand {
  std::string name;
  std::string summary;
  std::string operands;  ///< as the help shows them; empty if it takes none
  Options options;       ///< but --json and --help
  std::string example;
  std::function<int(const Arguments&)> run;
  bool has_json = true;
};

/// Throws an Error that lists the valid flags.
Arguments parse_arguments(const Subcommand& command, const std::vector<std::string>& words);
std::string help_for(const Subcommand& command);

/// --timeout, in seconds.
std::optional<double> read_timeout(const Arguments& arguments);

/// "2%" or "0.02".
std::optional<double> read_share(const Arguments& arguments, const std::string& name);

Subcommand bench_command();

Subcommand doctor_command();
Subcommand golden_command(const std::string& action);
std::vector<Subcommand> history_commands();
Subcommand merge_command();
Subcommand bisect_command();
Subcommand check_command();
Subcommand crosscheck_command();
Subcommand compare_command();
Subcommand init_command();
Subcommand ops_command();
Subcommand selftest_command();
Subcommand simulate_command();
Subcommand judge_command();
Subcommand cases_command();
Subcommand runs_read_command();
Subcommand runs_compare_command();
Subcommand trace_record_command();
Subcommand trace_diff_command();

}  // namespace ulpgate::cli

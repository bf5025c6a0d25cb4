#include "harness/check/compare/compare_files.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <ranges>

#include "harness/base/error.h"
#include "harness/base/strings.h"
#include "harness/base/text.h"
#include "harness/check/compare/compare_names.h"
#include "harness/check/compare/dump_folders.h"
#include "harness/check/files/problem_file.h"
#include "harness/tensor/formats/read.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

namespace fs = std::filesystem;

/// A nameless tensor stands for the other file's only one, or else for its `out`.
void lend_name(TensorFile& file, const TensorFile& other) {
  if (file.holds("") && !other.tensors.empty() &&
      (other.tensors.size() == 1 || other.holds(output_name))) {
    auto node = file.tensors.extract("");
    node.key() = other.tensors.size() == 1 ? other.tensors.begin()->first : output_name;
    std::ranges::replace(file.order, std::string(), node.key());
    file.tensors.insert(std::move(node));
  }
}

/// `file`'s tensor `name`, as the output of the op whose inputs `inputs` holds.
CaseResult judge_side(TensorFile inputs, const TensorFile& file, const std::string& name,
                      const CompareRequest& request) {
  const Op& op = only_op(inputs, request.op);
  require_attributes(request.settings, {&op});
  inputs.tensors[output_name] = file.stored(name);
  Problem problem = read_problem(inputs, op, request.settings);
  const Tensors outputs = read_outputs(inputs, problem);
  CaseResult result = start_result(problem, {});
  result.file = file.path;
  result.take(OutputJudges(problem, {}).judge({*outputs.find(output_name)}));
  return result;
}

/// `prefix` names the file within a folder.
std::string name_in_report(const std::string& prefix, const std::string& name, const Path& file) {
  if (prefix.empty()) {
    return name.empty() ? file.stem().string() : name;
  }
  return name.empty() ? prefix : prefix + ":" + name;
}

class Comparer {
 public:
  explicit Comparer(const CompareRequest& request) : request_(request) {
    results_.ulp = request.ulp;
    if (!request.inputs.empty()) {
      inputs_ = read_tensor_file(request.inputs, request.raw);
    }
  }

  ComparedFiles run() && {
    const bool are_folders = fs::is_directory(request_.expected);
    if (!are_folders) {
      add_pair("", request_.expected, request_.actual);
    } else if (fs::is_directory(request_.actual)) {
      add_folders();
    } else {
      throw Error(request_.actual.string() + " is not a folder, and " + request_.expected.string() +
                  " is");
    }
    if (results_.ignored.empty() && std::ranges::none_of(results_.items, &Compared::is_tensor)) {
      throw Error(request_.expected.string() + " and " + request_.actual.string() +
                  " hold no tensor");
    }
    note_unread("Labels that differ, and do not count", labels_);
    return std::move(results_);
  }

 private:
  void note_unread(std::string_view what, const std::vector<std::string>& names) {
    constexpr std::size_t max_listed = 8;
    if (!names.empty()) {
      results_.notes.push_back(fmt::format(
          "{}: {}{}.", what, join(std::views::take(names, max_listed)),
          names.size() > max_listed ? fmt::format(" and {} more", names.size() - max_listed) : ""));
    }
  }

  /// A pattern that names a dict, a group or a file covers all that is in it.
  bool ignores(const std::string& shown, const std::string& name) {
    for (const std::string& pattern : request_.ignore) {
      for (const std::string& each : {pattern, pattern + "[.:@/]*"}) {
        if (fnmatch(each.c_str(), shown.c_str(), 0) == 0 ||
            fnmatch(each.c_str(), name.c_str(), 0) == 0) {
          results_.ignored.push_back({shown, "--ignore " + pattern});
          return true;
        }
      }
    }
    return false;
  }

  void add_folders() {
    const DumpFolders folders = pair_folders(request_.expected, request_.actual);
    results_.is_in_order_of_saving = folders.is_in_order_of_saving;
    for (const FilePair& pair : folders.dumps) {
      if (!ignores(pair.name, (pair.actual.empty() ? pair.expected : pair.actual).filename())) {
        add_pair(pair.name, pair.expected, pair.actual);
      }
    }
    for (const auto& [name, expected, actual] : folders.unknown) {
      if (ignores(name, name)) {
        continue;
      }
      Compared& item = results_.items.emplace_back(Compared{.name = name, .is_tensor = false});
      if (!fs::is_regular_file(expected) || !fs::is_regular_file(actual) ||
          view_of(map_file(expected)) != view_of(map_file(actual))) {
        item.verdict = Verdict::inconclusive;
        item.reason = expected.empty() || actual.empty()
                          ? "this file is on one side alone, and is no tensor file"
                          : "these files differ, and are no tensor files";
      }
    }
    note_unread("Not read, since they are logs, notes or code", folders.documents);
  }

  void add_pair(const std::string& prefix, const Path& expected_path, const Path& actual_path) {
    const auto read = [&](const Path& path) {
      return path.empty() && !prefix.empty() ? TensorFile() : read_tensor_file(path, request_.raw);
    };
    TensorFile expected = read(expected_path);
    TensorFile actual = read(actual_path);
    lend_name(expected, actual);
    lend_name(actual, expected);
    if (expected.order.empty() && actual.order.empty() && expected.tensors.size() > 1) {
      results_.is_in_order_of_saving = false;
    }
    const bool is_lone = expected.path.empty() || actual.path.empty();
    int tensors = 0;
    std::vector<std::pair<std::string, std::size_t>> differing;
    for (const std::string& name : names_in(expected, actual)) {
      const std::string shown = name_in_report(prefix, name, actual_path);
      if (ignores(shown, name)) {
        continue;
      }
      Compared item = compare_named(name, expected, actual, request_.ulp);
      item.name = shown;
      if (!is_lone && is_label(name, expected, actual)) {
        if (item.verdict != Verdict::pass) {
          labels_.push_back(shown);
        }
        continue;
      }
      tensors += item.is_tensor ? 1 : 0;
      if (item.verdict == Verdict::fail && item.reason.empty()) {
        differing.emplace_back(name, results_.items.size());
      }
      results_.items.push_back(std::move(item));
    }
    // If an input differs too, the two outputs answer different questions.
    if (differing.size() == 1 && (differing[0].first == output_name || tensors == 1)) {
      judge_both(expected, actual, differing[0].first, results_.items[differing[0].second]);
    }
  }

  void judge_both(const TensorFile& expected, const TensorFile& actual, const std::string& name,
                  Compared& row) {
    const auto inputs_for = [&](const TensorFile& own, const TensorFile& other) {
      return inputs_.value_or(own.tensors.size() >= other.tensors.size() ? own : other);
    };
    try {
      const CaseResult first = judge_side(inputs_for(expected, actual), expected, name, request_);
      const CaseResult second = judge_side(inputs_for(actual, expected), actual, name, request_);
      if (first.attributes == second.attributes) {
        row.judged = {first, second};
      } else {
        results_.notes.push_back("The two sides of " + row.name + " give the op other attributes.");
      }
    } catch (const Error&) {
      // Most dumps hold no op's inputs, which is an error only if the user says that they do.
      if (inputs_ || request_.op != nullptr) {
        throw;
      }
    }
  }

  const CompareRequest& request_;
  std::optional<TensorFile> inputs_;
  ComparedFiles results_;
  std::vector<std::string> labels_;
};

}  // namespace

ComparedFiles compare_files(const CompareRequest& request) {
  return Comparer(request).run();
}

}  // namespace ulpgate

#include "harness/check/compare_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "harness/base/error.h"
#include "harness/base/text.h"
#include "harness/check/problem_file.h"
#include "harness/tensor/read.h"
#include "harness/verdict/judge.h"

namespace ulpgate {
namespace {

namespace fs = std::filesystem;

struct NaturalOrder {
  bool operator()(const std::string& a, const std::string& b) const {
    return is_naturally_before(a, b);
  }
};

/// The dumps under a folder, by their paths in it without the extension, so that formats may
/// differ.
std::map<std::string, Path> dumps_in(const Path& folder, std::vector<std::string>& notes) {
  std::multimap<std::string, Path> by_stem;
  std::set<std::string> others;
  for (const auto& entry :
       fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink)) {
    const Path name = entry.path().lexically_relative(folder);
    const auto is_litter = [](const Path& part) { return part.native().starts_with('.'); };
    if (entry.is_directory() || std::ranges::any_of(name, is_litter)) {
      continue;
    }
    if (is_tensor_file_name(name)) {
      by_stem.emplace(Path(name).replace_extension(), name);
    } else {
      others.insert(name);
    }
  }
  if (by_stem.empty()) {
    throw Error(folder.string() + ": it holds no .safetensors, .npy, .npz, .h5 or .pt file");
  }
  if (!others.empty()) {
    notes.push_back(fmt::format("Not read in {}: {} with other extensions, such as {}.",
                                folder.string(), counted(std::ssize(others), "file"),
                                *others.begin()));
  }
  std::map<std::string, Path> dumps;
  for (const auto& [stem, name] : by_stem) {
    dumps[by_stem.count(stem) == 1 ? stem : name.string()] = folder / name;
  }
  return dumps;
}

/// A nameless tensor stands for the other file's only one, or else for its `out`.
void lend_name(TensorFile& file, const TensorFile& other) {
  if (file.holds("") && !other.tensors.empty() &&
      (other.tensors.size() == 1 || other.holds(output_name))) {
    auto node = file.tensors.extract("");
    node.key() = other.tensors.size() == 1 ? other.tensors.begin()->first : output_name;
    file.tensors.insert(std::move(node));
  }
}

ComparedTensor compare_named(const std::string& name, const TensorFile& expected,
                             const TensorFile& actual, std::optional<double> ulp) {
  ComparedTensor row;
  for (const auto& [file, dtype] :
       {std::pair(&expected, &row.expected_dtype), {&actual, &row.actual_dtype}}) {
    if (file->holds(name)) {
      *dtype = file->tensors.at(name).dtype.name;
      row.shape = file->tensors.at(name).shape;
      row.comparison.elements = file->tensors.at(name).size();
    }
  }
  if (!row.is_on_both_sides()) {
    row.comparison.mismatches = row.comparison.elements;
    row.comparison.max_ulp = infinity;
    return row;
  }
  const StoredTensor& ours = expected.stored(name);
  const StoredTensor& theirs = actual.stored(name);
  if (ours.shape != theirs.shape) {
    throw Error(fmt::format("{}: {} has shape {}, but in {} it has {}", actual.path.string(),
                            tensor_phrase(name), to_string(theirs.shape), expected.path.string(),
                            to_string(ours.shape)));
  }
  row.comparison = compare_tensors(ours, theirs, ulp);
  return row;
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
  result.take(Panel(problem, {}).judge({*outputs.find(output_name)}));
  return result;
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
    if (results_.tensors.empty()) {
      throw Error(request_.expected.string() + " and " + request_.actual.string() +
                  " hold no tensor");
    }
    return std::move(results_);
  }

 private:
  void add_folders() {
    std::map<std::string, std::pair<Path, Path>, NaturalOrder> pairs;
    for (const auto& [name, path] : dumps_in(request_.expected, results_.notes)) {
      pairs[name].first = path;
    }
    for (const auto& [name, path] : dumps_in(request_.actual, results_.notes)) {
      pairs[name].second = path;
    }
    for (const auto& [name, paths] : pairs) {
      add_pair(name, paths.first, paths.second);
    }
  }

  void add_pair(const std::string& prefix, const Path& expected_path, const Path& actual_path) {
    const auto read = [&](const Path& path) {
      return path.empty() && !prefix.empty() ? TensorFile() : read_tensor_file(path, request_.raw);
    };
    TensorFile expected = read(expected_path);
    TensorFile actual = read(actual_path);
    lend_name(expected, actual);
    lend_name(actual, expected);
    std::set<std::string, NaturalOrder> names;
    for (const TensorFile* file : {&expected, &actual}) {
      for (const auto& [name, tensor] : file->tensors) {
        names.insert(name);
      }
    }
    const std::size_t start = results_.tensors.size();
    std::vector<std::pair<std::string, std::size_t>> differing;
    for (const std::string& name : names) {
      ComparedTensor& row =
          results_.tensors.emplace_back(compare_named(name, expected, actual, request_.ulp));
      row.name = fmt::format("{}{}{}", prefix, prefix.empty() || name.empty() ? "" : ":", name);
      row.name = row.name.empty() ? actual_path.stem().string() : row.name;
      if (row.is_on_both_sides() && !row.passes()) {
        differing.emplace_back(name, results_.tensors.size() - 1);
      }
    }
    // If an input differs too, the two outputs answer different questions.
    if (differing.size() == 1 &&
        (differing[0].first == output_name || results_.tensors.size() == start + 1)) {
      judge_both(expected, actual, differing[0].first, results_.tensors[differing[0].second]);
    }
  }

  void judge_both(const TensorFile& expected, const TensorFile& actual, const std::string& name,
                  ComparedTensor& row) {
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
};

}  // namespace

ComparedFiles compare_files(const CompareRequest& request) {
  return Comparer(request).run();
}

}  // namespace ulpgate

#include "harness/trace/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/crc.hpp>
#include <cmath>

#include "harness/base/format_version.h"
#include "harness/base/json_text.h"
#include "harness/base/strings.h"
#include "harness/results/json_values.h"

namespace ulpgate::trace {
namespace {

namespace fs = std::filesystem;
using json::Json;

/// The work on calls recurses.
constexpr int max_nesting = 500;

class ProcessReader {
 public:
  ProcessReader(Path file, Process& process) : file_(std::move(file)), process_(process) {}

  void read() {
    const Path values = Path(file_).replace_extension(".f32");
    process_.values = fs::exists(values) ? map_file(values) : MappedFile();
    process_.cut = "its process was killed, or still runs";
    const MappedFile lines = map_file(file_);
    std::string_view rest = view_of(lines);
    // A last line with no end is one that a kill has cut.
    for (std::size_t number = 1, end = 0; (end = rest.find('\n')) != std::string_view::npos;
         ++number, rest.remove_prefix(end + 1)) {
      try {
        const Json line = parse_json<Json>(rest.substr(0, end));
        number == 1 ? read_head(line) : read_line(line);
      } catch (const std::exception& error) {
        if (number == 1) {
          throw Error(fmt::format("{} is no part of a trace: {}", file_.string(), error.what()));
        }
        process_.cut = fmt::format("line {} of {} is damaged: {}", number,
                                   file_.filename().string(), error.what());
        break;
      }
    }
    for (auto& [caller, waiting] : waiting_) {
      for (Call* call : waiting.calls) {
        call->lacks_caller = true;
        process_.steps.back().script.children.push_back(call);
      }
    }
  }

 private:
  /// A call is written when it ends, and so after those that it makes.
  struct Waiting {
    std::vector<Call*> calls;
    int nesting = 0;
  };

  void read_head(const Json& line) {
    if (line.at("format") != format_version) {
      throw unknown_version(file_, line.at("format").dump(), format_version);
    }
    process_.rank = line.at("rank");
    process_.ranks = line.at("ranks");
  }

  void read_line(const Json& line) {
    if (line.contains("tensor")) {
      read_tensor(line);
    } else if (line.contains("end")) {
      const std::string reason = line.at("end");
      process_.cut = reason == "exit" || reason == "steps" ? "" : reason;
    } else if (line.contains("call")) {
      read_call(line, step_of(line));
    } else if (line.contains("backward")) {
      last_backward_ = line.at("backward");
      step_of(line).backwards.push_back({last_backward_, ports(line.at("losses")),
                                         ports(line.at("labels")), line.at("scale"),
                                         line.at("partial")});
    } else if (line.contains("gradients")) {
      Call& call = process_.calls.at(line.at("gradients"));
      call.gradients[last_backward_] = boundary(line);
      call.nodes = line.at("nodes");
      call.has_redrawn |= line.at("redrawn").get<bool>();
    } else {
      read_update(line, step_of(line).updates);
    }
  }

  void read_update(const Json& line, std::vector<Update>& updates) {
    const Json& gradient = line.at("gradient");
    const Summary* before = tensor(line.at("before"));
    const Summary* after = tensor(line.at("after"));
    const Update made{line.at("time"),
                      line.at("update"),
                      line.at("settings"),
                      before,
                      gradient.is_null() ? nullptr : tensor(gradient),
                      after};
    const auto [known, is_new] =
        updated_.try_emplace({line.at("step"), line.at("update")}, updates.size());
    if (is_new) {
      updates.push_back(made);
    }
    updates[known->second].after = after;
  }

  Step& step_of(const Json& line) {
    const std::size_t number = line.at("step");
    return number == process_.steps.size() ? process_.steps.emplace_back()
                                           : process_.steps.at(number);
  }

  void read_tensor(const Json& line) {
    Summary summary{line.at("tensor"),
                    line.at("dtype"),
                    line.at("shape"),
                    1,
                    line.at("rms"),
                    line.at("low"),
                    line.at("high"),
                    line.at("nans"),
                    line.at("infinities"),
                    {},
                    {}};
    for (const std::int64_t size : summary.shape) {
      summary.elements *= static_cast<double>(size);
    }
    const std::span all(reinterpret_cast<const float*>(process_.values.data.get()),
                        process_.values.size / sizeof(float));
    const std::size_t start = line.at("start");
    const std::size_t count = line.at("count");
    if (start > all.size() || count > std::min(all.size() - start, 2 * buckets)) {
      throw Error("its values are missing");
    }
    boost::crc_32_type crc;
    crc.process_bytes(all.subspan(start).data(), count * sizeof(float));
    if (crc.checksum() != line.at("crc")) {
      throw Error("the other file has other values than it was written with");
    }
    summary.sketch = all.subspan(start, std::min(count, buckets));
    summary.sample =
        count > buckets ? all.subspan(start + buckets, count - buckets) : summary.sketch;
    process_.tensors.try_emplace(summary.hash, summary);
  }

  [[nodiscard]] const Summary* tensor(const Json& hash) const { return &process_.tensors.at(hash); }

  [[nodiscard]] Ports ports(const Json& hashes) const {
    Ports found;
    for (const auto& [name, hash] : hashes.items()) {
      found.push_back({name, tensor(hash)});
    }
    return found;
  }

  [[nodiscard]] Boundary boundary(const Json& line) const {
    return {ports(line.at("inputs")), ports(line.at("outputs")), ports(line.at("weights"))};
  }

  void read_call(const Json& line, Step& step) {
    const Json& precision = line.at("precision");
    Call made{line.at("call"),
              line.at("ended"),
              line.at("module"),
              line.at("class"),
              line.at("settings"),
              precision.is_null() ? "" : precision,
              line.at("random").at(0),
              line.at("random").at(1),
              line.at("nodes"),
              line.at("compiled"),
              false,
              false,
              boundary(line),
              line.at("constant").at("inputs"),
              line.at("constant").at("outputs"),
              {},
              {}};
    const auto within = waiting_.extract(made.started);
    const int nesting = within ? within.mapped().nesting + 1 : 1;
    if (nesting > max_nesting || process_.calls.contains(made.started)) {
      throw Error("its call is repeated, or nested past the limit of 500 levels");
    }
    if (within) {
      made.children.assign(within.mapped().calls.begin(), within.mapped().calls.end());
    }
    Call& call = process_.calls[made.started] = made;
    if (line.at("parent").is_null()) {
      step.script.children.push_back(&call);
    } else {
      Waiting& waiting = waiting_[line.at("parent")];
      waiting.calls.push_back(&call);
      waiting.nesting = std::max(waiting.nesting, nesting);
    }
  }

  Path file_;
  Process& process_;
  std::map<Time, Waiting> waiting_;
  std::map<std::pair<std::size_t, std::string>, std::size_t> updated_;  ///< by step and weight
  Time last_backward_ = 0;
};

}  // namespace

bool Summary::is_real() const {
  return contains(dtype, "float") || dtype.starts_with("complex");
}

double Summary::norm() const {
  return rms * std::sqrt(elements);
}

const Summary* find(const Ports& ports, const std::string& name) {
  const auto found = std::ranges::find(ports, name, &Port::name);
  return found == ports.end() ? nullptr : found->tensor;
}

Trace read_trace(const Path& folder) {
  if (!fs::is_directory(folder)) {
    throw Error(folder.string() + " is no folder. Name one that `trace record --out` has made.");
  }
  Trace trace;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string stem = entry.path().stem();
    if (stem.starts_with("rank") && entry.path().extension() == ".jsonl") {
      ProcessReader(entry.path(), trace[stem]).read();
    }
  }
  if (trace.empty() && !fs::is_empty(folder)) {
    throw Error(folder.string() + " is no trace: it has no file such as rank0.jsonl");
  }
  return trace;
}

}  // namespace ulpgate::trace

// What a PyTorch function's budget is made with: the arithmetics that replay its steps, and the
// record of their results.
#include <algorithm>
#include <mutex>

#include "harness/check/names.h"
#include "harness/check/result.h"
#include "harness/python/bindings/bindings.h"
#include "harness/verdict/budget/recording.h"

namespace ulpgate::python {
namespace {

using namespace nb::literals;

template <std::size_t Rank>
using Values = nb::ndarray<double, nb::ndim<Rank>, nb::c_contig, nb::device::cpu>;

std::span<double> span_of(const Values<1>& values) {
  return {values.data(), values.size()};
}

Array array_of(const double* values, std::size_t rows, std::size_t cols) {
  Array result(static_cast<Index>(rows), static_cast<Index>(cols));
  std::copy_n(values, result.size(), result.data());
  return result;
}

/// One run of a function's steps, on buffers that Python owns.
class Steps {
 public:
  /// Exact. It comes first, and the others are made from it.
  explicit Steps(bool allows_tf32) : survey_(std::make_shared<ExactRun>(Care::full)) {
    require_blas();
    if (allows_tf32) {
      roundings_.points.emplace(tf32_point);
    }
  }

  [[nodiscard]] Steps replay(ReplayKind kind, std::size_t number) const {
    Steps next = *this;
    if (kind == ReplayKind::noisy) {
      next.rounded_ = std::make_shared<Noise>(*survey_, roundings_, number, 0);
    } else if (kind == ReplayKind::drifted) {
      next.rounded_ = std::make_shared<Drift>(*survey_, roundings_, drift_directions(number));
    } else {
      next.rounded_ = std::make_shared<Rounded>(*survey_, roundings_);
    }
    return next;
  }

  void fp32(const Values<1>& z, double units) {
    disturb(z.data(), z.size(), 1, layout(Format::fp32),
            [&](const Array& part) { return rounded_->fp32(part, units); });
  }

  void cast(const Values<2>& z, const std::string& dtype, bool is_scaled) {
    const Layout format = layout(dtype_named(dtype));
    disturb(z.data(), z.shape(0), z.shape(1), format, [&](const Array& part) {
      return rounded_->cast(part, format, is_scaled ? Scale::unknown : Scale::known);
    });
  }

  /// out[i] = a[i] b[i]ᵀ.
  void dot(const Values<3>& a, const Values<3>& b, const Values<3>& out) {
    const auto member = [](const Values<3>& all, std::size_t i) {
      return all.data() + i * all.shape(1) * all.shape(2);
    };
    as_one_step(a.shape(0), [&](std::size_t i) {
      const Array result = arithmetic().dot(array_of(member(a, i), a.shape(1), a.shape(2)),
                                            array_of(member(b, i), b.shape(1), b.shape(2)));
      std::copy_n(result.data(), result.size(), member(out, i));
    });
  }

  void row_sum(const Values<2>& a, const Values<1>& out) {
    const Array result = arithmetic().row_sum(array_of(a.data(), a.shape(0), a.shape(1)));
    std::copy_n(result.data(), result.size(), out.data());
  }

 private:
  [[nodiscard]] Arithmetic& arithmetic() const {
    return rounded_ ? static_cast<Arithmetic&>(*rounded_) : *survey_;
  }

  void as_one_step(std::size_t parts, const std::function<void(std::size_t)>& take) {
    const int step = rounded_ ? rounded_->steps() : 0;
    for (std::size_t part = 0; part < parts; ++part) {
      if (rounded_) {
        rounded_->resume(step);
      }
      take(part);
    }
  }

  /// In place, and a few rows at a time, so as to stay in the cache.
  void disturb(double* z, std::size_t rows, std::size_t cols, const Layout& format,
               const std::function<Array(const Array&)>& change) {
    const std::size_t height = std::max<std::size_t>(4096 / cols, 1);
    as_one_step(rounded_ ? (rows + height - 1) / height : 0, [&](std::size_t part) {
      double* first = z + part * height * cols;
      const Array result = change(array_of(first, std::min(height, rows - part * height), cols));
      for (Index i = 0; i < result.size(); ++i) {
        // Masks add the lowest value of a dtype, which noise must not push over the edge.
        if (!std::isnan(result[i]) || !std::isfinite(round_to(format, first[i]))) {
          first[i] = result[i];
        }
      }
    });
  }

  std::shared_ptr<ExactRun> survey_;
  Roundings roundings_;
  std::shared_ptr<Rounded> rounded_;
};

/// Threads may share one.
struct SharedRecording {
  SharedRecording(const std::string& dtype, const Shape& shape, const Values<1>& reference)
      : recording(dtype_named(dtype), shape, span_of(reference)) {}

  Recording recording;
  std::mutex mutex;
};

Judgement judge(SharedRecording& shared, const StoredTensor& out, std::optional<double> ulp) {
  const std::scoped_lock lock(shared.mutex);
  return shared.recording.judge(copy_of(out), ulp, /*was_filled=*/true);
}

/// Results point to their op for as long as they live.
const Op& op_called(const std::string& name) {
  static std::map<std::string, Op> ops;
  Op& op = ops[name];
  op.name = name;
  return op;
}

/// Gathers the results of one function against one reference.
struct Findings {
  Findings(const std::string& name, const std::string& reference, const Target& target,
           const Rule& rule) {
    results.is_from_python = true;
    results.rule = rule;
    results.targets = {target};
    common.kernel = name;
    common.op = &op_called(reference);
    common.device = target.device();
    common.arch = target.arch;
    common.contract = rule.allow;
    common.contract.emplace("its own casts");
  }

  void add(const std::string& name, const std::string& dtype, const std::string& inputs,
           const std::string& output, const std::optional<Judgement>& judgement,
           const Names& faults, const Names& doubts, const std::map<std::string, bool>& properties,
           const std::string& saved) {
    CaseResult& result = results.cases.emplace_back(common);
    result.name = name;
    result.dtype = dtype_named(dtype);
    result.inputs = inputs;
    result.output = output;
    result.judgement = judgement;
    result.saved = saved;
    for (const std::string& fault : faults) {
      result.objections.push_back({Verdict::fail, fault});
    }
    for (const std::string& doubt : doubts) {
      result.objections.push_back({Verdict::inconclusive, doubt});
    }
    for (const auto& [property, holds] : properties) {
      result.properties[property_named(property)] = holds;
    }
  }

  Results results;
  CaseResult common;
};

}  // namespace

void bind_replaying(nb::module_& module) {
  module.attr("noise_replays") = noise_replays;
  module.attr("drift_replays") = drift_replays;
  nb::enum_<ReplayKind>(module, "ReplayKind")
      .value("noisy", ReplayKind::noisy)
      .value("drifted", ReplayKind::drifted)
      .value("permitted", ReplayKind::permitted);
  nb::class_<Steps>(module, "Steps")
      .def(nb::init<bool>(), "allows_tf32"_a)
      .def("replay", &Steps::replay, "kind"_a, "number"_a)
      .def("fp32", &Steps::fp32, "z"_a.noconvert(), "units"_a, WithoutGil())
      .def("cast", &Steps::cast, "z"_a.noconvert(), "dtype"_a, "is_scaled"_a, WithoutGil())
      .def("dot", &Steps::dot, "a"_a, "b"_a, "out"_a.noconvert(), WithoutGil())
      .def("row_sum", &Steps::row_sum, "a"_a, "out"_a.noconvert(), WithoutGil());
  nb::class_<Judgement>(module, "Judgement").def_prop_ro("verdict", [](const Judgement& judgement) {
    return std::string(name_of(judgement.verdict));
  });
  nb::class_<SharedRecording>(module, "Recording")
      .def(nb::init<const std::string&, const Shape&, const Values<1>&>(), "dtype"_a, "shape"_a,
           "reference"_a)
      .def(
          "add",
          [](SharedRecording& shared, ReplayKind kind, const Values<1>& values) {
            shared.recording.add(kind, span_of(values));
          },
          WithoutGil())
      .def("judge", &judge, "out"_a, "ulp"_a.none(), WithoutGil());
  nb::class_<Findings>(module, "Findings")
      .def(nb::init<const std::string&, const std::string&, const Target&, const Rule&>(), "name"_a,
           "reference"_a, "target"_a, "rule"_a)
      .def("add", &Findings::add, "name"_a, "dtype"_a, "inputs"_a, "output"_a, "judgement"_a.none(),
           "faults"_a, "doubts"_a, "properties"_a, "saved"_a)
      .def("note", [](Findings& findings,
                      const std::string& note) { findings.results.notes.push_back(note); })
      .def("leave_unchecked",
           [](Findings& findings, const std::string& what, const std::string& reason) {
             findings.results.not_run.push_back({what, reason});
           })
      .def_ro("results", &Findings::results);
}

}  // namespace ulpgate::python

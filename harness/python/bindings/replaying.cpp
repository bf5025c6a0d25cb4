// What a PyTorch function's budget is made with: the arithmetics that replay its steps, and the
// record of their results.
#include <algorithm>
#include <mutex>
#include <numeric>

#include "harness/check/names.h"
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
  Steps() : survey_(std::make_shared<ExactRun>(Care::full)) { require_blas(); }

  [[nodiscard]] Steps replay(ReplayKind kind, std::size_t number) const {
    Steps next = *this;
    next.rounded_ = arithmetic_for({kind, number}, *survey_, 0);
    return next;
  }

  /// For the sums and products that follow.
  void allow(const Names& points, const std::string& storage) {
    use({dtype_named(storage), {points.begin(), points.end()}});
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

  /// out[i] = a[i] b[i]ᵀ. One that `is_short` may be summed in fp8's short accumulators.
  void dot(const Values<3>& a, const Values<3>& b, const Values<3>& out, bool is_short) {
    as_one_step(a.shape(0), [&](std::size_t i) {
      const Array left = array_of(member(a, i), a.shape(1), a.shape(2));
      const Array right = array_of(member(b, i), b.shape(1), b.shape(2));
      const Array result = is_short ? arithmetic().short_dot(left, right, left.cols())
                                    : arithmetic().dot(left, right);
      std::copy_n(result.data(), result.size(), member(out, i));
    });
  }

  void row_sum(const Values<2>& a, const Values<1>& out) {
    const Array result = arithmetic().row_sum(array_of(a.data(), a.shape(0), a.shape(1)));
    std::copy_n(result.data(), result.size(), out.data());
  }

  /// One output of a built-in op, which may round to `storage` wherever its contract says, with
  /// points added and taken away. Each tensor is a stack of groups of rows, such as heads.
  void formula(const std::string& name, const std::string& output,
               const std::map<std::string, Values<3>>& inputs,
               const std::map<std::string, AttributeValue>& attributes, const std::string& storage,
               const Names& added, const Names& taken, const Values<3>& out) {
    const Op& form = *find_form(op_named(name), {backward_feature});
    const std::vector<const Op*> outputs = form.outputs();
    const Op& op = **std::ranges::find(outputs, output, &Op::output);
    Slice slice{{}, {attributes.begin(), attributes.end()}, std::vector<Index>(out.shape(1))};
    std::iota(slice.positions.begin(), slice.positions.end(), 0);
    const Input& first = form.inputs.front();
    slice.sizes[first.dimensions.end()[-2]] = static_cast<Index>(inputs.at(first.name).shape(1));
    Points allowed = default_points(form);
    allowed.insert(added.begin(), added.end());
    for (const std::string& point : taken) {
      allowed.erase(point);
    }
    use(noisiest_roundings(form, dtype_named(storage), allowed));
    as_one_step(out.shape(0), [&](std::size_t i) {
      for (const auto& [input, values] : inputs) {
        slice.inputs[input] = array_of(member(values, i), values.shape(1), values.shape(2));
      }
      const Array result = op.formula(arithmetic(), slice);
      std::copy_n(result.data(), result.size(), member(out, i));
    });
  }

 private:
  static double* member(const Values<3>& all, std::size_t i) {
    return all.data() + i * all.shape(1) * all.shape(2);
  }

  void use(const Roundings& roundings) {
    if (rounded_) {
      rounded_->set_roundings(roundings);
    }
  }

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
  std::shared_ptr<Rounded> rounded_;
};

/// Threads may share one.
struct SharedRecording {
  SharedRecording(const std::string& dtype, const Shape& shape, const Values<1>& reference,
                  bool saturates, const std::string& cache)
      : recording(dtype_named(dtype), shape, span_of(reference), saturates, cache) {}

  Recording recording;
  std::mutex mutex;
};

Judgement judge(SharedRecording& shared, const StoredTensor& out, std::optional<double> ulp) {
  const std::scoped_lock lock(shared.mutex);
  return shared.recording.judge(copy_of(out), ulp, /*was_filled=*/true);
}

}  // namespace

void bind_replaying(nb::module_& module) {
  module.attr("noise_replays") = noise_replays;
  module.attr("drift_replays") = drift_replays;
  module.attr("half_ulps") = std::map<std::string, double>{{"basic", half_ulps::basic},
                                                           {"function", half_ulps::function},
                                                           {"composite", half_ulps::composite},
                                                           {"argument", half_ulps::argument}};
  nb::enum_<Verdict>(module, "Verdict")
      .value("passed", Verdict::pass)
      .value("inconclusive", Verdict::inconclusive)
      .value("failed", Verdict::fail);
  nb::enum_<ReplayKind>(module, "ReplayKind")
      .value("noisy", ReplayKind::noisy)
      .value("drifted", ReplayKind::drifted)
      .value("permitted", ReplayKind::permitted)
      .value("lossy", ReplayKind::lossy);
  nb::class_<Steps>(module, "Steps")
      .def(nb::init<>())
      .def("allow", &Steps::allow, "points"_a, "storage"_a)
      .def("replay", &Steps::replay, "kind"_a, "number"_a)
      .def("fp32", &Steps::fp32, "z"_a.noconvert(), "units"_a, WithoutGil())
      .def("cast", &Steps::cast, "z"_a.noconvert(), "dtype"_a, "is_scaled"_a, WithoutGil())
      .def("dot", &Steps::dot, "a"_a, "b"_a, "out"_a.noconvert(), "is_short"_a, WithoutGil())
      .def("formula", &Steps::formula, "op"_a, "output"_a, "inputs"_a, "attributes"_a, "storage"_a,
           "added"_a, "taken"_a, "out"_a.noconvert(), WithoutGil())
      .def("row_sum", &Steps::row_sum, "a"_a, "out"_a.noconvert(), WithoutGil());
  nb::class_<Judgement>(module, "Judgement")
      .def(nb::new_([](Verdict verdict, const std::string& reason) {
        Judgement judgement;
        judgement.verdict = verdict;
        judgement.reason = reason;
        return judgement;
      }))
      .def_rw("verdict", &Judgement::verdict)
      .def_prop_ro("is_below_noise",
                   [](const Judgement& each) { return each.doubt == Doubt::below_noise; })
      .def_rw("reason", &Judgement::reason)
      .def_prop_ro("budget_used", [](const Judgement& each) { return each.budget.used(); });
  nb::class_<SharedRecording>(module, "Recording")
      .def(nb::init<const std::string&, const Shape&, const Values<1>&, bool, const std::string&>(),
           "dtype"_a, "shape"_a, "reference"_a, "saturates"_a, "cache"_a)
      .def_prop_ro("is_ready",
                   [](const SharedRecording& shared) { return shared.recording.is_ready(); })
      .def("narrow_to",
           [](SharedRecording& shared, const Rows& rows, const std::vector<double>& row_noise) {
             shared.recording.narrow_to(rows, row_noise);
           })
      .def(
          "add",
          [](SharedRecording& shared, ReplayKind kind, const Values<1>& values) {
            shared.recording.add(kind, span_of(values));
          },
          WithoutGil())
      .def("judge", &judge, "out"_a, "ulp"_a.none(), WithoutGil());
}

}  // namespace ulpgate::python

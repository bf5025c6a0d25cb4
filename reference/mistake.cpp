#include "reference/mistake.h"

#include <algorithm>
#include <utility>

#include "reference/arithmetic/replay.h"

namespace ulpgate {
namespace {

constexpr std::array<Index, 6> usual_tiles = {4, 8, 16, 32, 64, 128};

/// Another arithmetic, with a mistake's changes made before it sees each named value.
class Mistaken final : public Arithmetic {
 public:
  Mistaken(Arithmetic& inner, const Mistake& mistake, Slice seen)
      : inner_(inner), mistake_(mistake), seen_(std::move(seen)) {}

  Array fp32(const Array& z, double units) override { return inner_.fp32(z, units); }
  Array short_dot(const Array& a, const Array& b, Index span) override {
    return inner_.short_dot(a, b, span);
  }
  Array row_sum(const Array& a) override {
    const Array sum = inner_.row_sum(a);
    const std::optional<NarrowAccumulator>& narrow = mistake_.accumulator;
    return narrow && !narrow->is_for_products
               ? sum + error_of(*narrow, a, Array(1, a.cols(), 1), Terms::along_rows)
               : sum;
  }
  Array mark(std::string_view name, const Array& z) override {
    const auto change = mistake_.changes.find(name);
    const Array held = change == mistake_.changes.end() ? z : change->second(z, seen_);
    return seen_.inputs[std::string(name)] = held;
  }

 protected:
  Array multiplied(const Array& a, const Array& b, Terms terms) override {
    const auto change = mistake_.changes.find(tf32_point);
    const bool is_changed = change != mistake_.changes.end();
    const Array left = is_changed ? change->second(a, seen_) : a;
    const Array right = is_changed ? change->second(b, seen_) : b;
    const Array sum =
        terms == Terms::along_rows ? inner_.dot(left, right) : inner_.matmul(left, right);
    const std::optional<NarrowAccumulator>& narrow = mistake_.accumulator;
    return narrow && narrow->is_for_products ? sum + error_of(*narrow, left, right, terms) : sum;
  }
  Array stored(std::string_view point, const Array& z, Scale scale) override {
    return inner_.store(point, mark(point, z), scale);
  }

 private:
  Arithmetic& inner_;
  const Mistake& mistake_;
  Slice seen_;
};

double half_ulp_nearer_zero(const Layout& format, double x) {
  // Below a power of two the values are closer, so it must not be passed.
  const double ulp = ulp_at(format, x);
  const double lowest = ulp * power_of_two(format.fraction_bits);
  const double moved = std::max(std::abs(x) - ulp / 2, std::abs(x) < lowest ? 0 : lowest);
  return !std::isfinite(x) || round_to(format, x) == x ? x : std::copysign(moved, x);
}

/// Rounding to nearest after this truncates. Unlike truncation itself, it leaves the budget's
/// model of that rounding as it is.
Change before_truncation(Layout format) {
  return [format](const Array& z, const Slice& /*seen*/) {
    return map(z, [&](double x) { return half_ulp_nearer_zero(format, x); });
  };
}

Change as_tf32(bool truncates) {
  return [truncates](const Array& z, const Slice& /*seen*/) {
    return map(z, [&](double x) {
      return round_to(tf32_layout, truncates ? half_ulp_nearer_zero(tf32_layout, x) : x);
    });
  };
}

void add_casts(const std::string& place, Format storage, std::vector<Mistake>& mistakes) {
  if (storage != Format::fp32) {
    mistakes.push_back({"truncation",
                        "the cast of `" + place + "` truncates, and does not round to nearest",
                        {{place, before_truncation(layout(storage))}}});
  }
  for (const Format format : {Format::bf16, Format::fp16, Format::e4m3}) {
    if (format != storage && (format != Format::e4m3 || place != result_place)) {
      mistakes.push_back({"narrow_cast",
                          "`" + place + "` goes through " + std::string(name_of(format)),
                          {{place, rounding_to(format)}}});
    }
  }
}

void add_narrow_accumulators(const Op& op, Format storage, std::vector<Mistake>& mistakes) {
  for (const Index step : {1, 8, 16, 32, 64, 128}) {
    mistakes.push_back({.name = "narrow_accumulator",
                        .text = "sums are accumulated in " + std::string(name_of(storage)),
                        .evidence = Evidence::sums,
                        .accumulator = NarrowAccumulator{storage, step, op.has_products()}});
  }
}

void add_rounding(const std::string& point, Format storage, std::vector<Mistake>& mistakes) {
  if (point == partial_sums_point && storage != Format::fp32) {
    mistakes.push_back({.name = point,
                        .text = "partial sums may be " + std::string(name_of(storage)),
                        .point = point,
                        .evidence = Evidence::size});
  } else if (point == approximate_tanh_point) {
    mistakes.push_back({.name = point,
                        .text = "tanh may be the GPU's approximation",
                        .point = point,
                        .evidence = Evidence::size});
  } else if (point != tf32_point && storage != Format::fp32) {
    const std::string text = "`" + point + "` may be " + std::string(name_of(storage));
    mistakes.push_back({point, text, {{point, rounding_to(storage)}}, {}, point});
  } else if (point == tf32_point && storage == Format::fp32) {
    for (const bool truncates : {false, true}) {
      mistakes.push_back(
          {point, "products may use tf32", {{point, as_tf32(truncates)}}, {}, point});
    }
  }
}

}  // namespace

Op with_mistake(Op op, const Mistake& mistake) {
  const auto change = [&mistake](Formula& formula, const char* result) {
    if (formula) {
      formula = [right = formula, mistake, result](Arithmetic& a, Slice in) {
        if (mistake.prepare) {
          mistake.prepare(in);
        }
        Mistaken mistaken(a, mistake, in);
        return mistaken.mark(result, right(mistaken, in));
      };
    }
  };
  op.formula = mistake.formula ? mistake.formula : op.formula;
  change(op.formula, result_place);
  change(op.misfit, "misfit");
  if (op.statistics) {
    change(op.statistics->formula, "row_statistics");
    change(op.statistics->forward, "forward");
  }
  op.trim = nullptr;  // it may drop what the mistake uses
  return op;
}

std::vector<Mistake> mistakes_of(const Op& op, const Setting& setting, const Points& allowed) {
  std::vector<Mistake> mistakes =
      op.mistakes == nullptr ? std::vector<Mistake>() : op.mistakes(setting);
  if (!op.misfit) {
    add_casts(result_place, setting.storage, mistakes);
  }
  for (const Point& point : op.points) {
    if (!allowed.contains(point.name)) {
      add_rounding(point.name, setting.storage, mistakes);
    }
    if (point.name == partial_sums_point && setting.storage != Format::fp32) {
      add_narrow_accumulators(op, setting.storage, mistakes);
    }
    if (point.allowed_by_default) {
      add_casts(point.name, setting.storage, mistakes);
    }
  }
  return mistakes;
}

Change rounding_to(Format format) {
  return [format](const Array& z, const Slice& /*seen*/) {
    return map(z, [narrow = layout(format)](double x) { return round_to(narrow, x); });
  };
}

Change set_to(double value) {
  return
      [value](const Array& z, const Slice& /*seen*/) { return Array(z.rows(), z.cols(), value); };
}

std::function<void(Slice&)> with_input(std::string name,
                                       std::function<Array(const Array&)> change) {
  return [name = std::move(name), change = std::move(change)](Slice& in) {
    if (in.has(name)) {  // a sum of statistics needs no input
      in.inputs[name] = change(in[name]);
    }
  };
}

std::function<void(Slice&)> with_attribute(std::string name, AttributeValue value) {
  return [name = std::move(name), value = std::move(value)](Slice& in) {
    in.attributes[name] = value;
  };
}

Mistake following(const std::string& name, const std::string& text, const std::string& convention,
                  const std::string& word) {
  Mistake other{.name = name, .text = text, .setting = convention + "=" + word};
  other.prepare = with_attribute(convention, word);
  return other;
}

Array first_columns(const Array& z, Index count) {
  Array kept(z.rows(), z.cols(), 0);
  for (Index i = 0; i < z.rows(); ++i) {
    std::copy_n(z.row(i).begin(), count, kept.row(i).begin());
  }
  return kept;
}

std::set<Index> shortened(Index length) {
  std::set<Index> lengths = {length - 1};
  for (const Index tile : usual_tiles) {
    lengths.insert(length / tile * tile);
  }
  lengths.erase(length);
  lengths.erase(0);
  return lengths;
}

std::set<Index> padded(Index length) {
  std::set<Index> lengths;
  for (const Index tile : usual_tiles) {
    lengths.insert((length + tile - 1) / tile * tile);
  }
  lengths.erase(length);
  return lengths;
}

std::string the_last(Index count, const std::string& noun) {
  return count == 1 ? "the last " + noun : "the last " + std::to_string(count) + " " + noun + "s";
}

}  // namespace ulpgate

// From the gradients that the modules gave to those that the optimiser got, and to its updates.
#include <algorithm>
#include <cmath>

#include "harness/trace/step_diff.h"

namespace ulpgate::trace {
namespace {

/// Differences of the gradients move an update's typical element by up to this many times as much.
constexpr double update_gain = 3;
/// An optimiser may work in 16 bits whatever the weights' dtype, and normalise whole matrices.
constexpr double min_turn = 0.25;
constexpr double min_resize = 2e-3;

/// The sampled elements of two updates.
struct Updates {
  std::vector<double> good;
  std::vector<double> bad;
  std::vector<double> weights;
};

Updates sampled(const Update& good, const Update& bad) {
  Updates found;
  for (std::size_t place = 0; place < bad.after->sample.size(); ++place) {
    const double first = double{good.after->sample[place]} - good.before->sample[place];
    const double second = double{bad.after->sample[place]} - bad.before->sample[place];
    if ((first != 0 || second != 0) && std::isfinite(first - second)) {
      found.good.push_back(first);
      found.bad.push_back(second);
      found.weights.push_back(bad.before->sample[place]);
    }
  }
  return found;
}

/// By medians: Adam's first updates are the gradients' signs, which noise turns where they are
/// small.
struct UpdateDistance {
  double turn = 0;      ///< of the elements
  double resize = 0;    ///< of their magnitudes
  double rounding = 0;  ///< half an ULP of the weights, relative to the update
  double decay = 0;     ///< the share of each weight by which they differ, if that is all
};

UpdateDistance distance_of(const Updates& updates, double unit) {
  std::vector<double> turns;
  std::vector<double> resizes;
  std::vector<double> roundings;
  std::vector<double> decays;
  for (std::size_t place = 0; place < updates.good.size(); ++place) {
    const double first = updates.good[place];
    const double second = updates.bad[place];
    const double size = std::max(std::abs(first), std::abs(second));
    turns.push_back(std::abs(second - first) / size);
    resizes.push_back((std::abs(second) - std::abs(first)) / size);
    roundings.push_back(unit * std::abs(updates.weights[place]) / size);
    if (updates.weights[place] != 0) {
      decays.push_back((second - first) / updates.weights[place]);
    }
  }
  const double decay = median(decays);
  const auto near = std::ranges::count_if(
      decays, [&](double each) { return std::abs(each - decay) < std::abs(decay) / 2; });
  const bool is_decay =
      near > 16 && 3 * near > 2 * std::ssize(decays) && std::abs(decay) > 8 * unit;
  return {median(turns), median(resizes), median(roundings), is_decay ? decay : 0};
}

bool is_whole(const Update& good, const Update& bad) {
  return std::ranges::all_of(
      std::array{good.before, good.after, bad.before}, [&](const Summary* each) {
        return are_comparable(*each, *bad.after) && each->sample.size() == bad.after->sample.size();
      });
}

Deviation start(const Update& update, Phase phase, const std::string& tensor) {
  const std::size_t dot = update.weight.rfind('.');
  const std::string module = dot == std::string::npos ? "" : update.weight.substr(0, dot);
  // The gradients are all ready before the first update.
  return {module, "Parameter", phase, 0, 0, {update.time, 0}, tensor + update.weight};
}

Deviation of_gradient(const Update& good, const Update& bad, const Exchanged& all) {
  Deviation found = start(bad, Phase::backward, "the optimiser's gradient of ");
  const auto own = all.gradients.find(bad.weight);
  Distance given = all.of_total;
  for (const auto& [name, each] :
       own == all.gradients.end() ? all.gradients : decltype(all.gradients){*own}) {
    given |= each;
  }
  const Summary* either = bad.gradient == nullptr ? bad.after : bad.gradient;
  found.distance = distance(good.gradient, bad.gradient);
  found.given = std::max(given.whole, given.typical);
  found.excess = excess(
      found.distance, given,
      {.unit = std::max({unit_of(either->dtype), unit_of(good.after->dtype), unit_of_sums(1024)})});
  const Both<std::set<std::string>>& hashes = all.hashes.at(bad.weight);
  if (hashes.good.size() == 1 && hashes.bad.size() > 1 && found.excess.ratio() > 0.5) {
    found.origin = Origin::fault;
    found.causes = {"the ranks now have different gradients: an all-reduce is missing"};
  } else if (found.excess.ratio() > 1) {
    found.origin = Origin::fault;
    found.causes = {
        "it changes after the backward pass: see its reduction, clipping, scaling and zeroing"};
  }
  return found;
}

Deviation of_update(const Update& good, const Update& bad, const Distance& given) {
  Deviation found = start(bad, Phase::optimizer, "the update of ");
  const double unit = std::max(unit_of(good.after->dtype), unit_of(bad.after->dtype));
  const Updates updates = sampled(good, bad);
  const UpdateDistance apart = distance_of(updates, unit);
  const Distance after = distance(good.after, bad.after);
  found.given = given.makes_nan ? 1 : std::max(given.whole, given.typical);
  found.distance = {after.differs,
                    apart.turn,
                    apart.turn,
                    apart.resize,
                    apart.resize,
                    std::max(apart.turn - std::abs(apart.resize), 0.0),
                    1,
                    after.makes_nan};
  const double noise =
      update_gain * (found.given + unit) + 2 * apart.rounding +
      1 / std::pow(static_cast<double>(updates.good.size()) + 1, 2) * (given.differs ? 4 : 0);
  const Excess of_turn{apart.turn, min_turn + 4 * noise, false};
  const Excess of_size{std::abs(apart.resize), min_resize + noise, true};
  found.excess = of_size.ratio() > of_turn.ratio() ? of_size : of_turn;
  const bool is_decay = apart.decay != 0 && found.given < 0.1 && found.excess.ratio() <= 1;
  if (is_decay || found.excess.ratio() > 1 || (after.makes_nan && found.given < 1)) {
    found.origin = Origin::fault;
    found.causes = changed_settings(good.settings, bad.settings);
    if (is_decay) {
      found.causes.emplace_back(
          "each weight differs by the same share of itself, as by weight decay");
    }
  }
  return found;
}

/// A fault that nearly all the weights have is the whole model's, and is listed once.
void charge_to_model(std::vector<Deviation>& deviations) {
  const auto faults = std::ranges::count(deviations, Origin::fault, &Deviation::origin);
  if (faults >= 4 && 3 * faults >= 2 * std::ssize(deviations)) {
    for (Deviation& each : deviations) {
      each.module = each.origin == Origin::fault ? "" : each.module;
    }
  }
}

}  // namespace

void diff_updates(StepDiff& step, Carried& carried, const Exchanged& all) {
  const auto [good, bad] = step.steps;
  std::multimap<std::string, const Update*> open;
  for (const Update& update : good->updates) {
    open.emplace(update.weight, &update);
  }
  std::vector<Deviation> gradients;
  std::vector<Deviation> updates;
  for (const Update& second : bad->updates) {
    WeightHistory& history =
        carried.weights.try_emplace(second.weight, WeightHistory{second.weight}).first->second;
    const auto partner = open.lower_bound(history.good_name);
    if (partner == open.end() || partner->first != history.good_name) {
      continue;
    }
    const Update& first = *open.extract(partner).mapped();
    const bool has_gradients = first.gradient != nullptr && second.gradient != nullptr;
    if (history.is_rearranged || !is_whole(first, second) ||
        (has_gradients && !are_comparable(*first.gradient, *second.gradient))) {
      continue;
    }
    gradients.push_back(of_gradient(first, second, all));
    gradients.back().time = {bad->updates.front().time, -1};
    history.of_updates |= gradients.back().distance;
    // Adam gives the smallest gradients as much weight as the largest.
    history.of_updates |= {.typical = distance_of_elements(first.gradient, second.gradient)};
    Distance given = history.of_updates;
    given |= distance(first.before, second.before);
    updates.push_back(of_update(first, second, given));
  }
  // Clipping scales every gradient by a fault in any one.
  const auto is_turned = [](const Deviation& each) {
    return each.origin == Origin::fault &&
           each.distance.residue > std::abs(each.distance.scale) / 4;
  };
  const bool has_turned = std::ranges::any_of(gradients, is_turned);
  for (Deviation& each : gradients) {
    each.origin = has_turned && !is_turned(each) ? Origin::rounding : each.origin;
  }
  for (std::vector<Deviation>* deviations : {&gradients, &updates}) {
    charge_to_model(*deviations);
    std::ranges::move(*deviations, std::back_inserter(step.differences));
  }
  // A weight that only the good run updates, though the bad one has it.
  for (const auto& [name, history] : carried.weights) {
    const auto missed = open.find(history.good_name);
    if (missed != open.end() && !bad->updates.empty() &&
        missed->second->before != missed->second->after && all.gradients.contains(name) &&
        all.gradients.at(name).whole < 1 && !step.is_cut) {
      Update update = *missed->second;
      update.weight = name;
      update.time = bad->updates.back().time;
      Deviation& added =
          step.differences.emplace_back(start(update, Phase::optimizer, "the update of "));
      added.distance = {true, 1, 1, -1, -1};
      added.excess = {1, min_resize, true};
      added.origin = Origin::fault;
      added.causes = {"the optimiser no longer has it"};
    }
  }
  if (good->updates.empty() != bad->updates.empty()) {
    step.unchecked.emplace_back("only one of the runs updates its weights");
  }
}

}  // namespace ulpgate::trace

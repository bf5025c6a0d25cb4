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
  // The factor of a clip is the same for all elements, and takes several roundings to make.
  const double unit = 4 * std::max(unit_of(either->dtype), unit_of(good.after->dtype));
  found.excess = excess(found.distance, given, {.unit = std::max(unit, unit_of_sums(1024))});
  const auto hashes = all.hashes.find(bad.weight);
  if (hashes != all.hashes.end() && hashes->second.good.size() == 1 &&
      hashes->second.bad.size() > 1 && found.excess.ratio() > 0.5) {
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
  // Most elements may have the same update, and some another.
  found.distance.whole = apart.turn > 0 ? apart.turn : after.whole;
  const Excess of_turn{apart.turn, min_turn + 4 * noise, false};
  const Excess of_size{std::abs(apart.resize), min_resize + noise, true};
  found.excess = of_size.ratio() > of_turn.ratio() ? of_size : of_turn;
  // A few elements may be changed by far more than any update, as by a clamp.
  const double moved =
      std::min(distance(good.before, good.after).whole, distance(bad.before, bad.after).whole);
  const Excess of_whole{after.whole,
                        distance(good.before, bad.before).whole + 2 * unit + unit_of_sums(1) +
                            moved * std::min(2.0, min_turn + 8 * std::sqrt(noise)) +
                            (moved == 0 ? found.given : 0),
                        false};
  if (of_whole.ratio() > 1 && found.excess.ratio() <= 1 && found.given < 0.5) {
    const double unit_of_update = moved > 0 ? moved : 1;
    found.excess = {of_whole.error / unit_of_update, of_whole.explained / unit_of_update, false};
    found.distance = {true, found.excess.error};
  }
  const bool is_decay =
      apart.decay != 0 && apart.turn > update_gain * found.given && found.excess.ratio() <= 1;
  if (is_decay || found.excess.ratio() > 1 || (after.makes_nan && found.given < 1)) {
    found.origin = Origin::fault;
    found.causes = changed_settings(good.settings, bad.settings);
    if (bad.before == bad.after || good.before == good.after) {
      found.causes.emplace_back(bad.before == bad.after ? "it is no longer updated"
                                                        : "it was not updated before");
    } else if (is_decay) {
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

/// The updates of each weight. One that only one run changes has stayed as it was in the other.
std::vector<Both<Update>> pair_updates(const StepDiff& step, const Carried& carried) {
  const auto [good, bad] = step.steps;
  std::map<std::string, Update> open;
  for (const Update& update : good->updates) {
    open.emplace(update.weight, update);
  }
  const auto has_got_so_far = [&](const Step& own, const Step& other) {
    return !step.is_cut && own.backwards.size() >= std::min<std::size_t>(other.backwards.size(), 1);
  };
  const auto none_like = [](const Update& other, const std::string& weight) {
    return Update{other.time, weight, {}, other.before, other.gradient, other.before};
  };
  std::vector<Both<Update>> pairs;
  for (const Update& second : bad->updates) {
    const auto known = carried.weights.find(second.weight);
    const std::string& name =
        known == carried.weights.end() ? second.weight : known->second.good_name;
    if (const auto first = open.extract(name)) {
      pairs.push_back({first.mapped(), second});
    } else if (known != carried.weights.end() && has_got_so_far(*good, *bad)) {
      pairs.push_back({none_like(second, name), second});
    }
  }
  for (const auto& [name, history] : carried.weights) {
    if (const auto first = open.extract(history.good_name); first && has_got_so_far(*bad, *good)) {
      pairs.push_back({first.mapped(), none_like(first.mapped(), name)});
      pairs.back().bad.time = bad->updates.empty() ? max_time : bad->updates.back().time;
    }
  }
  return pairs;
}

}  // namespace

void diff_updates(StepDiff& step, Carried& carried, const Exchanged& all) {
  std::vector<Deviation> gradients;
  std::vector<Deviation> updates;
  std::vector<Both<Update>> pairs = pair_updates(step, carried);
  // A weight with no gradient, such as a moving average, may follow any of the others.
  std::ranges::stable_partition(
      pairs, [](const Both<Update>& each) { return each.bad.gradient != nullptr; });
  Distance of_others;
  for (const auto& [good, bad] : pairs) {
    WeightHistory& history =
        carried.weights.try_emplace(bad.weight, WeightHistory{bad.weight}).first->second;
    const bool has_gradients = good.gradient != nullptr && bad.gradient != nullptr;
    if (history.is_rearranged || !is_whole(good, bad) ||
        (has_gradients && !are_comparable(*good.gradient, *bad.gradient))) {
      continue;
    }
    gradients.push_back(of_gradient(good, bad, all));
    gradients.back().time = {pairs.front().bad.time, -1};
    history.of_updates |= gradients.back().distance;
    // Adam gives the smallest gradients as much weight as the largest.
    history.of_updates |= {.typical = distance_of_elements(good.gradient, bad.gradient)};
    history.of_updates |= bad.gradient == nullptr ? of_others : Distance();
    // What a module does with its weight's gradient, it does to its update.
    const auto sent = all.gradients.find(bad.weight);
    const bool is_frozen = good.before == good.after || bad.before == bad.after;
    Distance given = is_frozen && sent != all.gradients.end() ? sent->second : Distance();
    given |= history.of_updates;
    given |= distance(good.before, bad.before);
    updates.push_back(of_update(good, bad, given));
    of_others |= bad.gradient == nullptr || updates.back().given > 0.5 ? Distance()
                                                                       : updates.back().distance;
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
}

}  // namespace ulpgate::trace

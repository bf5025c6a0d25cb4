#include "harness/trace/diff.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "harness/base/text.h"
#include "harness/results/coverage.h"
#include "harness/trace/step_diff.h"

namespace ulpgate::trace {
namespace {

/// A difference that is this many times larger than all that comes of it, where that is only
/// rounding, is another way to share the work between modules.
constexpr double undone_by = 10;
/// Past this distance, two runs' tensors have too little in common to show a fault.
constexpr double parted = 0.25;

struct Pair {
  Both<const Process*> processes;
  Carried carried{};
};

bool is_earlier(const Deviation& a, const Deviation& b) {
  return std::tie(a.step, a.time, a.rank) < std::tie(b.step, b.time, b.rank);
}

/// The worst of each module and phase, at the time of its first fault, or else of its last result.
std::vector<Deviation> worst_of_each(std::vector<Deviation> differences) {
  const auto weight = [](const Deviation& each) {
    return std::pair(each.origin == Origin::fault, each.excess.ratio());
  };
  std::vector<Deviation> worst;
  std::map<std::pair<std::string, Phase>, std::size_t> places;
  for (Deviation& each : differences) {
    const auto [known, is_new] = places.try_emplace({each.module, each.phase}, worst.size());
    if (is_new) {
      worst.push_back(std::move(each));
    } else if (Deviation& kept = worst[known->second]; kept.origin != Origin::fault) {
      const auto time = each.time;
      kept = weight(each) > weight(kept) ? std::move(each) : kept;
      kept.time = kept.phase == Phase::backward && kept.origin != Origin::fault ? kept.time : time;
    }
  }
  std::ranges::stable_sort(worst, is_earlier);
  return worst;
}

std::ptrdiff_t training_steps(const Process& process) {
  return std::ranges::count_if(process.steps,
                               [](const Step& step) { return !step.backwards.empty(); });
}

class Differ {
 public:
  Differ(const Path& good, const Path& bad)
      : diff_{good, bad}, traces_{read_trace(good), read_trace(bad)} {}

  Diff run() && {
    pair_processes();
    for (std::size_t number = 0; number < diff_.steps; ++number) {
      compare_step(number);
    }
    std::ranges::stable_sort(diff_.faults, is_earlier);
    if (!undone_.empty()) {
      diff_.notes.push_back(
          "These modules now give other values, but the model's outputs and gradients are as they "
          "were: " +
          join(undone_) + ".");
    }
    Coverage coverage{diff_.tensors, std::ssize(diff_.faults)};
    coverage.unchecked.resize(diff_.unchecked.size() + diff_.set_up.size());
    const ulpgate::Verdict verdict = verdict_of(coverage);
    if (verdict == ulpgate::Verdict::pass) {
      diff_.verdict = diff_.first ? Verdict::rounding : Verdict::identical;
    } else if (verdict == ulpgate::Verdict::fail) {
      diff_.verdict = Verdict::fault;
    }
    return std::move(diff_);
  }

 private:
  void leave_unchecked(const std::string& text) {
    if (std::ranges::count(diff_.unchecked, text) == 0) {
      diff_.unchecked.push_back(text);
    }
  }

  void require_whole(const Trace& trace, const Trace& other, const Path& folder) {
    if (trace.empty()) {
      leave_unchecked(folder.string() +
                      " is empty. Its command called no module of PyTorch, or its Python ignored "
                      "PYTHONPATH or had it set anew");
    }
    std::set<int> ranks;
    for (const auto& [name, process] : trace) {
      ranks.insert(process.rank);
      if (!process.cut.empty()) {
        leave_unchecked(fmt::format("{} is cut short: {}", (folder / name).string(), process.cut));
      }
      if (!other.empty() && !other.contains(name)) {
        leave_unchecked(fmt::format("only {} has {}", folder.string(), name));
      }
    }
    if (!trace.empty() && std::ssize(ranks) < trace.begin()->second.ranks) {
      leave_unchecked(fmt::format("{} has {} of its {} ranks", folder.string(), ranks.size(),
                                  trace.begin()->second.ranks));
    }
  }

  void pair_processes() {
    require_whole(traces_.good, traces_.bad, diff_.good);
    require_whole(traces_.bad, traces_.good, diff_.bad);
    for (const auto& [name, good] : traces_.good) {
      if (const auto bad = traces_.bad.find(name); bad != traces_.bad.end()) {
        const Both<std::size_t> steps{good.steps.size(), bad->second.steps.size()};
        pairs_.push_back({{&good, &bad->second}});
        diff_.steps = std::max(diff_.steps, std::min(steps.good, steps.bad));
        if (steps.good != steps.bad && training_steps(good) == training_steps(bad->second) &&
            training_steps(good) > 0) {
          diff_.notes.emplace_back(
              "One run ends with calls that have no gradient, and the other does not.");
        } else if (steps.good != steps.bad) {
          leave_unchecked(fmt::format("the good run has {}, and the bad one {}",
                                      counted(std::ssize(good.steps), "step"), steps.bad));
        }
      }
    }
    diff_.processes = pairs_.size();
  }

  static StepDiff start_step(const Pair& pair, std::size_t number) {
    const auto is_cut = [&](const Process* process) {
      return !process->cut.empty() && number + 1 == process->steps.size();
    };
    const auto [good, bad] = pair.processes;
    return {.steps = {&good->steps[number], &bad->steps[number]},
            .is_cut = is_cut(good) || is_cut(bad)};
  }

  void compare_step(std::size_t number) {
    std::vector<Pair*> present;
    for (Pair& pair : pairs_) {
      if (number < std::min(pair.processes.good->steps.size(), pair.processes.bad->steps.size())) {
        present.push_back(&pair);
      }
    }
    // A module's code may take in what the other ranks' is given, so a first round gathers that.
    Exchanged all;
    for (const Pair* pair : present) {
      StepDiff step = start_step(*pair, number);
      Carried carried = pair->carried;
      diff_calls(step, carried, {}, all);
      for (const Update& update : step.steps.bad->updates) {
        all.hashes[update.weight].bad.insert(update.gradient == nullptr ? ""
                                                                        : update.gradient->hash);
      }
      std::map<std::string, std::string> bad_names;
      for (const auto& [name, history] : carried.weights) {
        bad_names[history.good_name] = name;
      }
      for (const Update& update : step.steps.good->updates) {
        const std::string& name = bad_names.try_emplace(update.weight, update.weight).first->second;
        all.hashes[name].good.insert(update.gradient == nullptr ? "" : update.gradient->hash);
      }
    }
    for (Pair* pair : present) {
      StepDiff step = start_step(*pair, number);
      Exchanged own;
      diff_calls(step, pair->carried, present.size() > 1 ? all : Exchanged(), own);
      diff_updates(step, pair->carried, all);
      take(step, number, pair->processes.bad->rank);
    }
  }

  void take(StepDiff& step, std::size_t number, int rank) {
    std::vector<Deviation>& all = step.differences;
    const bool is_harmless =
        !step.steps.bad->backwards.empty() && !step.is_cut && step.lines_up &&
        excess({.whole = step.consequence}, {},
               {.unit = std::max(step.unit, unit_of_sums(1024)), .is_backward = true})
                .ratio() <= 1;
    for (Deviation& each : all) {
      each.step = number;
      each.rank = rank;
      const double size = each.distance.whole;
      const bool is_of_model = each.phase != Phase::optimizer && each.time.second != -1;
      if (each.origin == Origin::fault && is_of_model && is_harmless && size > parted / 4 &&
          size > undone_by * step.consequence) {
        each.origin = Origin::rounding;
        undone_.insert(each.module);
      }
      if (each.origin == Origin::fault && each.class_name.empty() &&
          (!step.lines_up || step.is_cut)) {
        each.origin = Origin::rounding;
      }
    }
    std::ranges::stable_sort(all, is_earlier);
    diff_.tensors += std::ssize(all);
    for (const std::string& text : step.unchecked) {
      if (!step.is_cut && said_.insert(text).second) {
        leave_unchecked(fmt::format("in step {}, {}", number, text));
      }
    }
    if (step.has_left_out_evaluation && said_.insert("evaluation").second) {
      diff_.notes.push_back(
          fmt::format("From step {}, one run has more calls with no gradient than the other. Such "
                      "calls are left out.",
                      number));
    }
    const bool was_equal = !diff_.first;
    take_differences(all);
    if (was_equal && step.of_outputs > parted && diff_.faults.empty() && diff_.set_up.empty()) {
      leave_unchecked(fmt::format(
          "in step {} the outputs differ by {:.0f}%, and no one module accounts for that", number,
          100 * step.of_outputs));
    }
    if (step.consequence > parted && diff_.faults.empty() && diff_.set_up.empty() && !has_parted_) {
      has_parted_ = true;
      diff_.notes.push_back(
          fmt::format("In step {} some gradients or outputs have drifted {:.0f}% apart, though no "
                      "module adds more than its share. A fault that begins there may be hidden.",
                      number, 100 * step.consequence));
    }
  }

  void take_differences(const std::vector<Deviation>& all) {
    const auto first =
        std::ranges::find_if(all, [](const Deviation& each) { return each.distance.differs; });
    const bool is_first = first != all.end() && (!diff_.first || is_earlier(*first, *diff_.first));
    if (is_first) {
      diff_.first = *first;
    }
    for (const Deviation& each : all) {
      // Data that a model has made itself differ after its fault.
      if (each.origin > Origin::fault &&
          std::ranges::count(diff_.set_up, each.origin, &Deviation::origin) == 0) {
        diff_.set_up.push_back(each);
      }
    }
    std::vector<Deviation> worst = worst_of_each(all);
    const bool had_faults = !diff_.faults.empty();
    for (const Deviation& each : worst) {
      if (each.origin == Origin::fault &&
          blamed_.emplace(each.module, each.phase, each.rank).second) {
        diff_.faults.push_back(each);
      }
    }
    if (!had_faults && (is_first || !diff_.faults.empty())) {
      diff_.by_depth = std::move(worst);
    }
  }

  Diff diff_;
  Both<Trace> traces_;
  std::vector<Pair> pairs_;
  std::set<std::tuple<std::string, Phase, int>> blamed_;
  std::set<std::string> undone_;
  std::set<std::string> said_;
  bool has_parted_ = false;
};

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array names = {"identical", "rounding", "fault", "inconclusive"};
  return names.at(static_cast<std::size_t>(verdict));
}

std::string_view name_of(Phase phase) {
  constexpr std::array names = {"forward", "backward", "optimizer"};
  return names.at(static_cast<std::size_t>(phase));
}

std::string_view name_of(Origin origin) {
  constexpr std::array names = {"rounding", "fault", "data", "weights", "seed"};
  return names.at(static_cast<std::size_t>(origin));
}

Diff diff(const Path& good, const Path& bad) {
  return Differ(good, bad).run();
}

}  // namespace ulpgate::trace

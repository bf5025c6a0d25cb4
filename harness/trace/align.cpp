#include "harness/trace/align.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "harness/trace/distance.h"

namespace ulpgate::trace {
namespace {

using Calls = std::vector<const Call*>;

void add_descendants(const Call& call, Calls& found) {
  for (const Call* child : call.children) {
    found.push_back(child);
    add_descendants(*child, found);
  }
}

Calls descendants(const Call& call) {
  Calls found;
  add_descendants(call, found);
  return found;
}

/// By a few of their sums, since every pair of new modules is tried.
bool are_alike(const Summary& good, const Summary& bad) {
  if (!are_comparable(good, bad)) {
    return false;
  }
  double size = 0;
  double difference = 0;
  for (std::size_t place = 0; place < good.sketch.size(); place += good.sketch.size() / 32 + 1) {
    size += std::abs(good.sketch[place]);
    difference += std::abs(good.sketch[place] - bad.sketch[place]);
  }
  return good.hash == bad.hash || difference < size / 8;
}

bool start_alike(const Ports& good, const Ports& bad) {
  return !good.empty() && !bad.empty() && are_alike(*good.front().tensor, *bad.front().tensor);
}

std::string last_part(const std::string& name) {
  return name.substr(name.rfind('.') + 1);
}

/// Points for being the same module, of which it takes `min_likeness`.
constexpr int min_likeness = 5;
int likeness(const Call& good, const Call& bad) {
  const Boundary& first = good.tensors;
  const Boundary& second = bad.tensors;
  const bool has_weights = !first.weights.empty() && !second.weights.empty();
  // A norm's new weights are like any other's, and so tell nothing.
  const bool are_telling =
      has_weights && first.weights[0].tensor->low < first.weights[0].tensor->high;
  const int by_name = (good.module == bad.module ? 2 : 0) +
                      (last_part(good.module) == last_part(bad.module) ? 1 : 0);
  const bool give_alike = start_alike(first.outputs, second.outputs);
  // A wrapper may have taken its name.
  const int by_class = give_alike ? 4 : 2;
  return by_name + (good.class_name == bad.class_name ? by_class : 0) +
         (are_telling && start_alike(first.weights, second.weights) ? 5 : 0) +
         (start_alike(first.inputs, second.inputs) ? 2 : 0) + (give_alike ? 3 : 0) -
         (first.weights.empty() == second.weights.empty() ? 0 : 1);
}

/// The first call of each module that is not yet `seen`.
Calls first_calls(const Call& script, std::set<std::string>& seen) {
  Calls calls = descendants(script);
  std::erase_if(calls, [&](const Call* call) { return !seen.insert(call->module).second; });
  return calls;
}

bool have_same_sizes(const Ports& good, const Ports& bad) {
  return (good.empty() && bad.empty()) || !pair_ports(good, bad).empty();
}

using Partners = std::map<const Call*, const Call*>;

/// Into the outermost calls that have a partner, and the calls around those.
void divide(const Call& call, const Partners& partners, Calls& outermost, Calls& merged) {
  for (const Call* child : call.children) {
    if (partners.contains(child)) {
      outermost.push_back(child);
    } else {
      merged.push_back(child);
      divide(*child, partners, outermost, merged);
    }
  }
}

using Test = std::function<bool(const Port&, const Port&)>;

/// Each test in turn pairs what is still free.
std::vector<Both<Port>> pair_by(Ports good, Ports bad, const std::vector<Test>& tests) {
  std::vector<Both<Port>> pairs;
  for (const Test& test : tests) {
    std::erase_if(good, [&](const Port& first) {
      const auto second = std::ranges::find_if(bad, [&](const Port& each) {
        return are_comparable(*first.tensor, *each.tensor) && test(first, each);
      });
      if (second == bad.end()) {
        return false;
      }
      pairs.push_back({first, *second});
      bad.erase(second);
      return true;
    });
  }
  return pairs;
}

bool have_same_name(const Port& good, const Port& bad) {
  return good.name == bad.name;
}

}  // namespace

std::vector<Both<Port>> pair_ports(const Ports& good, const Ports& bad) {
  const auto are_first = [&](const Port& first, const Port& second) {
    return first.name == good.front().name && second.name == bad.front().name;
  };
  const auto are_renamed = [&](const Port& first, const Port& second) {
    return find(bad, first.name) == nullptr && find(good, second.name) == nullptr &&
           (are_first(first, second) || are_alike(*first.tensor, *second.tensor));
  };
  return pair_by(good, bad, {have_same_name, are_renamed});
}

std::vector<Both<Port>> pair_weights(const Ports& good, const Ports& bad) {
  const auto end_alike = [](const Port& first, const Port& second) {
    return last_part(first.name) == last_part(second.name);
  };
  const auto have_values = [](const Port& first, const Port& second) {
    return are_alike(*first.tensor, *second.tensor);
  };
  const auto is_only = [&](const Port& first, const Port& second) {
    return end_alike(first, second) && good.size() <= 2 && bad.size() <= 2;
  };
  const auto is_unchanged = [&](const Port& first, const Port& second) {
    return have_same_name(first, second) && have_values(first, second);
  };
  return pair_by(good, bad, {is_unchanged, have_values, have_same_name, is_only});
}

void Aligner::pair_modules(const Call& good, const Call& bad) {
  const Calls first = first_calls(good, seen_.good);
  const Calls second = first_calls(bad, seen_.bad);
  if (std::ranges::equal(first, second, [](const Call* a, const Call* b) {
        return a->module == b->module && a->class_name == b->class_name;
      })) {
    for (const Call* call : first) {
      names_[call->module] = call->module;
    }
    return;
  }
  // Of equally good pairs, those that are nearest in the order of the calls come first.
  std::vector<std::tuple<int, double, std::size_t, std::size_t>> pairs;
  for (std::size_t i = 0; i < first.size(); ++i) {
    for (std::size_t j = 0; j < second.size(); ++j) {
      if (const int points = likeness(*first[i], *second[j]); points >= min_likeness) {
        const double apart = static_cast<double>(i) / static_cast<double>(first.size()) -
                             static_cast<double>(j) / static_cast<double>(second.size());
        pairs.emplace_back(-points, std::abs(apart), i, j);
      }
    }
  }
  std::ranges::sort(pairs);
  std::set<std::size_t> taken;
  for (const auto& [points, apart, i, j] : pairs) {
    if (!names_.contains(first[i]->module) && taken.insert(j).second) {
      names_[first[i]->module] = second[j]->module;
    }
  }
}

Match Aligner::match(const Call& good, const Call& bad, bool is_script) const {
  std::map<std::string, Both<Calls>> by_name;
  for (const Call* call : descendants(good)) {
    if (const auto name = names_.find(call->module); name != names_.end()) {
      by_name[name->second].good.push_back(call);
    }
  }
  for (const Call* call : descendants(bad)) {
    by_name[call->module].bad.push_back(call);
  }
  Partners partners;
  for (const auto& [name, calls] : by_name) {
    // A module that is called once for each chunk has no match. A run that is cut short has.
    const std::size_t count = std::min(calls.good.size(), calls.bad.size());
    for (std::size_t k = 0; k < count && (is_script || calls.good.size() == calls.bad.size());
         ++k) {
      const Boundary& first = calls.good[k]->tensors;
      const Boundary& second = calls.bad[k]->tensors;
      if (have_same_sizes(first.inputs, second.inputs) &&
          have_same_sizes(first.outputs, second.outputs)) {
        partners[calls.good[k]] = calls.bad[k];
        partners[calls.bad[k]] = calls.good[k];
      }
    }
  }
  // Partners must lie within partners. One that holds what its partner does not has none.
  for (;;) {
    Match found{{&good, &bad}, {}, {}};
    Both<Calls> outermost;
    divide(good, partners, outermost.good, found.merged.good);
    divide(bad, partners, outermost.bad, found.merged.bad);
    std::set<const Call*> level(outermost.good.begin(), outermost.good.end());
    level.insert(outermost.bad.begin(), outermost.bad.end());
    Calls astray;
    std::ranges::copy_if(level, std::back_inserter(astray),
                         [&](const Call* call) { return !level.contains(partners.at(call)); });
    if (astray.empty()) {
      for (const Call* call : outermost.bad) {
        found.children.push_back(match(*partners.at(call), *call, false));
      }
      return found;
    }
    const Call* dropped = *std::ranges::max_element(astray, {}, [](const Call* call) {
      return std::pair(call->ended - call->started, call->started);
    });
    partners.erase(partners.at(dropped));
    partners.erase(dropped);
  }
}

Match Aligner::align(const Call& good, const Call& bad) {
  pair_modules(good, bad);
  return match(good, bad, true);
}

}  // namespace ulpgate::trace

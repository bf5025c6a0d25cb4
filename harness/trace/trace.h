// A trace, as it is read back. docs/trace.md gives the format.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>

#include "harness/base/file.h"

namespace ulpgate::trace {

inline constexpr int format_version = 1;
/// A tensor with more elements than this is kept as this many sums, and as many of its values.
inline constexpr std::size_t buckets = 1024;

struct Summary {
  std::string hash;
  std::string dtype;
  std::vector<std::int64_t> shape;
  double elements = 1;
  double rms = 0;
  double low = 0;
  double high = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;
  /// Sums of equal runs of elements, with random signs. Two sketches lie about as far apart as
  /// their tensors do, wherever those differ.
  std::span<const float> sketch;
  std::span<const float> sample;

  [[nodiscard]] bool is_real() const;
  [[nodiscard]] double norm() const;
};

struct Port {
  std::string name;
  const Summary* tensor = nullptr;
};
using Ports = std::vector<Port>;
/// Null if there is none of that name.
const Summary* find(const Ports& ports, const std::string& name);

/// The tensors of a call, or their gradients.
struct Boundary {
  Ports inputs;
  Ports outputs;
  Ports weights;
};

using Settings = std::map<std::string, double>;
/// One process counts its events on one clock.
using Time = std::int64_t;
inline constexpr Time max_time = Time{1} << 62;

struct Call {
  Time started = 0;
  Time ended = 0;
  std::string module;
  std::string class_name;
  Settings settings;
  std::string precision;  ///< to which autocast or tf32 lets operations round, if they do
  std::string random_before;
  std::string random_after;
  std::map<std::string, int> nodes;  ///< of its own code, each with the bytes of its dtype
  bool is_compiled = false;
  bool has_redrawn = false;   ///< its checkpoint drew other random numbers the second time
  bool lacks_caller = false;  ///< the run ended within that
  Boundary tensors;
  std::set<std::string> constant_inputs;  ///< those that need no gradient
  std::set<std::string> constant_outputs;
  std::map<Time, Boundary> gradients;  ///< by the backward pass
  std::vector<const Call*> children;
};

struct Backward {
  Time time = 0;
  Ports losses;
  Ports labels;
  double scale = 1;         ///< of a gradient scaler. Its losses and gradients are divided by that
  bool is_partial = false;  ///< it gave only some gradients, as `autograd.grad` does
};

struct Update {
  Time time = 0;
  std::string weight;
  Settings settings;
  const Summary* before = nullptr;
  const Summary* gradient = nullptr;  ///< null if it had none
  const Summary* after = nullptr;
};

struct Step {
  Call script;  ///< the code outside all modules, whose children are the calls that it makes
  std::vector<Backward> backwards;
  std::vector<Update> updates;  ///< one for each weight, however often that has changed
};

struct Process {
  int rank = 0;
  int ranks = 1;
  std::deque<Step> steps;
  std::string cut;  ///< why it ends early, if it does

  MappedFile values;
  std::map<std::string, Summary> tensors;
  std::map<Time, Call> calls;
};

/// By the stems of their files.
using Trace = std::map<std::string, Process>;

/// It reads a file as far as that is whole. Throws an Error if the folder is no trace.
Trace read_trace(const Path& folder);

}  // namespace ulpgate::trace

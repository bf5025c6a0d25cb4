// Choosing among an op's stress cases.
#pragma once

#include <string>
#include <vector>

#include "harness/base/file.h"
#include "harness/check/names.h"
#include "harness/check/plan/spacing.h"
#include "harness/device/kernel_info.h"

namespace ulpgate {

/// The dtypes that stress cases are made for.
inline constexpr std::array suite_dtypes = {Format::fp32, Format::fp16, Format::bf16};

/// The cases and sizes that run when none are named.
enum class Selection : std::uint8_t { stress, golden, typical, production };

/// One use of an op in a model.
struct Layer {
  const Op* op = nullptr;
  std::string name;
  Sizes shape;
  Settings settings{};
  Features features{};   ///< beside those that its shape and settings imply
  std::string tokens{};  ///< the dimension that counts them
  std::string width{};   ///< one that may shrink too on the simulator, such as the vocabulary
  std::string note{};    ///< on what of the model it lacks
};

struct SuiteChoice {
  Selection selection = Selection::stress;
  std::vector<std::string> cases;  ///< names, or "all"
  Sizes shape;
  Settings settings;
  std::uint64_t seed = 0;
  bool backward = false;
  bool names_ops = false;                ///< the user has chosen the ops or the kernels
  Features features{};                   ///< that every case must have
  std::vector<Features> combinations{};  ///< that get a case of their own, if they have none
  std::vector<Layer> layers{};  ///< each in place of the shape and the settings, if there are any
};

/// A case may be named as reports print it: [LAYER.]CASE[.backward]. This gives a choice with plain
/// names for each layer and direction that is named.
std::vector<SuiteChoice> by_printed_name(const SuiteChoice& choice);

/// The choice for each of the op's layers, by the prefix of its cases' names; or else just this
/// one.
std::vector<std::pair<std::string, SuiteChoice>> by_layer(const SuiteChoice& choice, const Op& op);

/// The choice's own features, and those that its dimensions and attributes belong to.
Features implied_features(const SuiteChoice& choice, const Op& op);

/// As results and files have it.
std::string full_name(const Case& each);

/// Those of `ops` that the choice says something of. Every case, dimension and attribute that it
/// names must belong to one of them.
std::vector<const Op*> ops_for(const SuiteChoice& choice, std::vector<const Op*> ops);

/// With a shape, the cases default to the typical ones, and "all" leaves out those that are nothing
/// but a shape. Throws an Error for a shape that memory cannot hold.
std::vector<Case> choose_cases(const SuiteChoice& choice, const Op& op, std::vector<Case> cases);

/// With one for each combination of features that the choice asks for. Throws an Error for a dtype
/// that has none, and for a backward pass that the op lacks.
std::vector<Case> stress_cases_in(const SuiteChoice& choice, const Op& op, Format dtype);

/// Those with inputs that are spread out in memory, for the choice's own features.
std::vector<SpacedCase> spaced_cases_in(const SuiteChoice& choice, const Op& op, Format dtype);

/// Writes each chosen case as a file in `folder`. Empty lists mean all ops and dtypes. A case with
/// a feature is written only if that is among `features`, or the choice asks for it.
std::vector<Path> write_cases(const Path& folder, const SuiteChoice& choice,
                              const std::vector<const Op*>& ops, std::vector<Format> dtypes,
                              const Features& features);

/// The nearest sizes within a kernel's limits that keep the op's rule.
Sizes fit(const Op& op, Sizes sizes, const std::vector<SizeLimit>& limits);

/// Throws an Error that names the limit, unless the kernel takes these sizes as they are.
void require_fit(const Sizes& sizes, const KernelInfo& kernel);

}  // namespace ulpgate

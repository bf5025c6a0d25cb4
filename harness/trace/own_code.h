// What two matched calls do themselves, apart from the matched calls within them.
#pragma once

#include "harness/trace/align.h"
#include "harness/trace/distance.h"

namespace ulpgate::trace {

/// One side's call, and those that are merged into it.
using OwnCode = std::vector<const Call*>;
Both<OwnCode> own_code_of(const Match& match);

Ports weights_of(const OwnCode& code);
/// The gradients that it gave one of its weights in a backward pass.
std::vector<const Summary*> gradients_of(const OwnCode& code, Time pass, const std::string& weight);

Sensitivity sensitivity_of(const Match& match);

/// Whether the bad side takes a norm's root in 16 bits, where the good side's was wider or fused.
bool has_lost_upcast(const Match& match);

/// Whether its epsilon is another, which is no rounding however little it changes these values.
bool has_other_epsilon(const Match& match);

/// What differs in their settings, classes and operations.
std::vector<std::string> changes_in(const Match& match);

}  // namespace ulpgate::trace

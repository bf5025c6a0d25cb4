// Why a search names no culprit, in words.
#pragma once

#include "harness/bisect/search.h"

namespace ulpgate::bisect {

std::string why_stopped(const Space& space, const Outcome& outcome, const Criteria& criteria);
std::string why_same(const Finding& finding, const Trials& trials);
std::string why_ambiguous(const Space& space, const Finding& finding, const Suspect& suspect);
std::string why_undecided(const Finding& finding);

}  // namespace ulpgate::bisect

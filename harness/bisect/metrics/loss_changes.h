// A loss culprit makes the loss worse. Other commits move the curve too, by another seed, order of
// batches or rounding, or for the better. Those are taken out of the curves, and the search goes
// on.
#pragma once

#include "harness/bisect/search.h"

namespace ulpgate::bisect {

Finding assess_loss(const Graph& graph, const Trials& trials, const Criteria& criteria,
                    std::size_t width);

}  // namespace ulpgate::bisect

// From a culprit to a module: it and its parent run once more, under the trace recorder.
#pragma once

#include "harness/bisect/bisection.h"

namespace ulpgate::bisect {

/// Gives each culprit its explanation, or the result a note that says why it has none. The traces
/// are kept under `journal`, and used again.
void explain(Result& result, ProbeRunner& prober, const Path& journal);

}  // namespace ulpgate::bisect

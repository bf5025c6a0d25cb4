// Checks of what lives in the caller's own process: a callable, or tensors in memory.
#pragma once

#include "harness/check/run/run_plan.h"
#include "harness/tensor/tensor_file.h"

namespace ulpgate {

struct CallableCheck {
  KernelInfo kernel;  ///< it is checked in all its dtypes
  PlanRequest request;
  CheckOptions checks;
  std::vector<Sizes> shapes;  ///< if there are any, each gets all the cases that are about values
};

/// The names of the cases that would run, before any suffix for a shape. Bad requests throw.
std::vector<std::string> planned_cases(const CallableCheck& check);

/// All launches are on the calling thread.
Results check_callable(const CallableCheck& check, Launcher& launcher);

/// Judges `out` against the inputs beside it. The check gives the op, the name, the attributes, the
/// rule and the folders.
Results judge_tensors(const CallableCheck& check, const TensorFile& tensors, const Target& target,
                      ReferenceDevice* device);

}  // namespace ulpgate

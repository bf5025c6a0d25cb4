// The jobs of the stress suite, and what jobs from files share with them.
#pragma once

#include "harness/check/plan/plan.h"

namespace ulpgate {

/// All that a kernel for it can declare.
std::vector<std::string> features_of(const Op& op);

/// Those that the kernel declares, and for which there is no case.
std::vector<std::string> untested_features(const KernelInfo& kernel);

/// The first of the features that the kernel does not declare, or nothing.
std::string undeclared(const Features& features, const KernelInfo& kernel);

std::vector<const Kernel*> kernels_for(const Op& op, const std::vector<Kernel>& kernels);
void require_dtype(const KernelInfo& kernel, Format dtype);
Rule rule_for(const PlanRequest& request, const Kernel& kernel, const Op& op);

/// "rms_norm normal seed=0 n=1024 rows=32 eps=1e-06". Goldens store it, so its form never changes.
std::string identity_of(const Op& op, const std::string& name, std::uint64_t seed,
                        const Sizes& sizes, const Attributes& attributes);

/// Kernels that are held to one rule on one problem share its job.
void add_to_job(std::vector<Job>& jobs, const Job& wanted, const Kernel& kernel);

std::vector<Job> suite_jobs(PlanRequest request, const std::vector<const Op*>& ops,
                            const std::vector<Kernel>& kernels, std::vector<std::string>& notes);

}  // namespace ulpgate

// For tests: says how a snippet of PTX must fail.
#pragma once

#include <gmock/gmock.h>

#include "harness/ptx/fault.h"
#include "harness/ptx/tests/test_bench.h"

namespace ulpgate::ptx {

inline auto faults_with(Fault::Kind kind, const std::string& words) {
  return ::testing::Throws<Fault>(
      ::testing::AllOf(::testing::Property(&Fault::kind, kind),
                       ::testing::Property(&Fault::what, ::testing::HasSubstr(words))));
}

/// On `words` words of zeros.
inline auto running(const std::string& body, const Launch& launch = {}, const Options& options = {},
                    std::size_t words = 8) {
  return [=] { run_snippet(body, Words(words), launch, options); };
}

}  // namespace ulpgate::ptx

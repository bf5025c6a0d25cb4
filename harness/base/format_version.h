// What goldens, history databases and bisect journals say of a version that they cannot read.
#pragma once

#include <string>

#include "harness/base/error.h"
#include "harness/base/file.h"

namespace ulpgate {

inline Error unknown_version(const Path& path, const std::string& found, int newest) {
  return Error{path.string() + " has format version " + found + ", and this ulpgate reads up to " +
               std::to_string(newest) + ". Upgrade it."};
}

}  // namespace ulpgate

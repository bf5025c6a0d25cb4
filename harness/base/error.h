#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace ulpgate {

/// Bad usage, bad input or a broken environment. Its text is for the user: it names the thing at
/// fault and, where there is one, the remedy. The command line exits 2 on it.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An Error for a failed system call, from the `errno` that it left.
inline Error system_error(const std::string& what, int code = errno) {
  return Error{what + ": " + std::generic_category().message(code)};
}

}  // namespace ulpgate

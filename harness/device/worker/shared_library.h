#pragma once

#include <dlfcn.h>

#include <string>

#include "harness/base/error.h"

namespace ulpgate {

/// A library that stays loaded until the worker ends.
class SharedLibrary {
 public:
  SharedLibrary(const std::string& path, int visibility)
      : handle_(::dlopen(path.c_str(), RTLD_NOW | visibility)) {
    if (handle_ == nullptr) {
      throw Error(::dlerror());
    }
  }

  /// Null if neither it nor a library that it needs has the symbol.
  template <class Function>
  Function* find(const char* name) const {
    return reinterpret_cast<Function*>(::dlsym(handle_, name));
  }

 private:
  void* handle_;
};

}  // namespace ulpgate

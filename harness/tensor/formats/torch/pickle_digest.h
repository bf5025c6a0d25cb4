// Tells whether two pickled objects that are not understood hold the same.
#pragma once

#include <map>
#include <unordered_map>

#include "harness/tensor/formats/torch/pickled_tensor.h"

namespace ulpgate {

class PickleDigests {
 public:
  explicit PickleDigests(const PickleSources& sources) : sources_(sources) {}

  /// A hash of all that the values lead to, with storages' bytes and without their keys and
  /// devices. It is "" if they nest too deeply.
  std::string of(const std::vector<const pickle::Value*>& values);

 private:
  const std::string& digest(const pickle::Value* value, int depth);
  std::string contents(const pickle::Value& value, int depth);

  const PickleSources& sources_;
  std::unordered_map<const pickle::Value*, std::string> known_{{nullptr, "-"}};
  std::map<std::string, std::string> storages_;
};

}  // namespace ulpgate

#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace ulpgate::ptx {

/// Whatever stops a launch.
class Fault : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    unsupported,  ///< the simulator's shortcoming, and no finding about the kernel
    configuration,
    shared_size,
    cluster_size,
    not_resident,  ///< a cooperative launch has more blocks than can run at once
    illegal_address,
    misaligned_address,
    illegal_instruction,
    assertion,
    deadlock,
    race,
    uninitialised,
    endless_loop,
  };

  Fault(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  [[nodiscard]] Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

inline Fault unsupported(const std::string& message) {
  return {Fault::Kind::unsupported, message};
}

}  // namespace ulpgate::ptx

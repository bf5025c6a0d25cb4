#include <cstdlib>

#include "harness/base/error.h"
#include "harness/base/hash.h"
#include "harness/base/memory.h"
#include "harness/python/bindings/bindings.h"

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace nb = nanobind;
  // Replays make and drop arrays of some megabytes all the time. Once glibc has freed a block this
  // large, it keeps such memory, and does not fault it in again each time.
  void* volatile block = std::malloc(31 << 20);
  std::free(block);

  const nb::exception<ulpgate::Error> error(module, "SetupError", PyExc_ValueError);
  module.attr("version") = ULPGATE_VERSION;
  module.def("hash_of",
             [](const nb::ndarray<const std::uint8_t, nb::c_contig, nb::device::cpu>& bytes) {
               return ulpgate::hash_of(std::as_bytes(std::span(bytes.data(), bytes.size())));
             });
  module.def("usable_memory", ulpgate::usable_memory);
  ulpgate::python::bind_tensors(module);
  ulpgate::python::bind_reports(module);
  ulpgate::python::bind_checks(module);
  ulpgate::python::bind_replaying(module);
  ulpgate::python::bind_recorded_checks(module);
  ulpgate::python::bind_simulator(module);
  ulpgate::python::bind_cuda_kernels(module);
}

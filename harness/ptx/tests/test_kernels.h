// What test_kernels.cu shares with its tests.
#pragma once

namespace ulpgate::ptx {

struct WmmaProblem {
  /// In elements: 16 bytes even of single bits.
  static constexpr unsigned stride = 128;
  static constexpr unsigned matrix_bytes = 16 * 1024;

  const void* a;
  const void* b;
  const void* c;
  void* d;
  bool a_by_row;
  bool b_by_row;
  bool sums_by_row;
};

}  // namespace ulpgate::ptx

// What two files hold under one name.
#pragma once

#include "harness/check/compare/compared.h"
#include "harness/tensor/tensor_file.h"

namespace ulpgate {

/// Those of both files: in the order in which one of them was saved, and the rest in natural order.
std::vector<std::string> names_in(const TensorFile& expected, const TensorFile& actual);

/// Tensors whose shapes differ are an Error.
Compared compare_named(const std::string& name, const TensorFile& expected,
                       const TensorFile& actual, std::optional<double> ulp);

/// A safetensors file has only labels, such as format=pt, and a .npy file has nothing. So beside
/// those formats, a value counts only if it is a number on both sides.
bool is_label(const std::string& name, const TensorFile& expected, const TensorFile& actual);

}  // namespace ulpgate

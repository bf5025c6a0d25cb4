#pragma once

#include <string>
#include <string_view>

#include "harness/base/file.h"

namespace ulpgate {

/// XXH3's 128 bits, as 32 hex digits. Stored files hold these, so the function never changes.
std::string hash_of(ByteSpan bytes);
std::string hash_of(std::string_view text);

}  // namespace ulpgate

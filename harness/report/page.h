// The look that the pages of single reports share.
#pragma once

#include <string>

namespace ulpgate {

/// A whole page, which needs no other file. Both arguments are HTML.
std::string page(std::string_view title, const std::string& body);

/// A line of a <dl>. The term is HTML, and `text` stays text.
std::string page_entry(std::string_view term, const std::string& text);

}  // namespace ulpgate

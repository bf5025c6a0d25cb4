// The look that all the pages share.
#pragma once

#include <string>

namespace ulpgate {

/// A whole page, which needs no other file. The first two arguments are HTML.
std::string document(std::string_view title, const std::string& body,
                     std::string_view more_style = "");

/// The same, under its title as a heading.
std::string page(std::string_view title, const std::string& body);

/// A line of a <dl>. The term is HTML, and `text` stays text.
std::string page_entry(std::string_view term, const std::string& text);

}  // namespace ulpgate

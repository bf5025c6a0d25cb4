#include "harness/report/page.h"

#include <fmt/format.h>

#include "harness/report/assets.h"
#include "harness/report/markup.h"

namespace ulpgate {

std::string document(std::string_view title, const std::string& body, std::string_view more_style) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>ulpgate: {}</title><style>{}{}</style>
{}</html>
)",
                     title, assets::page_style, more_style, body);
}

std::string page(std::string_view title, const std::string& body) {
  return document(title, fmt::format("<h1>{}</h1>\n{}", title, body));
}

std::string page_entry(std::string_view term, const std::string& text) {
  return fmt::format("<dt>{}</dt><dd>{}</dd>\n", term, escaped(text));
}

}  // namespace ulpgate

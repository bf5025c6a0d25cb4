#include "harness/report/page.h"

#include <fmt/format.h>

#include "harness/report/markup.h"

namespace ulpgate {
namespace {

constexpr std::string_view page_style = R"(
:root { color-scheme: light dark; --base: #3b6fb6; --new: #d1620a; --faint: #8884 }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { text-transform: capitalize; margin-bottom: 0 } h2 { font-size: 1.1rem; margin: 2rem 0 0 }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .3rem 1rem } dt { font-weight: 600 } dd { margin: 0 }
svg { width: 100% } text { font-size: 13px; fill: currentColor } line { stroke: var(--faint) }
polyline { fill: none; stroke-width: 1.3; stroke-linejoin: round; stroke-linecap: round } polygon { fill: var(--faint) }
.baseline { stroke: var(--base) } .candidate { stroke: var(--new); stroke-dasharray: 5 3 }
.key { width: 2rem; height: .7rem } .key polyline { stroke-width: 2.5 } pre { white-space: pre-wrap }
.module, circle.baseline { fill: var(--base) } .fault, circle.candidate { fill: var(--new) } circle { stroke-width: 0 }
.other { stroke: #8889 } circle.other { fill: #888 } polyline.parent { stroke: #2a9d8f; stroke-width: 2 } circle.parent { fill: #2a9d8f }
polyline.culprit { stroke: #d6336c; stroke-width: 2 } circle.culprit { fill: #d6336c } polyline, line { vector-effect: non-scaling-stroke }
.keys span { white-space: nowrap; margin-right: 1rem } code, pre { font-size: .85rem }
dd code { display: block; padding: .3rem .5rem; background: var(--faint); border-radius: 4px; user-select: all }
.table { overflow-x: auto } table { border-collapse: collapse; font-size: .9rem; margin-top: .5rem }
th, td { text-align: left; padding: .2rem .6rem; border-bottom: 1px solid var(--faint); white-space: nowrap }
@media (max-width: 36rem) { dl { display: block } dd { margin-bottom: .5rem } text { font-size: 26px } circle { r: 9px } svg { overflow: visible } svg[role] { width: 90%; margin: .7rem 0 .5rem 8% } }
)";

}  // namespace

std::string page(std::string_view title, const std::string& body) {
  return fmt::format(R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>ulpgate: {0}</title><style>{1}</style>
<h1>{0}</h1>
{2}</html>
)",
                     title, page_style, body);
}

std::string page_entry(std::string_view term, const std::string& text) {
  return fmt::format("<dt>{}</dt><dd>{}</dd>\n", term, escaped(text));
}

}  // namespace ulpgate

// The texts of the files in assets/, which the build puts into the program.
#pragma once

namespace ulpgate::assets {

extern const char* const page_style;
extern const char* const dashboard_style;
extern const char* const dashboard_script;
/// Chart.js, from the system's package. Empty if the build found none.
extern const char* const chart_library;

}  // namespace ulpgate::assets

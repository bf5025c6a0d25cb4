// The nightly page: a static site with no script, which works from a file.
#pragma once

#include "harness/history/timeline.h"

namespace ulpgate {

/// Writes index.html, and a page for each kernel's cell and each other series.
void write_dashboard(const history::Timeline& timeline, const Path& folder);

std::string text_report(const history::Timeline& timeline, const Path& folder);
std::string json_report(const history::Timeline& timeline, const Path& folder);

std::string json_of_additions(std::size_t added, std::size_t known,
                              const std::vector<std::string>& unread);

}  // namespace ulpgate

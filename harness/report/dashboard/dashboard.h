// The nightly page, and the other reports of a history.
#pragma once

#include "harness/history/alerts.h"

namespace ulpgate {

using Alerts = std::vector<history::Alert>;

/// One file, which works offline. `database` is as its commands should name it.
std::string dashboard_page(const history::Timeline& timeline, const Alerts& alerts,
                           const Path& database);

/// The open alerts, under `title`.
std::string text_report(const Alerts& alerts, const std::string& title);
std::string summary_of(const history::Timeline& timeline, const Alerts& alerts);
/// `page` may be empty.
std::string json_report(const history::Timeline& timeline, const Alerts& alerts, Verdict verdict,
                        const Path& page);

/// For a pull request's comment. It starts with a mark by which the comment is found again.
std::string markdown_report(const Alerts& alerts, Verdict verdict, const std::string& summary);

std::string json_of_additions(std::size_t added, std::size_t known,
                              const std::vector<std::string>& unread);

}  // namespace ulpgate

#include "harness/report/dashboard/dashboard.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "harness/base/hash.h"
#include "harness/base/text.h"
#include "harness/report/dashboard/parts.h"
#include "harness/report/markup.h"
#include "harness/results/json_values.h"
#include "harness/runs/date.h"

namespace ulpgate {
namespace {

using history::Key;
using history::News;
using history::Series;
using history::Timeline;

constexpr std::size_t max_listed = 60;

/// The series of one kernel, dtype and arch, or of one log or benchmark.
using Cell = std::vector<const Series*>;
using Cells = std::map<Key, Cell>;

Key cell_of(const Key& key) {
  return {key.kernel, key.dtype, key.device, key.arch, "", key.kernel.empty() ? key.name : ""};
}

std::string name_of_cell(const Key& key) {
  return key.kernel.empty()
             ? key.name
             : stripped(fmt::format("{} {} {}", key.kernel, key.dtype, dashboard::place_of(key)));
}

std::string address_of(const Key& key) {
  const Key cell = cell_of(key);
  return fmt::format("cells/{:.16}.html",
                     hash_of(fmt::format("{}\n{}\n{}\n{}\n{}", cell.kernel, cell.dtype, cell.device,
                                         cell.arch, cell.name)));
}

std::string link_to(const Key& key) {
  return fmt::format(R"(<a href="{}">{}</a>)", address_of(key),
                     escaped(name_of_cell(key).substr(0, 200)));
}

std::string standing_of(const Series& series) {
  if (series.news == News::regressed || series.news == News::jumped) {
    return series.news == News::regressed ? "regressed" : "inconclusive";
  }
  return series.is_current ? series.last().verdict : "absent";
}

std::string verdict_of(const Cell& cell) {
  std::string worst = "absent";
  for (const Series* series : cell) {
    const std::string verdict = standing_of(*series);
    worst = series->is_current && (worst == "absent" ||
                                   history::severity_of(verdict) > history::severity_of(worst))
                ? verdict
                : worst;
  }
  return worst;
}

const Series& main_series(const Cell& cell) {
  const auto found =
      std::ranges::find(cell, "error", [](const Series* each) { return each->key.metric; });
  return found != cell.end() ? **found
                             : **std::ranges::min_element(cell, {}, [](const Series* each) {
                                 return each->key.metric == "run";
                               });
}

std::string section_of(const Series& series, std::size_t nights) {
  const std::string& detail = series.last().detail;
  return fmt::format(
      "<div><h3>{}</h3>{} {}{}{}</div>{}", escaped(dashboard::title_of(series.key)),
      dashboard::badge(standing_of(series)), dashboard::latest_value(series),
      dashboard::trend(series, nights, false),
      detail.empty() ? "" : "<p>Worst case: " + escaped(detail.substr(0, 400)) + "</p>",
      series.key.metric == "error" ? dashboard::histogram(series.last()) : "");
}

std::string page_of(const Key& key, const Cell& cell) {
  std::string charts;
  std::string changes;
  for (const Series* series : cell) {
    charts += section_of(*series, SIZE_MAX);
    for (auto change = series->changes.rbegin(); change != series->changes.rend(); ++change) {
      changes += fmt::format("<li><b>{}</b><br>{}</li>", escaped(dashboard::title_of(series->key)),
                             dashboard::change_item(*series, *change));
    }
  }
  return dashboard::page(
      name_of_cell(key),
      fmt::format(
          R"(<a href="../index.html">All results</a><h1>{}</h1><div class="charts">{}</div><h2>Changes</h2><ul>{}</ul>)",
          escaped(name_of_cell(key)), charts, changes.empty() ? "<li>None.</li>" : changes));
}

std::string list_of(std::vector<std::string> items, const std::string& otherwise) {
  if (const std::size_t all = items.size(); all > max_listed) {
    items.resize(max_listed);
    items.push_back(fmt::format("And {} more, on the pages of their cells.", all - max_listed));
  }
  return "<ul><li>" + (items.empty() ? otherwise : join(items, {}, "</li>\n<li>")) + "</li></ul>\n";
}

std::string news_of(const Timeline& timeline) {
  constexpr std::array words = {"Broke",         "Regressed",
                                "Did not run",   "Jumped; not yet confirmed by later nights",
                                "Still failing", "Fixed"};
  std::vector<std::string> items;
  for (std::size_t kind = 0; kind < words.size(); ++kind) {
    for (const Series& series : timeline.series) {
      if (series.news != static_cast<News>(kind)) {
        continue;
      }
      const bool is_failing = series.news == News::broke || series.news == News::still_failing;
      std::string item =
          fmt::format("{} <b>{}:</b> {} <small>{}</small>",
                      is_failing ? dashboard::badge(series.last().verdict) : "", words.at(kind),
                      link_to(series.key), escaped(dashboard::title_of(series.key).substr(0, 200)));
      item += is_failing ? "<br>" + escaped(series.last().detail.substr(0, 400)) : "";
      if (!series.changes.empty() &&
          (series.changes.back().is_of_verdict ? is_failing : series.news == News::regressed)) {
        item += "<br>" + dashboard::change_item(series, series.changes.back());
      }
      items.push_back(item);
    }
  }
  return "<section id=\"news\"><h2>Since the last night</h2>" +
         list_of(items, "&#10003; Nothing broke.") + "</section>";
}

std::string grid_cell(const Key& key, const Cell& cell) {
  const std::string verdict = verdict_of(cell);
  return fmt::format(R"(<td{}><a href="{}">{} {} <small>{}</small></a></td>)",
                     verdict == "fail" ? R"( class="fail")" : "", address_of(key),
                     dashboard::badge(verdict), dashboard::trend(main_series(cell), 30, true),
                     dashboard::latest_value(main_series(cell)));
}

std::string grid_of(const Cells& cells) {
  std::set<std::pair<std::string, std::string>> places;
  std::set<std::pair<std::string, std::string>> rows;
  std::string others;
  for (const auto& [key, cell] : cells) {
    if (key.kernel.empty()) {
      others += fmt::format("<tr><th>{}</th>{}</tr>\n", link_to(key), grid_cell(key, cell));
    } else {
      places.emplace(key.device, key.arch);
      rows.emplace(key.kernel, key.dtype);
    }
  }
  std::string grid = "<tr><th>kernel</th><th>dtype</th>";
  for (const auto& [device, arch] : places) {
    grid += "<th>" + escaped(dashboard::place_of({"", "", device, arch})) + "</th>";
  }
  for (const auto& [kernel, dtype] : rows) {
    grid += fmt::format("</tr>\n<tr><th>{}</th><td>{}</td>", escaped(kernel), escaped(dtype));
    for (const auto& [device, arch] : places) {
      const auto found = cells.find({kernel, dtype, device, arch});
      grid += found == cells.end() ? "<td></td>" : grid_cell(found->first, found->second);
    }
  }
  const auto table = [](const char* title, const std::string& body) {
    return fmt::format(R"(<h2>{}</h2><div class="scroll"><table>{}</table></div>)", title, body);
  };
  return (rows.empty() ? ""
                       : table("Kernels, and their share of the error budget", grid + "</tr>")) +
         (others.empty() ? "" : table("Runs and benchmarks", others));
}

std::string changes_of(const Timeline& timeline) {
  std::multimap<std::int64_t, std::pair<const Series*, const history::Change*>, std::greater<>> all;
  for (const Series& series : timeline.series) {
    for (const history::Change& change : series.changes) {
      all.insert({series.moments[change.place].entry->time, {&series, &change}});
    }
  }
  std::vector<std::string> items;
  for (const auto& [time, found] : all) {
    const auto& [series, change] = found;
    items.push_back(items.size() >= max_listed
                        ? ""
                        : fmt::format("{} <small>{}</small><br>{}", link_to(series->key),
                                      escaped(dashboard::title_of(series->key).substr(0, 200)),
                                      dashboard::change_item(*series, *change)));
  }
  return "<h2>Change points</h2>" + list_of(items, "None so far.");
}

/// For as many cells as keep the page small, and the failing ones first.
std::string details_of(const Cells& cells) {
  constexpr std::size_t max_bytes = 900000;
  std::string text;
  for (const bool is_failing : {true, false}) {
    for (const auto& [key, cell] : cells) {
      if ((verdict_of(cell) == "fail") == is_failing && text.size() < max_bytes) {
        const auto section = [](const Series* series) { return section_of(*series, 60); };
        text += fmt::format(
            R"(<details{}><summary>{} {}</summary><div class="charts">{}</div></details>)",
            is_failing ? " open" : "", dashboard::badge(verdict_of(cell)), link_to(key),
            join(std::span(cell).first(std::min<std::size_t>(cell.size(), 8)), section, ""));
      }
    }
  }
  return "<h2>The last 60 nights</h2>" + text +
         (text.size() < max_bytes ? "" : "<p>The tables above link to the others.</p>");
}

}  // namespace

void write_dashboard(const Timeline& timeline, const Path& folder) {
  Cells cells;
  for (const Series& series : timeline.series) {
    cells[cell_of(series.key)].push_back(&series);
  }
  for (const auto& [key, cell] : cells) {
    write_atomically(folder / address_of(key), page_of(key, cell));
  }
  const history::Entry& latest = *timeline.latest;
  write_atomically(
      folder / "index.html",
      dashboard::page(
          "ulpgate nightly",
          fmt::format(
              R"(<h1>ulpgate nightly</h1><p class="dim">{}, at <code>{}</code> {} &middot; {} so far</p>{}{}{}{})",
              runs::day_of(latest.time), escaped(latest.commit.substr(0, 12)),
              escaped(latest.subject.substr(0, 100)),
              counted(static_cast<std::int64_t>(timeline.nights), "night"), news_of(timeline),
              grid_of(cells), changes_of(timeline), details_of(cells))));
}

std::string text_report(const Timeline& timeline, const Path& folder) {
  std::int64_t changes = 0;
  for (const Series& series : timeline.series) {
    changes += std::ssize(series.changes);
  }
  return printable_lines(
      fmt::format("Wrote {}: {} series over {}, with {}. {} broke since the last night, {} stay "
                  "regressed, and {} did not run.\n",
                  printable((folder / "index.html").string()), timeline.series.size(),
                  counted(static_cast<std::int64_t>(timeline.nights), "night"),
                  counted(changes, "change point"),
                  std::ranges::count(timeline.series, News::broke, &Series::news),
                  std::ranges::count(timeline.series, News::regressed, &Series::news),
                  std::ranges::count(timeline.series, News::missing, &Series::news)));
}

std::string json_report(const Timeline& timeline, const Path& folder) {
  using json::Json;
  Json body = {{"page", (folder / "index.html").string()},
               {"nights", timeline.nights},
               {"series", timeline.series.size()},
               {"news", Json::array()},
               {"changes", Json::array()}};
  for (const Series& series : timeline.series) {
    const Key& key = series.key;
    const auto add = [&](const char* list, const Json& facts) {
      body[list].push_back({{"kernel", json::text_or_null(key.kernel)},
                            {"dtype", json::text_or_null(key.dtype)},
                            {"device", json::text_or_null(key.device)},
                            {"arch", json::text_or_null(key.arch)},
                            {"metric", key.metric},
                            {"name", json::text_or_null(key.name)}});
      body[list].back().update(facts);
    };
    if (series.news != News::none) {
      add("news", {{"news", dashboard::name_of(series.news)}});
    }
    for (const history::Change& change : series.changes) {
      add("changes", {{"date", runs::day_of(series.moments[change.place].entry->time)},
                      {"from", series.moments[change.previous].entry->commit},
                      {"to", series.moments[change.place].entry->commit},
                      {"before", json::number(change.before)},
                      {"after", json::number(change.after)},
                      {"stopped_passing", change.is_of_verdict},
                      {"bisect", json::text_or_null(history::bisect_command(series, change))}});
    }
  }
  return json::finish(name_of(timeline.verdict()), body);
}

std::string json_of_additions(std::size_t added, std::size_t known,
                              const std::vector<std::string>& unread) {
  return json::finish("pass", {{"added", added}, {"known", known}, {"unread", unread}});
}

}  // namespace ulpgate

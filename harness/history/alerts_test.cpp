#include "harness/history/alerts.h"

#include <gmock/gmock.h>

#include <cmath>
#include <iostream>
#include <set>

#include "harness/base/process.h"
#include "harness/runs/date.h"
#include "reference/numbers/random.h"

namespace ulpgate::history {
namespace {

constexpr Index series_count = 200;
constexpr Index night_count = 120;

/// It touches `count` series from `first` on. Its size is in standard deviations of their noise.
struct Cause {
  enum Kind : std::uint8_t { step, drift, outlier } kind;
  Index night;
  Index first;
  Index count;
  double size;

  [[nodiscard]] double at(Index series, Index when) const {
    if (series < first || series >= first + count || when < night ||
        (kind == outlier && when > night)) {
      return 0;
    }
    return kind == drift ? size * std::min(static_cast<double>(when - night + 1) / 30, 1.0) : size;
  }
};

/// Noise of 1% to 3%. A quarter of the series move to a machine that is 20% slower, a night in
/// twenty is missing, and so is a sample in a hundred.
struct World {
  std::uint64_t seed;
  std::vector<Cause> causes;

  [[nodiscard]] Draw draw(Index series, Index night) const {
    return {seed, series, night, 1000, 1000, 0, 1};
  }
  [[nodiscard]] bool has_night(Index night) const {
    return night + 1 == night_count || draw(999, night).uniform() > 0.05;
  }

  [[nodiscard]] History until(Index last) const {
    History history;
    for (Index night = 0; night <= last; ++night) {
      const Entry entry{
          .commit = "c" + std::to_string(night), .time = night * runs::seconds_a_day, .run = "run"};
      std::array<Entry, 2> by_machine = {entry, entry};
      by_machine[1].machine = night < 70 ? "old" : "new";
      for (Index series = 0; series < series_count && has_night(night); ++series) {
        double level = draw(series, night).normal();
        std::ranges::for_each(causes,
                              [&](const Cause& cause) { level += cause.at(series, night); });
        const bool moves = series >= 150;
        const double noise = 0.01 + 0.02 * draw(series, 998).uniform();
        if (night == last || draw(series + 500, night).uniform() > 0.01) {
          by_machine.at(moves ? 1 : 0)
              .samples.push_back({{.metric = "time", .name = std::to_string(series)},
                                  (moves && night >= 70 ? 1.2 : 1) * std::exp(noise * level)});
        }
      }
      std::ranges::copy_if(by_machine, std::back_inserter(history.entries),
                           [](const Entry& each) { return !each.samples.empty(); });
    }
    return history;
  }
};

struct Page {
  History history;
  Timeline timeline = timeline_of(history);
  std::vector<Alert> alerts = alerts_of(timeline);

  [[nodiscard]] std::vector<const Alert*> alerts_on(const Cause& cause) const {
    std::vector<const Alert*> found;
    for (const Alert& alert : alerts) {
      if (std::ranges::any_of(alert.members, [&](const Alert::Member& each) {
            const std::int64_t raised = night_of(*each.series->moments[each.change->raised].entry);
            return cause.at(std::stol(each.series->key.name),
                            std::min<Index>(raised,
                                            cause.kind == Cause::outlier ? raised : night_count)) !=
                       0 &&
                   raised < cause.night + 45 &&
                   (alert.state == AlertState::passed) == (cause.kind == Cause::outlier);
          })) {
        found.push_back(&alert);
      }
    }
    return found;
  }
};

std::uint64_t trials() {
  return std::stoul(environment("ULPGATE_TRIALS").value_or("6"));
}

World with_causes(std::uint64_t seed) {
  World world{seed,
              {{Cause::step, 35, 0, 1, 3},
               {Cause::step, 50, 10, 2, 3},
               {Cause::step, 65, 20, 4, 3},
               {Cause::step, 80, 30, 8, 3},
               {Cause::step, 95, 40, 1, 3},
               {Cause::step, 110, 50, 8, 10},
               {Cause::drift, 55, 60, 10, 8},
               {Cause::outlier, 42, 80, 1, 10},
               {Cause::outlier, 88, 90, 5, 10}}};
  for (Cause& cause : world.causes) {
    while (!world.has_night(cause.night)) {
      ++cause.night;
    }
  }
  return world;
}

TEST(Alerts, EachPlantedCauseIsOneAlertWhoseCommitsHoldIt) {
  std::size_t causes = 0;
  std::size_t single = 0;
  std::size_t steps = 0;
  std::size_t held = 0;
  for (std::uint64_t seed = 0; seed < trials(); ++seed) {
    const World world = with_causes(seed);
    const Page page{world.until(night_count - 1)};
    for (const Cause& cause : world.causes) {
      const std::vector<const Alert*> found = page.alerts_on(cause);
      ++causes;
      single += found.size() == 1 ? 1 : 0;
      for (const Alert* alert : found) {
        const bool has_command = cause.kind == Cause::step && !alert->bisect_command().empty();
        steps += has_command ? 1 : 0;
        held += has_command && night_of(*alert->good) < cause.night &&
                        night_of(*alert->bad) >= cause.night
                    ? 1
                    : 0;
      }
    }
  }
  std::cout << single << " of " << causes << " causes are one alert, and " << held << " of "
            << steps << " commands hold the cause\n";
  EXPECT_GE(100 * single, 95 * causes);
  EXPECT_GE(100 * held, 97 * steps);
}

TEST(Alerts, AStepOfThreeDeviationsIsRaisedWithinThreeNights) {
  // By the number of series, how many were raised by each night after their first.
  std::map<Index, std::array<std::size_t, 5>> raised;
  std::map<Index, std::size_t> planted;
  for (std::uint64_t seed = 0; seed < trials(); ++seed) {
    const World world = with_causes(seed);
    for (const Cause& cause : std::span(world.causes).first(5)) {
      ++planted[cause.count];
      bool is_raised = false;
      for (Index night = cause.night, seen = 0; seen < 4; ++night) {
        if (world.has_night(night)) {
          is_raised = is_raised || !Page{world.until(night)}.alerts_on(cause).empty();
          raised[cause.count].at(static_cast<std::size_t>(seen++)) += is_raised ? 1 : 0;
        }
      }
    }
  }
  std::size_t all = 0;
  for (const auto& [count, by_night] : raised) {
    std::cout << count << " series: of " << planted[count] << ", " << by_night[2]
              << " are raised by their third night, and " << by_night[3]
              << " three nights after their first\n";
    all += by_night[3];
  }
  EXPECT_GE(100 * all, trials() * 5 * 95);
}

TEST(Alerts, NoiseAloneRaisesAtMostOneAMonth) {
  std::size_t raised = 0;
  const std::uint64_t histories = (trials() + 2) / 3;
  for (std::uint64_t seed = 0; seed < histories; ++seed) {
    // Each night's page is made, since a later one may take an alert back.
    const World world{seed + 1000, {}};
    std::set<std::string> ids;
    for (Index night = 1; night < night_count; ++night) {
      if (!world.has_night(night)) {
        continue;
      }
      const Page page{world.until(night)};
      std::ranges::transform(page.alerts, std::inserter(ids, ids.end()), &Alert::id);
    }
    raised += ids.size();
  }
  std::cout << raised << " alerts in " << 4 * histories << " months\n";
  EXPECT_LE(raised, 4 * histories);
}

Page page_of(const std::vector<double>& values, const std::vector<Mark>& marks = {}) {
  History history{{}, marks};
  for (const double value : values) {
    const auto night = std::ssize(history.entries);
    history.entries.push_back({.commit = "c" + std::to_string(night),
                               .time = night * runs::seconds_a_day,
                               .samples = {{{.metric = "loss", .name = "a"}, value}}});
  }
  return {history};
}

TEST(Alerts, AJumpIsOpenOnItsFirstNightUntilItIsFixedOrAccepted) {
  std::vector<double> values = {2, 2.001, 2, 1.999, 2, 2.001, 2, 2, 2.5};
  const Page first = page_of(values);
  ASSERT_EQ(verdict_of(first.alerts), Verdict::fail);
  const std::vector<Mark> marks = first.alerts.front().marks({"ack"});
  values.insert(values.end(), 60, 2.5);
  EXPECT_EQ(page_of(values).alerts.at(0).id, first.alerts.front().id);
  EXPECT_EQ(verdict_of(page_of(values).alerts), Verdict::fail);
  EXPECT_EQ(verdict_of(page_of(values, marks).alerts), Verdict::pass);
  values.push_back(2);
  EXPECT_EQ(verdict_of(page_of(values).alerts), Verdict::pass);
  values.back() = 2.7;
  EXPECT_EQ(verdict_of(page_of(values, marks).alerts), Verdict::fail);
}

std::vector<double> levels(const std::vector<std::pair<double, std::size_t>>& stretches) {
  std::vector<double> values;
  for (const auto& [level, nights] : stretches) {
    for (std::size_t night = 0; night < nights; ++night) {
      values.push_back(level *
                       (1 + 0.005 * std::sin(std::pow(static_cast<double>(values.size()), 2))));
    }
  }
  return values;
}

TEST(Alerts, WhatIsLeftOfARegressionStaysOpen) {
  for (const auto& [values, size] : {std::pair(levels({{100, 20}, {300, 5}, {160, 10}}), 0.6),
                                     {levels({{100, 3}, {140, 15}}), 0.4},
                                     {levels({{100, 20}, {50, 2}, {100, 3}}), 1.0}}) {
    const Page page = page_of(values);
    ASSERT_EQ(verdict_of(page.alerts), Verdict::fail) << size;
    EXPECT_NEAR(page.alerts.front().members.front().change->standing_size(), size, 0.02);
  }
}

TEST(Alerts, AnAcceptedDriftThatGoesOnIsRaisedAgain) {
  std::vector<double> values;
  const auto drift_until = [&](std::size_t last) {
    while (values.size() < last) {
      const auto night = static_cast<double>(values.size());
      values.push_back(2 + 0.001 * std::sin(night * night) + 0.001 * std::max(night - 30, 0.0));
    }
  };
  drift_until(60);
  const Page first = page_of(values);
  ASSERT_EQ(first.alerts.size(), 1);
  EXPECT_EQ(first.alerts.front().kind, AlertKind::drift);
  const std::vector<Mark> marks = first.alerts.front().marks({"ack"});
  EXPECT_EQ(verdict_of(page_of(values, marks).alerts), Verdict::pass);
  drift_until(90);
  EXPECT_EQ(verdict_of(page_of(values, marks).alerts), Verdict::fail);
}

}  // namespace
}  // namespace ulpgate::history

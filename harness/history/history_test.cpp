#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "harness/base/error.h"
#include "harness/base/process.h"
#include "harness/base/text.h"
#include "harness/history/change_points.h"
#include "harness/history/database.h"
#include "harness/runs/date.h"
#include "reference/numbers/random.h"

namespace ulpgate::history {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// How many values the last change has had.
std::size_t length_of_jump(const std::vector<double>& values, double min_share) {
  const std::vector<ChangePoint> changes = change_points(values, {min_share});
  return changes.empty() || changes.back().passed ? 0 : values.size() - changes.back().place;
}

/// Of the changes that have lasted for three values.
std::vector<std::size_t> places(const std::vector<double>& values, double min_share = 0.02) {
  std::vector<std::size_t> found;
  for (const ChangePoint& change : change_points(values, {min_share})) {
    if (change.is_lasting(values.size())) {
      found.push_back(change.place);
    }
  }
  return found;
}

std::vector<double> series(std::uint64_t seed, Index size,
                           const std::function<double(const Draw&)>& value) {
  std::vector<double> values;
  values.reserve(static_cast<std::size_t>(size));
  for (Index place = 0; place < size; ++place) {
    values.push_back(value({seed, place, 0, size, 1, 0, 1}));
  }
  return values;
}

TEST(ChangePoints, FindsTheLastingShiftsOfARealSeriesAndNotItsDip) {
  const std::optional<std::string> corpus = environment("ULPGATE_CORPUS");
  if (!corpus) {
    GTEST_SKIP() << "ULPGATE_CORPUS is not set";
  }
  std::vector<double> values;
  for (const std::string& line :
       split(read_text(*corpus + "/runs/logs/series/tigerbeetle.csv"), '\n')) {
    if (!line.empty() && !line.starts_with("index")) {
      values.push_back(std::stod(split(line, ',').at(1)));
    }
  }
  const std::vector<std::size_t> found = places(values);
  RecordProperty("places", ::testing::PrintToString(found));
  EXPECT_EQ(found.at(0), 15);
  EXPECT_THAT(found, Contains(71));
  EXPECT_LE(found.size(), 8);
}

TEST(ChangePoints, FewSeriesOfNoiseShowAny) {
  const std::map<std::string, std::function<double(const Draw&)>> noises = {
      {"normal", [](const Draw& d) { return 100 + 5 * d.normal(); }},
      {"spiky", [](const Draw& d) { return 100 + 3 * d.normal() + (d.uniform() < 0.02 ? 60 : 0); }},
      {"skewed", [](const Draw& d) { return 100 * std::exp(0.15 * d.normal()); }},
      {"whole", [](const Draw& d) { return std::round(20.2 + 0.5 * d.normal()); }}};
  for (const auto& [name, noise] : noises) {
    for (const Index size : {10, 30, 100, 365}) {
      int alarms = 0;
      for (std::uint64_t seed = 0; seed < 500; ++seed) {
        alarms += places(series(seed, size, noise)).empty() ? 0 : 1;
      }
      RecordProperty(name + std::to_string(size), alarms);
      EXPECT_LT(alarms, 10) << name << " " << size;
    }
  }
}

TEST(ChangePoints, PlacesAShiftOfFourDeviations) {
  int exact = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const auto found = places(series(
        seed, 90, [](const Draw& d) { return 100 + 2 * d.normal() + (d.row >= 60 ? 8 : 0); }));
    exact += found == std::vector<std::size_t>{60} ? 1 : 0;
  }
  EXPECT_GE(exact, 85);
}

TEST(ChangePoints, WithNoNoiseThreeValuesMakeAShiftAndOneDoesNot) {
  EXPECT_THAT(places({5, 5, 5, 9, 5, 5, 5, 5, 5, 5, 6, 6, 6}), ElementsAre(10));
  EXPECT_THAT(places({5, 5, 5, 5, 5, 5, 5, 9}), ElementsAre());
  EXPECT_THAT(places({5, 5, 5, 5, 5.01, 5.01, 5.01, 5.01}), ElementsAre());
  EXPECT_EQ(length_of_jump({5, 5, 5, 5, 5, 5, 5, 9}, 0.02), 1);
  EXPECT_EQ(length_of_jump({5, 5, 5, 5, 5, 5, 9, 9}, 0.02), 2);
  EXPECT_EQ(length_of_jump({5, 5, 10, 10, 10}, 0.02), 3);
  EXPECT_EQ(length_of_jump({5, 5, 5, 5, 5, 5, 9, 5}, 0.02), 0);
}

TEST(Dates, AreInUtc) {
  EXPECT_EQ(runs::parse_date("2026-03-01"), 1772323200);
  EXPECT_EQ(runs::day_of(runs::parse_date("2026-03-01 00:30:00 +0100")), "2026-02-28");
  EXPECT_THROW(runs::parse_date("2026-02-30"), Error);
}

TEST(Database, AFlippedBitOrACutIsAnErrorOrChangesNothing) {
  const TemporaryFolder folder;
  const Path path = folder.path() / "h.db";
  const Entry entry{"f", "h", "c", "'); DROP TABLE entries; --",
                    5,   "",  "",  {{{"k"}, 0.3}, {{"l"}, NAN}, {{"m"}, -0.0}}};
  ASSERT_EQ(add_entries(path, {entry, entry}), 1);
  const std::string clean = read_text(path);
  for (std::size_t place = 0; place < clean.size(); ++place) {
    if (clean[place] == 0 && place % 97 != 0) {
      continue;
    }
    std::string damaged = clean;
    damaged[place] = static_cast<char>(damaged[place] ^ (1 << place % 8));
    damaged.resize(place % 97 == 0 ? place + 1 : damaged.size());
    write_atomically(path, damaged);
    try {
      const std::vector<Entry> read = read_history(path).entries;
      ASSERT_EQ(read.at(0).subject, entry.subject) << place;
      ASSERT_EQ(read.at(0).samples.at(0).value, 0.3) << place;
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), HasSubstr("h.db"));
      ASSERT_THROW(add_entries(path, {entry}), Error) << place;
      ASSERT_EQ(read_text(path), damaged) << place;
    }
  }
}

}  // namespace
}  // namespace ulpgate::history

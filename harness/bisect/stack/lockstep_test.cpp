#include "harness/bisect/stack/lockstep.h"

#include <gmock/gmock.h>

#include <iostream>

#include "harness/bisect/simulated_prober.h"
#include "harness/bisect/stack/lockstep_world.h"
#include "harness/bisect/stack/look_back.h"
#include "harness/runs/statistics.h"
#include "reference/numbers/random.h"

namespace ulpgate::bisect {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::UnorderedElementsAre;
using Place = LockstepWorld::Place;
using Ids = std::vector<std::string>;

double noise_at(std::uint64_t seed, std::size_t run, Index step = 0) {
  return Draw{seed, static_cast<Index>(run), step, 10000, 1000, 0, 1}.normal();
}

Record mismatch() {
  Record record{.ending = {1}};
  record.run.crash = runs::Crash{"ImportError", "cannot import name"};
  return record;
}

Ids culprits_of(const Result& result) {
  Ids ids;
  std::ranges::transform(result.culprits, std::back_inserter(ids),
                         [](auto& each) { return each.label.id; });
  return ids;
}

/// What a state that runs gives, and how it is judged.
struct Symptom {
  const char* name;
  Plan plan;
  std::function<Record(bool is_bad, std::uint64_t seed, std::size_t run)> record;
  Record of_mismatch = mismatch();
};

std::vector<Symptom> symptoms() {
  return {
      {"a slowdown of 3 sd",
       {{.is_wall_clock = true}},
       [](bool is_bad, std::uint64_t seed, std::size_t run) {
         return Record{.seconds = std::exp((is_bad ? 0.06 : 0) + 0.02 * noise_at(seed, run))};
       }},
      {"a loss that is 5 sd higher",
       {},
       [](bool is_bad, std::uint64_t seed, std::size_t run) {
         Record record;
         for (Index step = 1; step <= 40; ++step) {
           record.run.loss.set(step, 2 + 5 / std::sqrt(static_cast<double>(step)) +
                                         (is_bad ? 0.05 : 0) + 0.01 * noise_at(seed, run) +
                                         0.02 * noise_at(seed, run, step));
         }
         return record;
       }},
      {"status 1, which a mismatch gives too",
       {{.metrics = {Metric::exit}}},
       [](bool is_bad, std::uint64_t, std::size_t) { return Record{.ending = {is_bad ? 1 : 0}}; },
       Record{.ending = {1}, .last_words = "no such option"}}};
}

Result play(const LockstepWorld& world, const Symptom& symptom, std::uint64_t seed,
            const std::function<bool(const Subject&)>& is_bad) {
  SimulatedProber prober([&](const Subject& subject, std::size_t run) {
    return world.runs(subject) ? symptom.record(is_bad(subject), seed, run) : symptom.of_mismatch;
  });
  Result result = bisect_timeline(world.timeline, symptom.plan, prober);
  result.runs = prober.runs();
  return result;
}

struct Score {
  std::size_t right = 0;
  std::size_t paired =
      0;  ///< of those, where the culprit runs only with another, and both are listed
  std::size_t wrong = 0;
  std::vector<double> runs;

  void add(const LockstepWorld& world, const Place& culprit, const Result& result) {
    const Ids named = culprits_of(result);
    const bool is_listed =
        !world.is_separable(culprit) && named.empty() && result.verdict == Verdict::ambiguous &&
        std::ranges::count(result.candidates, world.id_of(culprit), &Label::id) == 1 &&
        result.candidates.size() <= world.timeline.lines.size();
    right += named == Ids{world.id_of(culprit)} || is_listed ? 1 : 0;
    paired += is_listed ? 1 : 0;
    wrong += !named.empty() && named != Ids{world.id_of(culprit)} ? 1 : 0;
    runs.push_back(static_cast<double>(result.runs));
  }
};

TEST(Lockstep, NamesTheRepositoryAndTheCommit) {
  const std::uint64_t trials = std::stoul(environment("ULPGATE_TRIALS").value_or("20"));
  Score all;
  for (const Symptom& symptom : symptoms()) {
    for (const std::size_t repositories : {2, 3}) {
      Score score;
      for (std::uint64_t seed = 0; seed < trials; ++seed) {
        const LockstepWorld world(repositories, 120, seed);
        const Place culprit = world.places[random_bits(seed, 0) % world.places.size()];
        const Result result = play(world, symptom, seed, [&](const Subject& each) {
          return LockstepWorld::has(each, culprit);
        });
        score.add(world, culprit, result);
        all.add(world, culprit, result);
      }
      std::cout << symptom.name << ", " << repositories << " repositories: " << score.right
                << " of " << trials << " are right (" << score.paired << " as one of a pair) and "
                << score.wrong << " wrong, in a median of " << runs::median(score.runs)
                << " runs\n";
    }
  }
  EXPECT_GE(100 * all.right, 97 * all.runs.size());
  EXPECT_LT(100 * all.wrong, all.runs.size());
}

TEST(Lockstep, NamesNoWrongCommitWhereAMismatchFailsInTheVerySameWay) {
  Symptom symptom = symptoms().back();
  symptom.of_mismatch = {.ending = {1}};
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    const LockstepWorld world(2 + seed % 2, 120, seed);
    const Place culprit = world.places[random_bits(seed, 0) % world.places.size()];
    const Result result = play(world, symptom, seed, [&](const Subject& each) {
      return LockstepWorld::has(each, culprit);
    });
    Ids listed = culprits_of(result);
    std::ranges::transform(result.candidates, std::back_inserter(listed), &Label::id);
    EXPECT_THAT(listed, ::testing::Contains(world.id_of(culprit))) << seed;
    EXPECT_LE(listed.size(), result.culprits.empty() ? 3 : 1) << seed;
  }
}

TEST(Lockstep, SaysWhenItTakesACommitOfEach) {
  LockstepWorld world(2, 60, 1);
  world.pairs.clear();
  const Place first{1, 7};
  const Place second{0, 20};
  for (const Symptom& symptom : symptoms()) {
    const Result result = play(world, symptom, 1, [&](const Subject& each) {
      return LockstepWorld::has(each, first) && LockstepWorld::has(each, second);
    });
    ASSERT_THAT(culprits_of(result), UnorderedElementsAre("1-7", "0-20")) << symptom.name;
    EXPECT_EQ(result.culprits[0].partners.at(0).id, result.culprits[1].label.id);
    EXPECT_THAT(result.notes.at(0), HasSubstr("takes both"));
  }
}

TEST(Lockstep, TwoSlowdownsThatDoNotNeedEachOtherAreNoPair) {
  LockstepWorld world(2, 60, 1);
  world.pairs.clear();
  SimulatedProber prober([](const Subject& each, std::size_t) {
    return Record{.seconds = (LockstepWorld::has(each, {1, 7}) ? 1.2 : 1) *
                             (LockstepWorld::has(each, {0, 20}) ? 1.1 : 1)};
  });
  const Result result = bisect_timeline(world.timeline, {{.is_wall_clock = true}}, prober);
  ASSERT_THAT(culprits_of(result), ElementsAre("1-7", "0-20"));
  EXPECT_THAT(result.culprits[1].partners, IsEmpty());
}

/// A history of 300 commits, of which only those from `oldest` on run.
Result look_back_in(std::size_t oldest, const Plan& plan,
                    const std::function<Record(std::size_t, std::size_t)>& record) {
  const LockstepWorld world(1, 300, 0);
  SimulatedProber prober([&](const Subject& subject, std::size_t run) {
    const std::size_t commit = std::stoul(subject.checkouts[0].commit.substr(2));
    return commit < oldest ? Record{.status = Status::not_built} : record(commit, run);
  });
  Result result = look_back(world.timeline, plan, prober, [&](const State& state) {
    const Space space = world.timeline.space_of(world.timeline.path(state, world.timeline.last()));
    return conclude(space, search(space, plan, prober), plan.criteria);
  });
  result.runs = prober.runs();
  return result;
}

TEST(LookBack, FindsACulpritAtAnyDistanceInRunsThatGrowWithItsLogarithm) {
  for (const std::size_t culprit : {300, 299, 297, 280, 200, 45, 1}) {
    for (const Symptom& symptom : symptoms()) {
      const Result result = look_back_in(0, symptom.plan, [&](std::size_t commit, std::size_t run) {
        return symptom.record(commit >= culprit, culprit, run);
      });
      EXPECT_THAT(culprits_of(result), ElementsAre("0-" + std::to_string(culprit))) << symptom.name;
    }
    const Result exact = look_back_in(0, {{.is_wall_clock = true}}, [&](std::size_t commit, auto) {
      return Record{.seconds = commit >= culprit ? 1.1 : 1};
    });
    EXPECT_LE(exact.runs, 2 * std::log2(302 - culprit) + 7) << culprit;
  }
}

TEST(LookBack, FindsAGoodEndJustBeforeCommitsStopBuilding) {
  const auto world = [](std::size_t commit, auto) {
    return Record{.ending = {commit >= 205 ? 1 : 0}};
  };
  const Plan plan{{.metrics = {Metric::exit}}};
  EXPECT_THAT(culprits_of(look_back_in(200, plan, world)), ElementsAre("0-205"));
  const Result hidden = look_back_in(210, plan, world);
  EXPECT_EQ(hidden.verdict, Verdict::inconclusive);
  EXPECT_THAT(hidden.notes.front(),
              HasSubstr("90 commits before the bad end. Older ones do not build"));
}

TEST(LookBack, NamesNothingWhereNothingChanged) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    const Symptom symptom = symptoms()[seed % 2];
    EXPECT_THAT(culprits_of(look_back_in(
                    0, symptom.plan,
                    [&](auto, std::size_t run) { return symptom.record(false, seed, run); })),
                IsEmpty())
        << seed;
  }
}

}  // namespace
}  // namespace ulpgate::bisect

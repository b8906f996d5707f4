// Small downloads end too soon for their speed to be measured, so a late one is detected by
// comparison with those before it.

#include <gmock/gmock.h>

#include "net/simulation.hpp"
#include "support/seeds.hpp"

namespace railyard::simulation {
namespace {

// One request at a time, so that every wait adds to the total time.
Scenario samples(std::uint64_t seed, std::uint64_t bytes) {
  return {.seed = seed,
          .direction = Direction::down,
          .requests = 100,
          .request_bytes = bytes,
          .concurrency = 1};
}

// What it costs, in seconds, that a gateway takes requests and answers none for a while.
double cost_of_a_hang(Scenario site, Duration from, Duration until) {
  const double undisturbed = run(site).seconds;
  site.faults = {
      {.ailment = Ailment::hung, .gateway = site.seed % 4, .from = from, .until = until}};
  const Report report = run(site);
  EXPECT_EQ(report.error, "");
  EXPECT_TRUE(report.credits_returned);
  EXPECT_GT(report.flights, site.requests) << "no request has met the fault";
  return report.seconds - undisturbed;
}

TEST(Stragglers, ALateSmallDownloadIsRacedLongBeforeItCountsAsSilent) {
  for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
    for (const std::uint64_t bytes : {4 * kib, 320 * kib}) {
      EXPECT_LT(cost_of_a_hang(samples(seed, bytes), 1s, 1600ms), 0.45) << seed << ' ' << bytes;
    }
  }
}

TEST(Stragglers, AGatewayThatLosesEveryRaceIsAvoided) {
  for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
    for (const std::uint64_t bytes : {4 * kib, 320 * kib}) {
      Scenario site = samples(seed, bytes);
      site.requests = 400;
      EXPECT_LT(cost_of_a_hang(site, 1s, for_ever), 1) << seed << ' ' << bytes;
    }
  }
}

TEST(Stragglers, NoneIsLateUntilEnoughHaveEnded) {
  Scenario site = samples(0, 4 * kib);
  const double undisturbed = run(site).seconds;
  site.faults = {{.ailment = Ailment::hung, .from = 100ms, .until = 700ms}};
  const Report report = run(site);
  EXPECT_GT(report.seconds, undisturbed + 0.5);
  EXPECT_EQ(report.flights, site.requests);
}

TEST(Stragglers, OneThatTakesAsLongAsTheOthersIsNotRaced) {
  for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
    Scenario site = samples(seed, 320 * kib);
    site.think_time = 400ms;
    site.concurrency = 8;
    EXPECT_EQ(run(site).flights, site.requests) << seed;
  }
}

TEST(Stragglers, APauseOfTheWholeStoreCausesNoStorm) {
  for (std::uint64_t seed = 0; seed < seed_count(8); ++seed) {
    Scenario site = samples(seed, 4 * kib);
    site.requests = 1000;
    site.concurrency = 32;
    site.faults = {{.ailment = Ailment::hung, .from = 200ms, .until = 800ms}};
    EXPECT_THAT(run(site).flights - site.requests, testing::AllOf(testing::Gt(0), testing::Le(4)))
        << seed;
  }
}

}  // namespace
}  // namespace railyard::simulation

// What faults cost, in virtual time, on four rails and four gateways of 200 Mbit/s.

#include <gmock/gmock.h>

#include "net/simulation.hpp"

namespace railyard::simulation {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;
using testing::UnorderedElementsAre;

class Failover : public testing::TestWithParam<Direction> {
 protected:
  Report finish() {
    Report report = run(site);
    EXPECT_EQ(report.error, "");
    EXPECT_TRUE(report.credits_returned);
    return report;
  }
  [[nodiscard]] double links_used(const Report& report) const {
    return site.bytes() / report.seconds / link_speed;
  }

  Scenario site{.direction = GetParam()};
};

INSTANTIATE_TEST_SUITE_P(, Failover, testing::Values(Direction::up, Direction::down),
                         [](const auto& test) { return test.index == 0 ? "Up" : "Down"; });

TEST_P(Failover, WithNoFaultAllLinksAreFullAndLittleIsSentTwice) {
  for (const auto strategy :
       {Strategy::adaptive, Strategy::round_robin, Strategy::least_connections}) {
    site.policy.strategy = strategy;
    const Report report = finish();
    EXPECT_GT(links_used(report), 0.9 * 4) << name_of(strategy);
    EXPECT_LT(report.duplicate_share, 0.02) << name_of(strategy);
    EXPECT_THAT(report.news, IsEmpty());
  }
}

TEST_P(Failover, ASilentRailAndGatewayCostUnderASecond) {
  for (const Duration from : {1000ms, 2100ms, 3300ms}) {
    site.faults = {{.rail = 1, .from = from}, {.gateway = 2, .from = from}};
    const double allowed =
        to_seconds(from) + (site.bytes() / link_speed - 4 * to_seconds(from)) / 3;
    const Report report = finish();
    EXPECT_LT(report.seconds, allowed + 1);
    EXPECT_THAT(report.news, UnorderedElementsAre(StartsWith("rail rail1 is sick"),
                                                  StartsWith("endpoint gw2 is sick")));
  }
}

TEST_P(Failover, ASlowLinkAddsWhatItCan) {
  for (const Fault& fault : {Fault{Ailment::slow, 1}, Fault{Ailment::slow, {}, 2}}) {
    site.faults = {fault};
    const Report report = finish();
    EXPECT_GT(links_used(report), 0.9 * 3.1) << (fault.rail ? "rail" : "gateway");
    EXPECT_LT(report.duplicate_share, 0.02) << (fault.rail ? "rail" : "gateway");
  }
}

TEST_P(Failover, AHealedRailIsUsedWithinThreeSeconds) {
  site.requests = 200;
  site.linger = 15s;
  for (const Ailment ailment : {Ailment::silent, Ailment::link_down, Ailment::refusing}) {
    site.faults = {{.ailment = ailment, .rail = 1, .from = 1s, .until = 8s}};
    const Report report = finish();
    EXPECT_LT(to_seconds(report.back_in_use[1].value_or(for_ever)), 8 + 3);
    EXPECT_THAT(report.news,
                ElementsAre(StartsWith("rail rail1 is sick"), "rail rail1 is healthy again"));
  }
}

TEST_P(Failover, RailsThatEachReachOneGatewayAreAllUsed) {
  for (std::size_t path = 0; path < 16; ++path) {
    if (path / 4 != path % 4) site.faults.push_back({.rail = path / 4, .gateway = path % 4});
  }
  EXPECT_GT(links_used(finish()), 0.85 * 4);
}

TEST_P(Failover, OneBadPairBlamesNeitherOfItsEnds) {
  site.faults = {{.rail = 1, .gateway = 2}};
  EXPECT_THAT(finish().news, ElementsAre(StartsWith("path from rail1 to gw2 is sick")));
}

TEST_P(Failover, AGatewayThatFailsInAnyWayIsBlamedOnceAndAvoided) {
  for (const Ailment ailment :
       {Ailment::silent, Ailment::refusing, Ailment::erring, Ailment::hung}) {
    SCOPED_TRACE(static_cast<int>(ailment));
    site.faults = {{.ailment = ailment, .gateway = 2, .from = 1s}};
    const Report report = finish();
    EXPECT_THAT(report.news, ElementsAre(StartsWith("endpoint gw2 is sick")));
    EXPECT_GT(links_used(report), 0.85 * 3);
  }
}

TEST_P(Failover, ARankLeavesItsOwnGatewayOnlyWhileThatIsDead) {
  site.policy = {.strategy = Strategy::rank, .launch = {.rank = 6}};
  site.requests = 20;
  EXPECT_THAT(finish().gateway_bytes, ElementsAre(0, 0, testing::Gt(0), 0));
  site.faults = {{.gateway = 2, .from = 1s}};
  EXPECT_THAT(finish().gateway_bytes, ElementsAre(0, 0, testing::Gt(0), testing::Gt(0)));
}

TEST_P(Failover, ATwoSecondReplyCausesNoStorm) {
  site.think_time = 2s;
  const Report report = finish();
  EXPECT_LE(report.flights, site.requests * 21 / 20);
  EXPECT_LT(report.duplicate_share, 0.01);
  EXPECT_THAT(report.news, IsEmpty());
}

TEST_P(Failover, SlowDownIsNoFaultOfAPath) {
  site.faults = {{Ailment::busy}};
  site.policy.retry_count = 0;
  const Report report = finish();
  EXPECT_LT(report.flights, 5 * site.requests / 2);
  EXPECT_THAT(report.news, IsEmpty());
}

TEST_P(Failover, ALongCompleteIsSentOnce) {
  site = {.think_time = 120s,
          .direction = GetParam(),
          .requests = 2,
          .request_bytes = kib,
          .patient = true};
  EXPECT_EQ(finish().flights, 2);
}

TEST_P(Failover, AFarServerGetsEnoughConnectionsToFillTheLinks) {
  site.round_trip = 100ms;
  site.think_time = 100ms;
  site.connection_speed = link_speed / 5;
  site.requests = 200;
  site.concurrency = 32;
  const Report report = finish();
  EXPECT_GT(links_used(report), 0.7 * 4);
  EXPECT_LT(report.duplicate_share, 0.02);
}

TEST_P(Failover, AFarRailTakesTheOverflowUnlessNearOnly) {
  site.distances = {{0, 10}, {0, 10}, {0, 21}, {0, 21}};
  EXPECT_GT(links_used(finish()), 0.9 * 4);
  site.policy.near_only = true;
  EXPECT_THAT(finish().rail_bytes, ElementsAre(testing::Gt(0), testing::Gt(0), 0, 0));
  site.faults = {{.rail = 0, .from = 1s}, {.rail = 1, .from = 1s}};
  EXPECT_THAT(finish().rail_bytes, testing::Each(testing::Gt(0)));
}

TEST_P(Failover, WithEveryPathDeadItTriesUntilTheTimeoutAndSaysWhat) {
  site.policy.transaction_timeout = 7s;
  for (const Ailment ailment : {Ailment::silent, Ailment::refusing}) {
    site.faults = {{.ailment = ailment, .from = 1s}};
    const Report report = run(site);
    EXPECT_NEAR(report.seconds, 1 + 7, 0.2);
    EXPECT_THAT(report.error, AllOf(HasSubstr("7 s without progress (--transaction-timeout)"),
                                    HasSubstr("rail0,rail1,rail2,rail3"), HasSubstr("gw3: ")));
    EXPECT_TRUE(report.credits_returned);
    site.faults[0].until = 6s;
    finish();
  }
}

TEST_P(Failover, RetryCountIsHowOftenARequestIsSentAgain) {
  site.faults = {{Ailment::erring}};
  site.requests = 1;
  for (const unsigned retries : {0U, 1U, 5U}) {
    site.policy.retry_count = retries;
    const Report report = run(site);
    EXPECT_EQ(report.flights, 1 + retries);
    EXPECT_THAT(report.error, AllOf(HasSubstr("--retry-count"), HasSubstr("HTTP 500")));
  }
}

TEST_P(Failover, WithHealthOffAnErringGatewayKeepsItsTurns) {
  site.faults = {{.ailment = Ailment::erring, .gateway = 2}};
  const std::size_t flights_with_health = finish().flights;
  site.policy.health_sensitivity = 0;
  const Report report = finish();
  EXPECT_GT(report.flights, flights_with_health + 10);
  EXPECT_THAT(report.news, IsEmpty());
}

}  // namespace
}  // namespace railyard::simulation

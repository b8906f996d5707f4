// Random scenarios with random faults. A failure names its seed, which replays it exactly.

#include <gmock/gmock.h>

#include "net/simulation.hpp"
#include "support/seeds.hpp"

namespace railyard::simulation {
namespace {

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_(seed), generator_(seed) {}

  std::size_t below(std::size_t limit) { return generator_() % limit; }
  Duration up_to(Duration limit) { return Duration(below(limit.count())); }

  Scenario site(std::size_t rails, std::size_t gateways) {
    Scenario site{.seed = seed_, .rails = rails, .gateways = gateways};
    site.policy.strategy = static_cast<Strategy>(below(4));
    site.policy.launch.rank = static_cast<std::uint32_t>(below(100));
    site.direction = static_cast<Direction>(below(2));
    site.request_bytes = std::array{4 * kib, mib, mib, 5 * mib}[below(4)];
    site.requests = 8 * rails;
    site.concurrency = 2 * rails;
    if (below(8) == 0) site.round_trip = 80ms;
    return site;
  }

  Fault fault(const Scenario& site) {
    Fault fault{.ailment = static_cast<Ailment>(below(7)), .from = up_to(500ms)};
    const std::size_t part = fault.ailment == Ailment::link_down ? 0 : below(3);
    if (part != 1) fault.rail = below(site.rails);
    if (part != 0) fault.gateway = below(site.gateways);
    return fault;
  }

  void add_passing_faults(Scenario& site) {
    for (std::size_t count = 1 + below(4); count > 0; --count) {
      Fault passing = fault(site);
      const std::size_t flaps = below(4) == 0 ? 4 : 1;
      for (std::size_t flap = 0; flap < flaps; ++flap) {
        passing.until = passing.from + up_to(1500ms / flaps);
        site.faults.push_back(passing);
        passing.from = passing.until + up_to(300ms);
      }
    }
  }

  void add_lasting_faults_that_spare_a_path(Scenario& site, std::size_t most) {
    const std::size_t rail = below(site.rails);
    const std::size_t gateway = below(site.gateways);
    for (std::size_t count = 1 + below(most); count > 0; --count) {
      const Fault lasting = fault(site);
      if (lasting.rail.value_or(rail) != rail || lasting.gateway.value_or(gateway) != gateway) {
        site.faults.push_back(lasting);
      }
    }
  }

 private:
  std::uint64_t seed_;
  std::mt19937_64 generator_;
};

void expect_to_finish(const Scenario& site) {
  const Report report = run(site);
  EXPECT_EQ(report.error, "") << "seed " << site.seed;
  EXPECT_TRUE(report.credits_returned) << "seed " << site.seed;
  EXPECT_LT(report.seconds, 25) << "seed " << site.seed;
}

TEST(FaultSchedule, TheWorkEndsOnceTheFaultsHeal) {
  for (std::uint64_t seed = 0; seed < seed_count(1000); ++seed) {
    Dice dice(seed);
    const std::size_t rails = 1 + dice.below(3);
    Scenario site = dice.site(rails, 1 + dice.below(3));
    dice.add_passing_faults(site);
    expect_to_finish(site);
  }
}

TEST(FaultSchedule, NothingFailsWhileOnePathLives) {
  for (std::uint64_t seed = 0; seed < seed_count(1000); ++seed) {
    Dice dice(seed);
    const std::size_t rails = 1 + dice.below(3);
    Scenario site = dice.site(rails, 2 + dice.below(3));
    dice.add_lasting_faults_that_spare_a_path(site, 6);
    expect_to_finish(site);
  }
}

TEST(FaultSchedule, BothHoldForEightRailsAndSixtyFourGateways) {
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    Dice dice(seed);
    Scenario site = dice.site(8, 64);
    dice.add_passing_faults(site);
    dice.add_lasting_faults_that_spare_a_path(site, 40);
    expect_to_finish(site);
  }
}

TEST(FaultSchedule, ASeedReplaysExactly) {
  Dice dice(7);
  Scenario site = dice.site(4, 4);
  site.faults = {{Ailment::busy}};
  const Report first = run(site);
  EXPECT_EQ(run(site).rail_bytes, first.rail_bytes);
  ++site.seed;
  EXPECT_NE(run(site).rail_bytes, first.rail_bytes);
}

}  // namespace
}  // namespace railyard::simulation

#include "base/config.hpp"

#include <gmock/gmock.h>

#include "base/value_syntax.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::AllOf;
using testing::HasSubstr;

Config config_of(const Environment& environment) { return parse_config(Settings(environment)); }
Launch launch_of(const Environment& environment) { return config_of(environment).policy.launch; }

TEST(ValueSyntax, Sizes) {
  for (const char* text : {"64MiB", "64M", "64 mib", " 64Mi ", "67108864", "65536k", ".0625G"}) {
    EXPECT_EQ(parse_size(text), 64 * mib) << text;
  }
  EXPECT_EQ(parse_size("1.5GB"), 1'500'000'000);
  EXPECT_EQ(parse_size("0.3kb"), 300);
  EXPECT_EQ(parse_size("16383P"), 16383 * mib * gib);
  for (const char* text : {"", ".", "M", "-1M", "1e9", "1.2.3", "1,5G", "8 MiBs", "16384P"}) {
    EXPECT_EQ(parse_size(text), std::nullopt) << text;
  }
}

TEST(ValueSyntax, Durations) {
  for (const char* text :
       {"90", "90.0s", "1.5m", "1.5 min", "90000ms", "0.025H", "1m30s", "1m 30s", "0:01:30"}) {
    EXPECT_EQ(parse_duration(text), 90s) << text;
  }
  for (const char* text :
       {"", "s", "-1", "inf", "nan", "1w", "1h30", "1:30", "::", "10000000000"}) {
    EXPECT_EQ(parse_duration(text), std::nullopt) << text;
  }
}

TEST(ValueSyntax, Switches) {
  for (const char* text : {"1", "true", "YES", "On"}) EXPECT_EQ(parse_switch(text), true);
  for (const char* text : {"0", "False", "no", "off"}) EXPECT_EQ(parse_switch(text), false);
  EXPECT_EQ(parse_switch("2"), std::nullopt);
}

TEST(Config, TheDeclaredDefaultsAreThoseOfThePolicy) {
  const Config config = config_of({});
  EXPECT_EQ(config.policy, PathPolicy{});
  EXPECT_EQ(config.memory_bytes, 128 * mib);
  EXPECT_FALSE(config.anonymous || config.quiet);
}

TEST(Config, EverySettingReachesItsField) {
  const Config config = config_of({{"RAILYARD_STRATEGY", "Least-Connections"},
                                   {"RAILYARD_MEMORY", "8M"},
                                   {"RAILYARD_ANONYMOUS", "yes"},
                                   {"RAILYARD_RANK", "2"},
                                   {"RAILYARD_GPU", "0"},
                                   {"RAILYARD_NUMA_RANGE", "21"},
                                   {"RAILYARD_NEAR_ONLY", "on"},
                                   {"RAILYARD_HEALTH_SENSITIVITY", "1000"},
                                   {"RAILYARD_RETRY_COUNT", "0"},
                                   {"RAILYARD_TRANSACTION_TIMEOUT", "2.5"},
                                   {"RAILYARD_NO_DISCOVERY", "1"},
                                   {"RAILYARD_QUIET", "true"}});
  const PathPolicy expected{
      .strategy = Strategy::least_connections,
      .launch = {.rank = 2, .size = 3, .origin = "RAILYARD_RANK", .size_is_guess = true},
      .gpu = 0,
      .numa_range = 21,
      .near_only = true,
      .health_sensitivity = 1000,
      .retry_count = 0,
      .transaction_timeout = 2500ms,
      .discovery = false};
  EXPECT_EQ(config.policy, expected);
  EXPECT_EQ(config.memory_bytes, min_memory_bytes);
  EXPECT_TRUE(config.anonymous && config.quiet);
}

TEST(Config, ARefusalNamesTheVariableAndItsValue) {
  const Environment bad{{"RAILYARD_MEMORY", "7MiB"},
                        {"RAILYARD_STRATEGY", "fastest"},
                        {"S3_LOAD_BALANCE_STRATEGY", "random"},
                        {"RAILYARD_HEALTH_SENSITIVITY", "1001"},
                        {"RAILYARD_RETRY_COUNT", "-1"},
                        {"RAILYARD_TRANSACTION_TIMEOUT", "0"},
                        {"RAILYARD_GPU", "4294967296"},
                        {"RAILYARD_QUIET", "maybe"},
                        {"SLURM_PROCID", "first"}};
  for (const auto& entry : bad) {
    EXPECT_THAT(refusal([&] { config_of({entry}); }),
                AllOf(HasSubstr(entry.first), HasSubstr("'" + entry.second + "'")));
  }
}

TEST(Config, TheBorrowedStrategyYieldsToOurOwn) {
  Environment environment{{"S3_LOAD_BALANCE_STRATEGY", "round_robin"}};
  EXPECT_EQ(name_of(config_of(environment).policy.strategy), "round_robin");
  EXPECT_EQ(config_of(environment).strategy_origin, "S3_LOAD_BALANCE_STRATEGY");
  environment["RAILYARD_STRATEGY"] = "adaptive";
  EXPECT_EQ(config_of(environment).policy.strategy, Strategy::adaptive);
}

TEST(Launch, TorchrunBeatsTheSlurmTaskThatStartedIt) {
  EXPECT_EQ(launch_of({{"RANK", "9"},
                       {"WORLD_SIZE", "16"},
                       {"LOCAL_RANK", "1"},
                       {"GROUP_WORLD_SIZE", "2"},
                       {"SLURM_PROCID", "1"},
                       {"SLURM_NTASKS", "2"},
                       {"SLURM_LOCALID", "0"}}),
            (Launch{9, 16, 1, 2, "RANK"}));
}

TEST(Launch, NodesFollowFromTheRanksOnThisOne) {
  EXPECT_EQ(launch_of({{"OMPI_COMM_WORLD_RANK", "5"},
                       {"OMPI_COMM_WORLD_SIZE", "10"},
                       {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
                       {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}}),
            (Launch{5, 10, 1, 3, "OMPI_COMM_WORLD_RANK"}));
}

TEST(Launch, ALauncherThatAgreesWithPmiGivesThePlacement) {
  Environment environment{{"PMI_RANK", "3"},           {"PMI_SIZE", "4"},
                          {"FLUX_TASK_RANK", "3"},     {"FLUX_JOB_SIZE", "4"},
                          {"FLUX_TASK_LOCAL_ID", "1"}, {"FLUX_JOB_NNODES", "2"}};
  EXPECT_EQ(launch_of(environment), (Launch{3, 4, 1, 2, "PMI_RANK"}));
  environment["FLUX_TASK_RANK"] = "0";
  EXPECT_EQ(launch_of(environment), (Launch{3, 4, {}, {}, "PMI_RANK"}));
}

TEST(Launch, TheSizeIsAlwaysAboveTheRank) {
  EXPECT_EQ(launch_of({{"PALS_RANKID", "7"}, {"PALS_LOCAL_RANKID", "3"}}),
            (Launch{7, 8, 3, {}, "PALS_RANKID", true}));
  EXPECT_EQ(launch_of({{"RANK", "-1"}}), Launch{});
  EXPECT_THAT(refusal([] { launch_of({{"RANK", "4"}, {"WORLD_SIZE", "4"}}); }),
              HasSubstr("WORLD_SIZE"));
}

TEST(Launch, AGivenRankDropsTheLocalRankOfTheBatchScript) {
  EXPECT_EQ(launch_of({{"RAILYARD_RANK", "2"},
                       {"SLURM_PROCID", "0"},
                       {"SLURM_NTASKS", "8"},
                       {"SLURM_LOCALID", "0"},
                       {"SLURM_NNODES", "2"}}),
            (Launch{2, 8, {}, 2, "RAILYARD_RANK"}));
}

}  // namespace
}  // namespace railyard

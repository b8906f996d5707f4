// When a job may start from nothing, and what may leave its cache.

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>

#include "support/content.hpp"
#include "support/refusal.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

namespace disk = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Rank = Cluster::Rank;

void write(const Rank& rank, const std::string& name, Purpose purpose = Purpose::checkpoint) {
  rank.write(name, {{name + "/state-" + std::to_string(rank.number), noise(100'000)}}, purpose);
}

Cluster::Program finishing_with(const std::vector<std::string>& names) {
  return [names](const Rank& rank) {
    for (const std::string& name : names) write(rank, name);
    rank.job.finish();
  };
}

// An application that ignores the failure must get no further.
Cluster::Program refused(ErrorKind kind, const std::string& words) {
  return [=](const Rank& rank) {
    EXPECT_THAT(refusal([&] { rank.job.have_restart(); }, kind), HasSubstr(words));
    EXPECT_THAT(refusal([&] { rank.job.start_output("step-0"); }, kind), HasSubstr(words));
    rank.job.finish();
  };
}

void starts_from_nothing(const Rank& rank) { EXPECT_FALSE(rank.job.have_restart()); }

std::vector<std::string> cached(const Cluster& cluster) {
  std::vector<std::string> names;
  for (const std::string& path : Cluster::find(cluster.cache_of('a'), "state-0"))
    names.push_back(disk::path(path).parent_path().filename());
  return names;
}

TEST(FirstRun, IsOneWithNoContainerOrWithNoCheckpointEver) {
  Cluster cluster;
  disk::create_directories(cluster.prefix() + "/input");
  cluster.run("ab", starts_from_nothing);
  cluster.run("ab", [](const Rank& rank) {
    write(rank, "plot", Purpose::output);
    rank.job.finish();
  });
  cluster.run("ab", starts_from_nothing);
}

TEST(FirstRun, IsNotOneWhoseContainerIsOutOfSight) {
  Cluster cluster;
  cluster.start_afresh = true;
  cluster.options.container = cluster.prefix() + "/mounted/run";
  cluster.run("ab", refused(ErrorKind::not_found, "mount its file system"));
  EXPECT_THROW(Client().set_halt(cluster.options.container, {.now = true}), Error);
  EXPECT_FALSE(disk::exists(cluster.prefix()));

  disk::create_directories(cluster.options.container + "/.railyard/data/left");
  cluster.run("ab", refused(ErrorKind::damaged, "log"));
}

TEST(FirstRun, TakesASettingOnceNoCheckpointIsUsableAndKeepSparesThose) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  cluster.options.keep = 2;
  cluster.run("ab", finishing_with({"old-1", "old-2"}));
  cluster.start_afresh = true;
  cluster.run("cd", [](const Rank& rank) { EXPECT_EQ(rank.job.have_restart(), "old-2"); });
  for (const std::string& path : Cluster::find(cluster.prefix(), "state-1")) disk::remove(path);

  cluster.start_afresh = false;
  cluster.run("xy", refused(ErrorKind::damaged, "start-afresh"));
  cluster.start_afresh = true;
  cluster.run("xy", [](const Rank& rank) {
    starts_from_nothing(rank);
    finishing_with({"1", "2", "3"})(rank);
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("old-1", "old-2", "2", "3"));
}

TEST(FirstRun, IsNotOneWhoseCheckpointsWereLostRejectedOrRemoved) {
  Cluster cluster(Redundancy::single);
  cluster.run("ab", finishing_with({"cached"}));
  cluster.run("ax", refused(ErrorKind::damaged, "cached"));
  cluster.options.flush_every = 1;
  cluster.run("ab", finishing_with({"stored"}));
  cluster.run("ab", [](const Rank& rank) {
    rank.job.start_restart();
    rank.job.complete_restart(false);
    refused(ErrorKind::damaged, "could not read")(rank);
  });
  cluster.run("ab", [](const Rank& rank) { rank.job.remove("stored"); });
  cluster.run("yz", refused(ErrorKind::damaged, "removed"));
}

TEST(CacheRoom, IsNotExceededWhenFlushesFailForGood) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  cluster.options.fetch = false;
  std::ofstream(cluster.prefix()) << "in the way";
  cluster.run("ab", [&](const Rank& rank) {
    write(rank, "1");
    write(rank, "2");
    EXPECT_THAT([&] { write(rank, "3"); },
                testing::ThrowsMessage<Error>(HasSubstr("the cache has no room for 3")));
  });
  EXPECT_THAT(cached(cluster), ElementsAre("1", "2"));
}

TEST(CacheRoom, IsAwaitedOnlyUntilAHaltOrTheEndTime) {
  for (const bool halts : {false, true}) {
    Cluster cluster;
    cluster.options.flush_every = 1;
    cluster.options.flush_bytes_per_second = 100;
    if (halts) Client().set_halt(cluster.prefix(), {.now = true});
    if (!halts) cluster.options.end_time = Timestamp(std::chrono::seconds(1));
    cluster.run("ab", [&](const Rank& rank) {
      write(rank, "1");
      write(rank, "2");
      EXPECT_THAT(refusal([&] { write(rank, "3"); }, ErrorKind::unavailable),
                  HasSubstr("the job has to stop"));
    });
    EXPECT_THAT(cached(cluster), ElementsAre("1", "2"));
    if (halts) {
      EXPECT_THAT(cluster.notices(), HasSubstr("3 waits for room in the cache"));
    }
  }
}

TEST(CacheRoom, IsMadeByEvictingACheckpointButNoOutputIfTheUserChoseSo) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  cluster.options.fetch = false;
  cluster.options.evict_unflushed = true;
  std::ofstream(cluster.prefix()) << "in the way";
  cluster.run("ab", [&](const Rank& rank) {
    for (const char* name : {"1", "2", "3", "4"}) write(rank, name);
    write(rank, "plot", Purpose::output);
    EXPECT_THROW(write(rank, "5"), Error);
  });
  EXPECT_THAT(cached(cluster), ElementsAre("4", "plot"));
  disk::remove(cluster.prefix());
  cluster.run("ab", finishing_with({}));
  EXPECT_THAT(cluster.versions(), ElementsAre("4", "plot"));
}

TEST(CacheRoom, CountsWhatKilledRunsHaveLeft) {
  Cluster cluster;
  cluster.run("a", finishing_with({"good"}));
  for (int run = 0; run < 3; ++run) {
    cluster.run("a", [&](const Rank& rank) {
      rank.job.start_output("torn");
      std::ofstream(rank.job.route(cluster.prefix() + "/torn/state-0")) << "torn";
    });
  }
  EXPECT_THAT(cached(cluster), ElementsAre("good", "torn"));
}

TEST(CacheRoom, IsNotTakenFromAnotherLiveJob) {
  Cluster cluster;
  cluster.run("a", [&](const Rank& first) {
    write(first, "first-1");
    first.job.start_output("first-2");
    std::ofstream(first.job.route(cluster.prefix() + "/first-2/state-0")) << "state";
    cluster.run("a", finishing_with({"second-1", "second-2"}));
    cluster.options.purge_cache = true;
    cluster.run("a", finishing_with({}));
    cluster.scavenge("a", {.clean = true});
    EXPECT_THAT(cached(cluster), ElementsAre("first-1", "first-2"));
    EXPECT_TRUE(first.job.complete_output());
  });
}

TEST(Scavenge, FailsForAMistypedContainerUntilTheCacheIsSaved) {
  Cluster cluster;
  cluster.run("a", finishing_with({"step"}));
  const auto mistyped = [&] {
    return Client().scavenge(cluster.cache_of('a'), cluster.prefix() + "x");
  };
  EXPECT_THAT(refusal(mistyped, ErrorKind::invalid), HasSubstr("the unsaved step"));
  cluster.scavenge("a");
  EXPECT_THAT(mistyped().datasets, IsEmpty());
}

TEST(Scavenge, FailsIfTheOnlyCacheIsAnotherUsers) {
  const Cluster cluster;
  const std::string others = cluster.cache_of('a') + "/railyard-" + std::to_string(::geteuid() + 1);
  disk::create_directories(others);
  EXPECT_THAT(
      refusal([&] { std::ignore = Client().scavenge(cluster.cache_of('a'), cluster.prefix()); },
              ErrorKind::denied),
      HasSubstr(others));
}

TEST(Scavenge, MakesNoContainerWhereItsParentHasGone) {
  Cluster cluster;
  cluster.options.container = cluster.prefix() + "/run";
  cluster.run("a", finishing_with({"step"}));
  disk::remove_all(cluster.prefix());
  refusal(
      [&] {
        std::ignore =
            Client().scavenge(cluster.cache_of('a'), cluster.options.container, {.clean = true});
      },
      ErrorKind::not_found);
  EXPECT_THAT(cached(cluster), SizeIs(1));
}

}  // namespace
}  // namespace railyard

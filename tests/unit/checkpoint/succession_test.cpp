// What an earlier run has left gives way only to something as good.

#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <thread>

#include "railyard/caches.hpp"
#include "railyard/containers.hpp"
#include "support/content.hpp"
#include "support/refusal.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

namespace disk = std::filesystem;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using Rank = Cluster::Rank;
using Names = std::vector<std::string>;

void put(const Rank& rank, const std::string& name, Purpose purpose = Purpose::checkpoint) {
  rank.write(name, {{name + "/state-" + std::to_string(rank.number), noise(50'000)}}, purpose);
}

/// Restarts if it can, writes these checkpoints, and dies once their flushes have ended.
Cluster::Program dying_after(const Names& names) {
  return [names](const Rank& rank) {
    std::ignore = rank.read({});
    for (const std::string& name : names) put(rank, name);
    rank.job.wait();
  };
}

Cluster::Program offered(const std::string& name) {
  return [name](const Rank& rank) { EXPECT_EQ(rank.job.have_restart(), name); };
}

Names cached_files(const Cluster& cluster) {
  return Cluster::find(cluster.cache_of('a'), "state-0");
}

Scavenging scavenge_and_clean(const Cluster& cluster) {
  return Client().scavenge(cluster.cache_of('a'), cluster.prefix(), {.clean = true});
}

TEST(Succession, AnOutputBeforeTheRestartHidesNoCheckpoint) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  cluster.run("ab", dying_after({"good"}));
  for (const char* nodes : {"ab", "cd"}) {
    cluster.run(nodes, [](const Rank& rank) {
      put(rank, "mesh", Purpose::output);
      EXPECT_EQ(rank.read({}).at(""), "good");
      EXPECT_FALSE(rank.job.have_restart());
    });
  }
  cluster.run("ab", [](const Rank& rank) {
    put(rank, "step-0");
    EXPECT_THAT(refusal([&] { rank.job.have_restart(); }, ErrorKind::invalid),
                HasSubstr("restart first"));
  });
}

TEST(Succession, AJobWhoseRestartHasFailedWritesNothingUnlessItIsToStartAfresh) {
  const std::vector<Cluster::Program> failures{
      [](const Rank& rank) {
        rank.job.start_restart();
        rank.job.complete_restart(false);
      },
      [](const Rank& rank) { EXPECT_THROW(rank.job.load({}, "mistyped"), Error); },
      [](const Rank& rank) {
        std::array<char, 1> too_small{};
        EXPECT_THROW(rank.job.load({{"good/state-0", too_small}}, "good"), Error);
      }};
  for (const Cluster::Program& fails : failures) {
    Cluster cluster;
    cluster.options.flush_every = 1;
    cluster.options.keep = 1;
    cluster.run("ab", dying_after({"good"}));
    cluster.run("ab", [&](const Rank& rank) {
      fails(rank);
      EXPECT_THROW(put(rank, "untrained"), Error);
    });
    cluster.start_afresh = true;
    cluster.run("ab", [&](const Rank& rank) {
      fails(rank);
      put(rank, "untrained");
      rank.job.finish();
    });
    EXPECT_THAT(cluster.versions(), ElementsAre("good", "untrained"));
  }
}

TEST(Succession, AFirstRunGoesOnAfterALoadOfWhatIsNotThere) {
  Cluster cluster;
  cluster.run("ab", [](const Rank& rank) {
    EXPECT_THROW(rank.job.load({}, "pretrained"), Error);
    put(rank, "first");
  });
}

TEST(Succession, AnEarlierRunsParityOutlastsCheckpointsWithNone) {
  Cluster cluster(Redundancy::single);
  cluster.options.levels.front().cache_size = 2;
  CacheLevel with_parity = cluster.options.levels.front();
  with_parity.redundancy = Redundancy::xor_parity;
  with_parity.interval = 4;
  cluster.options.levels.push_back(with_parity);
  cluster.run("ab", dying_after({"1", "2", "3", "4", "5"}));
  cluster.run("ab", dying_after({"6", "7"}));
  cluster.run("ax", offered("4"));
}

TEST(Succession, OutputsEvictNoCheckpoint) {
  for (const char* nodes : {"ab", "abc"}) {
    Cluster cluster;
    cluster.run("ab", dying_after({"only"}));
    cluster.options.flush_in_background = true;
    cluster.options.flush_bytes_per_second = 1'000'000;
    cluster.run(nodes, [](const Rank& rank) {
      for (const char* name : {"x", "y", "z"}) put(rank, name, Purpose::output);
      rank.job.finish();
    });
    cluster.run("ab", offered("only"));
  }
}

TEST(Succession, DroppingWhatAnEarlierRunCachedLeavesItsFiles) {
  Cluster cluster;
  cluster.options.levels.front().cache_size = 2;
  cluster.run("ab", dying_after({"1", "2"}));
  cluster.run("ab", [](const Rank& rank) {
    std::ignore = rank.read({});
    rank.job.drop("1");
  });
  EXPECT_EQ(read_file(cluster.prefix() + "/1/state-1"), noise(50'000));
}

TEST(Succession, AStartFromNothingIsToldIfAnEarlierRunMayHaveLeftSomething) {
  Cluster cluster;
  cluster.run("ab", dying_after({"cached"}));
  EXPECT_EQ(cluster.notices(), "");
  cluster.options.flush_every = 1;
  cluster.run("cd", dying_after({"stored"}));
  EXPECT_THAT(cluster.notices(), HasSubstr("scavenge there"));
  cluster.options.fetch = false;
  cluster.run("xy", dying_after({}));
  EXPECT_THAT(cluster.notices(), HasSubstr("SCR_FETCH"));
}

TEST(Adoption, ACacheOfAnEarlierContainerIsNeitherUsedNorRemoved) {
  Cluster cluster;
  cluster.run("a", dying_after({"old-1", "old-2", "step"}));
  disk::remove_all(cluster.prefix());
  cluster.options.flush_every = 1;
  cluster.options.keep = 1;
  cluster.run("b", dying_after({"step", "new"}));

  EXPECT_THAT(refusal([&] { scavenge_and_clean(cluster); }, ErrorKind::conflict),
              HasSubstr("an earlier container"));
  cluster.run("a", offered("new"));
  cluster.run("a", dying_after({"newer", "newest"}));
  EXPECT_THAT(cluster.versions(), ElementsAre("newest"));
  EXPECT_THAT(cached_files(cluster), Contains(HasSubstr("/step/")));
}

TEST(Adoption, ALostContainersPlaceIsTakenByOneThatGoesOnFromTheCache) {
  Cluster cluster;
  cluster.options.levels.front().cache_size = 2;
  cluster.run("ab", dying_after({"1"}));
  disk::remove_all(cluster.prefix());
  cluster.run("ab", dying_after({"2"}));
  cluster.run("ab", [](const Rank& rank) {
    EXPECT_EQ(rank.job.start_restart(), "2");
    rank.job.complete_restart(false);
    EXPECT_EQ(rank.job.have_restart(), "1");
  });
  cluster.scavenge("ab");
  EXPECT_THAT(cluster.versions(), ElementsAre("2"));
}

TEST(Adoption, TakesNothingLaterThanWhatTheJobWentOnFrom) {
  Cluster cluster;
  cluster.run("a", dying_after({"old-1"}));
  cluster.run("b", dying_after({"old-2", "old-3", "old-4", "old-5"}));
  disk::remove_all(cluster.prefix());
  cluster.options.flush_every = 1;
  cluster.run("a", dying_after({"new"}));
  cluster.run("b", offered("new"));
}

TEST(Adoption, IsOpenToAReplicaThatIsMovedIntoPlace) {
  Cluster cluster;
  cluster.options.flush_every = 2;
  cluster.run("a", dying_after({"1", "2", "3"}));
  const std::string backup = cluster.prefix() + "-backup";
  Containers(Client()).replicate(cluster.prefix(), backup);
  disk::remove_all(cluster.prefix());
  disk::rename(backup, cluster.prefix());
  scavenge_and_clean(cluster);
  cluster.run("b", offered("3"));
}

TEST(Adoption, AJobMakesNoSecondContainerWhileItsOwnIsOutOfSight) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  const std::string away = cluster.prefix() + "-away";
  cluster.run("a", [&](const Rank& rank) {
    dying_after({"1"})(rank);
    disk::rename(cluster.prefix(), away);
    put(rank, "2");
    EXPECT_THAT(refusal([&] { rank.job.wait(); }, ErrorKind::unavailable), HasSubstr("has gone"));
    EXPECT_FALSE(disk::exists(cluster.prefix()));
    disk::rename(away, cluster.prefix());
    rank.job.finish();
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("1", "2"));
}

TEST(Cleaning, SparesTheLastGoodCopy) {
  const std::vector<std::function<void(const std::string&, const std::string&)>> harms{
      [](const std::string&, const std::string& file) { disk::remove(file); },
      [](const std::string&, const std::string& file) { disk::resize_file(file, 0); },
      [](const std::string& container, const std::string& file) {
        flip_a_byte(file);
        EXPECT_THAT(Client().verify(container).damage, SizeIs(1));
      }};
  for (const auto& harm : harms) {
    Cluster cluster;
    cluster.options.flush_every = 1;
    cluster.run("a", dying_after({"step"}));
    const std::string stored = Cluster::find(cluster.prefix() + "/.railyard", "state-0").at(0);
    disk::permissions(stored, disk::perms::owner_all);
    harm(cluster.prefix(), stored);
    std::ignore = Caches(Client()).clean(cluster.cache_of('a'), {});
    EXPECT_THAT(refusal([&] { scavenge_and_clean(cluster); }, ErrorKind::damaged),
                HasSubstr("stays in the cache"));
    cluster.run("a", offered("step"));
  }
}

TEST(Cleaning, SavesTheRestBeforeItFailsForALostCopy) {
  Cluster cluster;
  cluster.options.flush_in_background = true;
  cluster.run("a", [&](const Rank& rank) {
    put(rank, "step");
    put(rank, "plot", Purpose::output);
    while (cluster.versions().empty()) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  });
  disk::remove(Cluster::find(cluster.prefix() + "/.railyard", "state-0").at(0));
  EXPECT_THAT(refusal([&] { scavenge_and_clean(cluster); }, ErrorKind::damaged), HasSubstr("plot"));
  EXPECT_THAT(cluster.versions(), ElementsAre("step", "plot"));
}

TEST(Cleaning, SavesTheCheckpointBeforeOneThatWasPruned) {
  Cluster cluster;
  cluster.options.levels.front().cache_size = 2;
  cluster.options.flush_every = 2;
  cluster.run("a", dying_after({"good", "bad"}));
  Containers(Client()).prune(cluster.prefix(), {.name = "bad"});
  scavenge_and_clean(cluster);
  EXPECT_THAT(cluster.versions(), ElementsAre("good"));
  EXPECT_THAT(cached_files(cluster), IsEmpty());
}

TEST(Cleaning, SavesTheCheckpointBeforeAnEmptyOne) {
  Cluster cluster;
  cluster.options.allow_empty = true;
  cluster.run("a", [](const Rank& rank) {
    put(rank, "full");
    rank.write("empty", {});
    rank.job.wait();
  });
  scavenge_and_clean(cluster);
  EXPECT_THAT(cluster.versions(), ElementsAre("full", "empty"));
}

TEST(Cleaning, FreesWhatAKilledJobWasWriting) {
  Cluster cluster;
  cluster.run("a", [&](const Rank& rank) {
    put(rank, "whole");
    rank.job.start_output("torn");
    std::ofstream(rank.job.route(cluster.prefix() + "/torn/state-0")) << "torn";
  });
  scavenge_and_clean(cluster);
  EXPECT_THAT(cluster.versions(), ElementsAre("whole"));
  EXPECT_THAT(cached_files(cluster), IsEmpty());
}

TEST(Cleaning, DoesNotTakeADamagedMarkerForNothing) {
  Cluster cluster;
  cluster.run("a", dying_after({"step"}));
  flip_a_byte(Cluster::find(cluster.cache_of('a'), "dataset").at(0));
  EXPECT_THAT(refusal([&] { scavenge_and_clean(cluster); }, ErrorKind::damaged),
              HasSubstr("completion marker"));
  EXPECT_THAT(cached_files(cluster), SizeIs(1));
}

}  // namespace
}  // namespace railyard

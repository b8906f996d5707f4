#include <gmock/gmock.h>

#include "support/content.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using Fate = ScavengedDataset::Fate;
using Rank = Cluster::Rank;

void write_one(const Rank& rank) { rank.write("step-1", files_of(rank.number, 1)); }

std::uint64_t moved_by(const std::vector<Scavenging>& workers) {
  std::uint64_t bytes = 0;
  for (const Scavenging& worker : workers) bytes += worker.totals.moved_bytes;
  return bytes;
}

TEST(ScavengeThreads, WorkersDivideCachesOfEveryKind) {
  using Sharing = std::map<char, char>;
  for (const Sharing& sharing :
       {Sharing{}, Sharing{{'b', 'a'}, {'d', 'c'}}, Sharing{{'b', 'a'}, {'c', 'a'}, {'d', 'a'}}}) {
    Cluster cluster;
    cluster.shares_cache_of = sharing;
    cluster.run("aabcd", write_one);
    EXPECT_EQ(cluster.scavenge("a", {.dry_run = true})[0].datasets.at(0).fate, Fate::would_save);
    EXPECT_THAT(cluster.versions(), IsEmpty());

    const auto workers = cluster.scavenge("abcd");
    EXPECT_TRUE(cluster.restored() == all_files(5, 1));
    EXPECT_LT(moved_by(workers), 2 * workers[0].datasets.at(0).bytes);
    const auto again = cluster.scavenge("a", {.clean = true});
    EXPECT_EQ(again[0].datasets.at(0).fate, Fate::saved_before);
    EXPECT_EQ(moved_by(again), 0);
    EXPECT_THAT(Cluster::find(cluster.cache_of('a'), "state"), IsEmpty());
  }
}

TEST(ScavengeThreads, RebuildsLostNodesFromParity) {
  for (const auto& [redundancy, alive] :
       std::map<Redundancy, std::string>{{Redundancy::partner, "acd"},
                                         {Redundancy::xor_parity, "bcd"},
                                         {Redundancy::reed_solomon, "cd"}}) {
    Cluster cluster(redundancy);
    cluster.wait = "1";
    cluster.run("aabcd", write_one);
    cluster.scavenge(alive);
    EXPECT_TRUE(cluster.restored() == all_files(5, 1)) << alive;
  }
}

TEST(Scavenge, RebuildsDamagedFilesOnLiveNodes) {
  Cluster cluster;
  cluster.run("aabb", write_one);
  flip_a_byte(Cluster::find(cluster.cache_of('a'), "state").at(0));
  std::filesystem::remove(Cluster::find(cluster.cache_of('b'), "state").at(1));
  cluster.scavenge("ab");
  EXPECT_TRUE(cluster.restored() == all_files(4, 1));
}

TEST(Scavenge, SavesNoCheckpointThatFollowsALostOutputUntilThatIsFound) {
  Cluster cluster(Redundancy::single);
  cluster.options.levels[0].cache_size = 2;
  cluster.options.flush_bytes_per_second = 1000;
  cluster.run("ab", [](const Rank& rank) {
    write_one(rank);
    rank.write("plot", {{"plot-" + std::to_string(rank.number), noise(100'000)}}, Purpose::output);
    rank.write("step-2", files_of(rank.number, 2));
  });
  const std::string plot = Cluster::find(cluster.cache_of('b'), "plot-1").at(0);
  flip_a_byte(plot);
  cluster.wait = "3";
  for (const Scavenging& worker : cluster.scavenge("ab", {.clean = true})) {
    EXPECT_EQ(worker.datasets.at(1).fate, Fate::incomplete);
    EXPECT_EQ(worker.datasets.at(1).missing_ranks, "1");
  }
  EXPECT_THAT(cluster.versions(), ElementsAre("step-1"));

  flip_a_byte(plot);
  cluster.scavenge("ab");
  EXPECT_THAT(cluster.versions(), ElementsAre("step-1", "plot", "step-2"));
}

TEST(Scavenge, ACheckpointTakesItsPlaceByWhenItBegan) {
  Cluster cluster;
  cluster.run("ab", [](const Rank& rank) {
    rank.write("plot", files_of(rank.number), Purpose::checkpoint);
  });
  cluster.options.flush_every = 1;
  cluster.run("xy", [](const Rank& rank) {
    write_one(rank);
    rank.job.finish();
  });
  EXPECT_EQ(cluster.scavenge("ab")[0].datasets.at(0).fate, Fate::not_needed);
  EXPECT_THAT(cluster.versions(), ElementsAre("step-1"));
}

TEST(Scavenge, FinishesADatasetThatOnlySomeCachesHaveMarked) {
  Cluster cluster(Redundancy::single);
  cluster.options.levels[0].cache_size = 2;
  cluster.run("ab", [](const Rank& rank) {
    write_one(rank);
    rank.write("step-2", files_of(rank.number, 2));
  });
  std::filesystem::remove(Cluster::find(cluster.cache_of('b'), "dataset").back());
  cluster.scavenge("ab");
  EXPECT_TRUE(cluster.restored() == all_files(2, 2));
}

TEST(Scavenge, MakesTheContainerIfItHasGone) {
  Cluster cluster;
  cluster.run("ab", write_one);
  std::filesystem::remove_all(cluster.prefix());
  cluster.scavenge("ab");
  EXPECT_TRUE(cluster.restored() == all_files(2, 1));
}

}  // namespace
}  // namespace railyard

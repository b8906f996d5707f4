#include <gmock/gmock.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/content.hpp"
#include "support/refusal.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Rank = Cluster::Rank;

Cluster::Program writing(std::uint64_t steps) {
  return [steps](const Rank& rank) {
    for (std::uint64_t step = 1; step <= steps; ++step) {
      EXPECT_TRUE(rank.write("step-" + std::to_string(step), files_of(rank.number, step)));
    }
  };
}

Cluster::Program restarting_from(std::uint64_t step) {
  return [step](const Rank& rank) {
    Files wanted = files_of(rank.number, step);
    wanted[""] = "step-" + std::to_string(step);
    const Files found = rank.read(wanted);
    EXPECT_TRUE(found == wanted) << "rank " << rank.number << " got "
                                 << (found.empty() ? "none" : found.at(""));
  };
}

Cluster::Program finishing(const Cluster::Program& program) {
  return [program](const Rank& rank) {
    program(rank);
    rank.job.finish();
  };
}

struct Loss {
  Redundancy redundancy;
  std::string before;
  std::string wiped;
  std::string after;
};

TEST(JobThreads, RestartsFromCachesAndParityOnAnyNodes) {
  for (const auto& [redundancy, before, wiped, after] :
       std::vector<Loss>{{Redundancy::single, "abc", "", "abc"},
                         {Redundancy::single, "aabbc", "", "cbbaa"},
                         {Redundancy::partner, "abcd", "ac", "xbyd"},
                         {Redundancy::xor_parity, "aabbcc", "b", "ccaaxx"},
                         {Redundancy::xor_parity, "aaab", "a", "bbbx"},
                         {Redundancy::reed_solomon, "abcde", "bd", "exyca"},
                         {Redundancy::reed_solomon, "aabcd", "ab", "xxycd"}}) {
    SCOPED_TRACE(before + " to " + after);
    Cluster cluster(redundancy);
    cluster.run(before, writing(2));
    cluster.wipe(wiped);
    cluster.run(after, restarting_from(2));
    // The restart has encoded new parity for the new nodes, so one of those may be lost too.
    if (redundancy != Redundancy::single) cluster.wipe(after.substr(0, 1));
    cluster.run(after, restarting_from(2));
    EXPECT_THAT(cluster.versions(), IsEmpty());
  }
}

TEST(Job, WritesOverEvictedParityWhateverItsSizeAndLeavesNoneOver) {
  Cluster cluster(Redundancy::reed_solomon);
  const auto parity_files = [&] { return Cluster::find(cluster.cache_of('a'), "0-0"); };
  std::vector<std::filesystem::path> links;
  cluster.run("abcd", finishing([&](const Rank& rank) {
                for (const std::size_t bytes : {3'000'000, 10}) {
                  rank.write("other",
                             {{"file-" + std::to_string(rank.number), noise(bytes, rank.number)}});
                  if (rank.number > 0 || !links.empty()) continue;
                  std::filesystem::create_hard_link(
                      parity_files().at(0), links.emplace_back(cluster.cache_of('a') + "/first"));
                }
                writing(1)(rank);
              }));
  ASSERT_EQ(parity_files().size(), 1);
  EXPECT_TRUE(std::filesystem::equivalent(parity_files()[0], links.at(0)));
  cluster.wipe("cd");
  cluster.run("abxy", restarting_from(1));
}

TEST(Job, FallsBackWhenMoreIsLostThanParityCoversAndSpoilsNothing) {
  Cluster cluster;
  cluster.options.flush_every = 2;
  cluster.run("abcd", [](const Rank& rank) {
    writing(3)(rank);
    rank.job.wait();
  });
  cluster.run("abxy", restarting_from(2));
  EXPECT_THAT(cluster.notices(),
              HasSubstr("step-3 in the cache: the caches lack the files of ranks"));
  cluster.run("abcd", restarting_from(3));
}

TEST(Job, RebuildsADamagedFileOrNamesIt) {
  for (const Redundancy redundancy : {Redundancy::xor_parity, Redundancy::single}) {
    Cluster cluster(redundancy);
    cluster.options.levels[0].cache_size = 2;
    cluster.run("ab", finishing(writing(3)));
    const auto states = Cluster::find(cluster.cache_of('b'), "state");
    ASSERT_EQ(states.size(), 2);
    flip_a_byte(states.back());
    cluster.run("ab", restarting_from(redundancy == Redundancy::single ? 2 : 3));
    EXPECT_THAT(cluster.notices(), HasSubstr(states.back()));
  }
}

TEST(JobThreads, FlushesInTheBackgroundWithNoLaterCall) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  cluster.shares_cache_of = {{'b', 'a'}};
  cluster.run("aabc", [&](const Rank& rank) {
    writing(1)(rank);
    const std::string link = cluster.prefix() + "/step/log-3";
    for (int tries = 0; tries < 6000 && !std::filesystem::exists(link); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    EXPECT_TRUE(read_file(link) == files_of(3, 1).at("step/log-3"));
  });
  EXPECT_TRUE(cluster.restored("step-1") == all_files(4, 1));
}

TEST(Job, AnotherNumberOfRanksReadsAnyFileEvenIfItWasNeverFlushed) {
  Cluster cluster;
  cluster.run("abc", writing(1));
  cluster.wipe("c");
  cluster.run("ab", [](const Rank& rank) {
    Files wanted = all_files(3, 1);
    wanted[""] = "step-1";
    EXPECT_TRUE(rank.read(wanted) == wanted);
  });
}

TEST(Job, MakesTheLinksThatTheLastOneCouldNotButLeavesTheUsersChanges) {
  for (const bool bypass : {false, true}) {
    Cluster cluster(Redundancy::single);
    cluster.options.flush_every = 1;
    cluster.options.levels[0].bypass = bypass;
    const std::string named = cluster.prefix() + "/out";
    const auto starting = [](const Rank&) {};
    std::filesystem::create_directories(named + "/in-the-way");
    cluster.run("a", finishing([](const Rank& rank) { rank.write("v", {{"out", "one"}}); }));
    EXPECT_THAT(cluster.notices(), HasSubstr("not all its paths lead to it"));

    std::filesystem::remove_all(named);
    cluster.run("b", starting);
    EXPECT_EQ(read_file(named), "one");
    std::filesystem::remove(named);
    cluster.run("b", starting);
    EXPECT_FALSE(std::filesystem::exists(named));
  }
}

TEST(Job, ANameThatComesAgainSupersedesOnlyOnceItIsWhole) {
  for (const bool bypass : {false, true}) {
    Cluster cluster(Redundancy::single);
    cluster.options.flush_every = 1;
    cluster.options.levels[0].bypass = bypass;
    const std::string named = cluster.prefix() + "/restart.dat";
    cluster.run("a", [&](const Rank& rank) {
      rank.write("restart.dat", {{"restart.dat", "one"}});
      rank.write("restart.dat", {{"restart.dat", "two"}});
      rank.job.start_output("restart.dat");
      std::ofstream(rank.job.route(named)) << "torn";
      EXPECT_FALSE(rank.job.complete_output(false));
      rank.job.finish();
    });
    EXPECT_EQ(read_file(named), "two");
    EXPECT_THAT(cluster.versions(), ElementsAre("restart.dat"));
    EXPECT_EQ(Cluster::find(cluster.prefix(), "restart.dat").size(), 2);
  }
}

void write_stripe(const Rank& rank, const std::string& whole, std::size_t ranks) {
  rank.job.start_output("step-1");
  const std::string path = rank.job.route(rank.cluster.prefix() + "/shared");
  std::ofstream(path, std::ios::app).close();
  const std::size_t bytes = whole.size() / ranks;
  std::fstream(path).seekp(static_cast<std::streamoff>(rank.number * bytes))
      << whole.substr(rank.number * bytes, bytes);
}

TEST(Job, RanksMayWriteOneFileOnlyWhereTheyShareIt) {
  const std::string whole = noise(9'000'000);
  for (const bool bypass : {false, true}) {
    Cluster cluster;
    cluster.options.flush_every = 1;
    cluster.options.levels[0].bypass = bypass;
    if (!bypass) cluster.shares_cache_of = {{'b', 'a'}, {'c', 'a'}};
    cluster.run("abc", [&](const Rank& rank) {
      write_stripe(rank, whole, 3);
      EXPECT_TRUE(rank.job.complete_output());
      rank.job.finish();
    });
    const Files wanted{{"", "step-1"}, {"shared", whole}};
    cluster.run("abc", [&](const Rank& rank) { EXPECT_TRUE(rank.read(wanted) == wanted); });
    cluster.run("xyz", [&](const Rank& rank) { EXPECT_TRUE(rank.read(wanted) == wanted); });
  }
  Cluster().run("abc", [&](const Rank& rank) {
    write_stripe(rank, whole, 3);
    EXPECT_THAT(refusal([&] { rank.job.complete_output(); }, ErrorKind::conflict),
                HasSubstr("both wrote shared"));
  });
}

TEST(Job, AdoptsAllThatIsPutInItsFolder) {
  Cluster cluster;
  cluster.run("aabb", [](const Rank& rank) {
    rank.job.start_output("a/b%");
    std::ofstream(rank.job.folder() + "/shard-" + std::to_string(rank.number)) << rank.number;
    EXPECT_TRUE(rank.job.complete_output());
  });
  cluster.wipe("a");
  cluster.options.flush_every = 1;
  cluster.run("xxbb", [](const Rank& rank) {
    EXPECT_EQ(rank.job.start_restart(), "a/b%");
    EXPECT_EQ(read_file(rank.job.folder() + "/shard-" + std::to_string(rank.number)),
              std::to_string(rank.number));
    rank.job.complete_restart();
    rank.job.finish();
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("a%2Fb%25"));
  EXPECT_EQ(cluster.restored().size(), 4);
}

TEST(Job, OneRanksRefusalOffersAnOlderCheckpointAndHarmsNone) {
  Cluster cluster;
  cluster.options.flush_every = 1;
  cluster.run("ab", finishing(writing(2)));
  cluster.run("ab", [](const Rank& rank) {
    EXPECT_EQ(rank.job.start_restart(), "step-2");
    EXPECT_FALSE(rank.job.complete_restart(rank.number == 0));
    restarting_from(1)(rank);
    EXPECT_FALSE(rank.job.have_restart());
  });
  cluster.run("ab", restarting_from(2));
}

TEST(Job, TheNextRunFlushesAnOutputThatIsStillOwed) {
  Cluster cluster;
  cluster.options.flush_bytes_per_second = 1000;
  cluster.run("abc",
              [](const Rank& rank) { rank.write("plot", files_of(rank.number), Purpose::output); });
  ASSERT_THAT(cluster.versions(), IsEmpty());
  cluster.wipe("b");
  cluster.options.flush_bytes_per_second = 0;
  cluster.run("axc", finishing([](const Rank& rank) { EXPECT_FALSE(rank.job.have_restart()); }));
  EXPECT_TRUE(cluster.restored("plot") == all_files(3));
  EXPECT_THAT(Client().transfers(cluster.prefix()), IsEmpty());
}

TEST(Job, AnOutageOfTheStoreNeitherReordersNorEvictsWhatIsDue) {
  Cluster cluster(Redundancy::single);
  cluster.options.flush_every = 1;
  cluster.options.fetch = false;
  cluster.options.flush_in_background = false;
  std::ofstream(cluster.prefix()) << "in the way";
  cluster.run("ab", writing(1));
  cluster.run("a", [&](const Rank& rank) {
    rank.write("ck", {{"state", "older"}});
    EXPECT_EQ(Cluster::find(cluster.cache_of('a'), "log-0").size(), 1);
    std::filesystem::remove(cluster.prefix());
    rank.write("ck", {{"state", "newer"}});
    rank.job.finish();
  });
  EXPECT_EQ(cluster.restored().at("state"), "newer");
}

TEST(Job, KeepsDropsAndRemovesDatasets) {
  Cluster cluster(Redundancy::single);
  cluster.options.flush_every = 1;
  cluster.options.keep = 3;
  cluster.run("a", [](const Rank& rank) {
    for (const std::string name : {"1", "2", "3", "4"}) rank.write(name, {{name + "/state", name}});
    rank.job.wait();
    rank.job.drop("2");
    rank.job.remove("4");
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("3"));
  EXPECT_EQ(read_file(cluster.prefix() + "/2/state"), "2");
  EXPECT_EQ(Cluster::find(cluster.prefix(), "state").size(), 3);
  cluster.run("a", [](const Rank& rank) { EXPECT_EQ(rank.job.have_restart(), "3"); });
}

TEST(Job, DropsNoFileThatHasNoOtherPlace) {
  Cluster cluster;
  cluster.options.flush_every = 0;
  const std::string named = cluster.prefix() + "/state";
  cluster.run("a", [&](const Rank& rank) {
    rank.write("cached", {{"state", "cached"}});
    rank.job.drop("cached");
    EXPECT_EQ(read_file(named), "cached");

    std::filesystem::remove(named);
    std::filesystem::create_directories(named + "/in-the-way");
    rank.write("hindered", {{"state", "hindered"}}, Purpose::output);
    rank.job.wait();
    EXPECT_THROW(rank.job.drop("hindered"), Error);
    std::filesystem::remove_all(named);
    rank.job.drop("hindered");
    EXPECT_EQ(read_file(named), "hindered");
  });
  EXPECT_THAT(cluster.versions(), IsEmpty());
}

TEST(Job, DropWritesOutAnIncrementalDataset) {
  Cluster cluster(Redundancy::single);
  cluster.options.flush_every = 1;
  cluster.options.incremental = true;
  const std::string latest = cluster.prefix() + "/latest";
  cluster.run("a", [&](const Rank& rank) {
    for (const std::string name : {"1", "2", "3", "4"})
      rank.write(name, {{name + "/state", "shared"}, {"latest", name}});
    rank.job.drop("1");
    rank.job.drop("2");
    EXPECT_EQ(read_file(latest), "2");

    std::filesystem::last_write_time(
        latest, std::filesystem::file_time_type::clock::now() + std::chrono::hours(1));
    rank.job.drop("3");
    EXPECT_EQ(read_file(latest), "2");
  });
  for (const std::string name : {"1", "2", "3"})
    EXPECT_EQ(read_file(cluster.prefix() + '/' + name + "/state"), "shared");
  EXPECT_THAT(cluster.versions(), ElementsAre("4"));
  EXPECT_EQ(cluster.restored().at("4/state"), "shared");
}

TEST(Job, DropKeepsAnIncrementalDatasetThatWouldReplaceAFileUnasked) {
  Cluster cluster(Redundancy::single);
  cluster.options.incremental = true;
  const std::string named = cluster.prefix() + "/state";
  cluster.run("a", [&](const Rank& rank) {
    rank.job.start_output("step", Purpose::output);
    std::ofstream(rank.job.folder() + "/state") << "the job's";
    rank.job.complete_output();
    rank.job.wait();
    std::ofstream(named) << "the user's";
    std::filesystem::last_write_time(
        named, std::filesystem::file_time_type::clock::now() - std::chrono::hours(1));
    EXPECT_THROW(rank.job.drop("step"), Error);
  });
  EXPECT_EQ(read_file(named), "the user's");
  EXPECT_EQ(cluster.restored("step").at("state"), "the job's");
}

TEST(Job, RoutesNothingForAnOutputThatDidNotStart) {
  Cluster cluster;
  cluster.run("ab", [&](const Rank& rank) {
    const std::string named = cluster.prefix() + "/state";
    EXPECT_THROW(rank.job.start_output(std::to_string(rank.number)), Error);
    EXPECT_THROW(std::ignore = rank.job.route(named), Error);
    EXPECT_THROW(rank.job.complete_output(true), Error);
    EXPECT_EQ(rank.job.route(named), named);
  });
}

TEST(Job, HaltsAfterSoManyCheckpoints) {
  Cluster cluster;
  cluster.options.allow_empty = true;
  Client().set_halt(cluster.prefix(), {.checkpoints = 2});
  cluster.run("ab", [](const Rank& rank) {
    int written = 0;
    for (; written < 5 && !rank.job.should_exit(); ++written) rank.write("", {});
    EXPECT_EQ(written, 2);
    EXPECT_TRUE(rank.job.need_checkpoint());
  });
}

TEST(Job, SaysWhenThereAreTooFewNodes) {
  Cluster cluster(Redundancy::reed_solomon);
  cluster.run("aab", writing(1));
  EXPECT_THAT(cluster.notices(),
              HasSubstr("too few nodes for RS: it needs 3 failure groups, and the job has 2"));
  cluster.wipe("a");
  cluster.run("xxb", restarting_from(1));
}

}  // namespace
}  // namespace railyard

// Crews in seeded simulation: whichever workers fail, the survivors agree, and commit once.

#include <gmock/gmock.h>

#include "container/format/layout.hpp"
#include "container/ops/restore.hpp"
#include "container/ops/transfers.hpp"
#include "support/crew_scene.hpp"
#include "support/seeds.hpp"

namespace railyard {
namespace {

using std::chrono::hours;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Verb = StoreRequest::Verb;

/// A file of three parts, and enough small ones for several batches.
struct Site : Scene {
  Site(StoreFlavor flavor, std::uint64_t seed) : Scene(flavor, seed) {
    fill_large(source);
    for (int file = 0; file < 140; ++file) {
      source.set(fmt::format("many/{}/{}", file / 50, file), Content(noise(10, file)));
    }
  }

  SimulatedCrew savers(std::uint32_t size) { return {simulation, size, source, store}; }

  std::size_t commits() {
    return std::ranges::count_if(store.files(layout::log), [&](const std::string& key) {
      return parse_record(store.content(key).bytes(), key)
          .operations.front()
          .starts_with("commit ");
    });
  }

  void expect_saved_once() {
    EXPECT_THAT(versions(), ElementsAre("v"));
    EXPECT_EQ(commits(), 1);
    EXPECT_EQ(restored(), contents_of(source));
  }
};

SimulatedCrew::Job restoring(bool node_local = false) {
  return [=](Worker& worker, const WorkerSetup& setup) {
    const auto find = [](Container& container) {
      return container.open() ? container.find("") : std::nullopt;
    };
    restore_with_crew(worker.source,
                      {find, {.sharing = node_local ? Sharing::node_local : Sharing::collective}},
                      worker.destination, setup, worker.context);
  };
}

void kill_all_but_one(SimulatedCrew& crew, std::uint64_t seed) {
  Runtime& chance = crew.simulation;
  for (std::uint32_t rank = 0; rank < crew.workers.size(); ++rank) {
    if (rank == seed % crew.workers.size() || chance.random() % 4 == 0) continue;
    // The kill comes after a random delay, so that it can hit any step of the worker.
    crew.simulation.spawn([&crew, rank] { crew.simulation.kill(crew.ids[rank]); },
                          1ms * (chance.random() % (seed % 2 == 0 ? 400 : 1500)));
  }
}

class Crews : public testing::TestWithParam<StoreFlavor> {};
INSTANTIATE_TEST_SUITE_P(Every, Crews, testing::Values(StoreFlavor::posix, StoreFlavor::s3),
                         testing::PrintToStringParamName());

TEST_P(Crews, ShareTheWorkAndWalkOnce) {
  Site site(GetParam(), 1);
  SimulatedCrew crew = site.savers(4);
  crew.run(saving({"v"}));
  EXPECT_EQ(crew.error_messages(), "");
  site.expect_saved_once();
  EXPECT_EQ(crew.moved_bytes(), crew.workers[0].counters.bytes);
  std::uint64_t walks = 0;
  for (const Worker& worker : crew.workers) {
    walks += worker.source.traffic(Verb::list).requests;
    EXPECT_GT(worker.counters.moved_bytes, 0);
  }
  EXPECT_EQ(walks, 1);
  EXPECT_THAT(site.store.files(".railyard/work/"), IsEmpty());
  EXPECT_EQ(site.store.open_uploads(), 0);
}

TEST_P(Crews, SurviveAllButOneKilledAtAnyMoment) {
  for (std::uint64_t seed = 0; seed < seed_count(60) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Site site(GetParam(), seed);
    SimulatedCrew crew = site.savers(4);
    crew.start(saving({"v"}));
    kill_all_but_one(crew, seed);
    site.simulation.run();
    EXPECT_EQ(crew.error_messages(), "");
    EXPECT_TRUE(crew.workers[seed % 4].outcome.succeeded());
    site.store.crash(site.simulation);
    site.expect_saved_once();
  }
}

TEST_P(Crews, SurviveTheLeaderKilledAtEachOfItsWrites) {
  for (std::size_t write = 0; !HasFailure(); ++write) {
    SCOPED_TRACE(write);
    Scene scene(GetParam(), write);
    fill_small(scene.source);
    SimulatedCrew crew(scene.simulation, 2, scene.source, scene.store);
    std::size_t seen = 0;
    crew.workers[0].script.before = [&](const StoreRequest& request) {
      if (request.writes() && seen++ == write) scene.simulation.kill(crew.ids[0]);
    };
    crew.start(0, saving({"v"}), 0s);
    crew.start(1, saving({"v"}), 20ms);
    scene.simulation.run();
    EXPECT_TRUE(crew.workers[1].outcome.succeeded()) << crew.error_messages();
    EXPECT_THAT(scene.versions(), ElementsAre("v"));
    EXPECT_EQ(scene.restored(), contents_of(scene.source));
    if (seen <= write) break;
  }
}

TEST_P(Crews, RestoreSurvivesKillsAndLeavesNothingBehind) {
  for (std::uint64_t seed = 0; seed < seed_count(20) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Site site(GetParam(), seed);
    save(site.saver(), {"v"});
    MemoryStore target(
        {.flavor = GetParam() == StoreFlavor::s3 ? StoreFlavor::posix : StoreFlavor::s3});
    SimulatedCrew crew(site.simulation, 4, site.store, target);
    crew.start(restoring());
    kill_all_but_one(crew, seed);
    site.simulation.run();
    EXPECT_EQ(crew.error_messages(), "");
    EXPECT_EQ(contents_of(target), contents_of(site.source));
  }
}

TEST_P(Crews, AnAbsentRankZeroIsNoObstacleAndALateOneFindsItDone) {
  Site site(GetParam(), 1);
  SimulatedCrew crew = site.savers(3);
  crew.start(0, saving({"v", true}), 60s);
  crew.run(saving({"v", true}), {0});
  EXPECT_EQ(crew.error_messages(), "");
  EXPECT_EQ(crew.workers[0].counters.moved_bytes, 0);
  site.expect_saved_once();
  EXPECT_THAT(site.store.files(".railyard/work/"), IsEmpty());
}

TEST_P(Crews, AWorkerThatWakesAnHourLateHarmsNothing) {
  for (std::uint64_t seed = 0; seed < seed_count(30) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Site site(GetParam(), seed);
    const Contents saved = contents_of(site.source);
    SimulatedCrew crew = site.savers(3);
    crew.start(saving({"v"}));
    // Pause the worker only once it has a plan: before that, it cannot be told from a new command.
    std::size_t writes = 0;
    crew.workers[1].script.before = [&](const StoreRequest& request) {
      if (crew.workers[1].counters.planned && request.verb >= Verb::put && writes++ == seed * 2) {
        site.simulation.pause(crew.ids[1], hours(1));
      }
    };
    // Meanwhile the source changes, and in half of the runs the version is replaced.
    const bool replaced = seed % 2 == 1;
    Worker successor = site.saver();
    site.simulation.spawn(
        [&] {
          fill_large(site.source, 7);
          if (replaced) save(successor, {"v", true});
        },
        600s);
    site.simulation.run();
    EXPECT_EQ(crew.error_messages() + successor.outcome.message, "");
    EXPECT_EQ(site.commits(), replaced ? 2 : 1);
    EXPECT_EQ(site.restored(), replaced ? contents_of(site.source) : saved);
  }
}

TEST_P(Crews, ASmallerCrewFinishesWhatADeadOneBegan) {
  std::uint64_t spared_bytes = 0;
  for (std::uint64_t seed = 0; seed < 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Site site(GetParam(), seed);
    SimulatedCrew dead = site.savers(4);
    dead.start(saving({"v"}));
    site.simulation.spawn(
        [&] {
          for (const auto id : dead.ids) site.simulation.kill(id);
        },
        30ms * seed);
    site.simulation.run();
    site.store.crash(site.simulation);

    SimulatedCrew heirs = site.savers(2);
    heirs.run(saving({"v"}));
    EXPECT_EQ(heirs.error_messages(), "");
    site.expect_saved_once();
    spared_bytes += heirs.workers[0].counters.bytes - heirs.moved_bytes();
  }
  EXPECT_GT(spared_bytes, 0);
}

TEST_P(Crews, AnErrorReachesAllAndSparesTheNextLaunch) {
  Site site(GetParam(), 1);
  SimulatedCrew crew = site.savers(4);
  crew.workers[2].script.before = [](const StoreRequest& request) {
    if (request.verb == Verb::read) throw Error(ErrorKind::denied, "may not read");
  };
  crew.run(saving({"v"}));
  for (const Worker& worker : crew.workers) {
    EXPECT_EQ(worker.outcome.error, ErrorKind::denied);
    EXPECT_EQ(worker.outcome.message, "rank 2 on node1: may not read");
  }
  EXPECT_LT(site.simulation.elapsed(), 3s);
  EXPECT_THAT(site.versions(), IsEmpty());

  SimulatedCrew next = site.savers(5);
  next.run(saving({"v"}), {0, 1, 2, 3});
  EXPECT_EQ(next.error_messages(), "");
  site.expect_saved_once();
}

TEST_P(Crews, WorkersThatDisagreeAreAllRefused) {
  for (std::uint64_t seed = 0; seed < seed_count(10); ++seed) {
    Site site(GetParam(), seed);
    MemoryStore other({.name = "elsewhere"});
    fill_small(other);
    SimulatedCrew crew(
        site.simulation, 3,
        [&](auto rank) -> Store& { return seed % 2 == 0 && rank == 1 ? other : site.source; },
        [&](auto) -> Store& { return site.store; });
    if (seed % 2 == 1) crew.setups[1].size = 4;
    crew.run(saving({"v"}));
    for (const Worker& worker : crew.workers) {
      EXPECT_THAT(worker.outcome.message, HasSubstr("the workers disagree")) << seed;
    }
    EXPECT_EQ(site.commits(), 0);
  }
}

TEST_P(Crews, ASlowWorkerIsOvertaken) {
  Site site(GetParam(), 1);
  SimulatedCrew crew = site.savers(3);
  crew.workers[0].script.time_per_mib = 20s;
  crew.start(saving({"v"}));
  site.simulation.spawn([&] { EXPECT_EQ(site.commits(), 1); }, 8s);
  site.simulation.run();
  EXPECT_EQ(crew.error_messages(), "");
  site.expect_saved_once();
}

TEST_P(Crews, AWorkerThatHangsWithALiveHeartbeatIsOvertaken) {
  const std::vector<FaultyStore::Filter> steps{
      [](const StoreRequest& request) { return request.verb == Verb::list && request.key.empty(); },
      [](const StoreRequest& request) {
        return request.verb == Verb::put_unsynced && request.key.ends_with("receipts/1-0");
      },
      [](const StoreRequest& request) {
        return request.verb == Verb::create && request.key == layout::record(3);
      }};
  for (const auto& is_the_step : steps) {
    Site site(GetParam(), 1);
    SimulatedCrew crew = site.savers(3);
    int hangs = 0;
    for (Worker& worker : crew.workers) {
      worker.script.before = [&](const StoreRequest& request) {
        if (is_the_step(request) && hangs++ == 0) site.simulation.sleep(hours(1), {});
      };
    }
    crew.start(saving({"v"}));
    site.simulation.spawn([&] { EXPECT_EQ(site.commits(), 1); }, 40s);
    site.simulation.run();
    EXPECT_GE(site.simulation.elapsed(), hours(1));
    EXPECT_EQ(crew.error_messages(), "");
    site.expect_saved_once();
  }
}

TEST_P(Crews, ALongWalkThatGetsOnIsNotRepeated) {
  Site site(GetParam(), 1);
  SimulatedCrew crew = site.savers(3);
  for (Worker& worker : crew.workers) worker.script.time_per_entry = 1s;
  crew.run(saving({"v"}));
  EXPECT_EQ(crew.error_messages(), "");
  EXPECT_GT(site.simulation.elapsed(), 140s);
  std::uint64_t walks = 0;
  for (const Worker& worker : crew.workers) walks += worker.source.traffic(Verb::list).requests;
  EXPECT_EQ(walks, 1);
}

TEST_P(Crews, CancellingStopsTheWorkersAndFreesTheData) {
  Site site(GetParam(), 1);
  SimulatedCrew crew = site.savers(3);
  for (Worker& worker : crew.workers) worker.script.latency = 100ms;
  crew.start(saving({"v"}));
  Worker admin = site.saver();
  site.simulation.spawn([&] {
    Container container(admin.destination, admin.context);
    while (!container.open() || container.transfers().empty() ||
           list_transfers(container).front().done_bytes == 0) {
      site.simulation.sleep(100ms, {});
    }
    const TransferInfo transfer = list_transfers(container).front();
    EXPECT_EQ(transfer.workers.size(), 3);
    cancel_transfer(container, transfer.id.substr(0, 6), false, admin.context);
  });
  site.simulation.run();
  for (const Worker& worker : crew.workers) {
    EXPECT_THAT(worker.outcome.message, HasSubstr("was cancelled"));
  }
  EXPECT_THAT(site.store.files("v/"), IsEmpty());
  EXPECT_EQ(site.store.open_uploads(), 0);
  EXPECT_EQ(site.commits(), 0);
}

/// Three nodes of two ranks, each with a shard of its own and one file that all have.
struct Shards : Scene {
  explicit Shards(StoreFlavor flavor, std::uint64_t seed = 1) : Scene(flavor, seed) {
    for (int node = 0; node < 3; ++node) {
      MemoryStore& disk = disks.emplace_back(MemoryStore::Options{});
      disk.set("config", Content("the same everywhere"));
      disk.set(fmt::format("shards/{}", node), Content::computed(11 * mib, node));
      whole.merge(contents_of(disk));
    }
  }

  SimulatedCrew savers() {
    return {simulation, 6, [&](auto rank) -> Store& { return disks[rank / 2]; },
            [&](auto) -> Store& { return store; }};
  }

  std::deque<MemoryStore> disks;
  Contents whole;
};

TEST_P(Crews, NodeLocalSavesTheUnionAndRestoresByNodeNumber) {
  Shards shards(GetParam());
  SimulatedCrew savers = shards.savers();
  savers.start(saving({"v"}, true));
  shards.simulation.spawn([&] { shards.simulation.kill(savers.ids[2]); }, 250ms);
  shards.simulation.run();
  ASSERT_EQ(savers.error_messages(), "");
  EXPECT_EQ(shards.restored(), shards.whole);

  for (const std::uint32_t nodes : {3U, 2U}) {
    std::deque<MemoryStore> targets;
    while (targets.size() < nodes) targets.emplace_back(MemoryStore::Options{});
    SimulatedCrew crew(
        shards.simulation, nodes, [&](auto) -> Store& { return shards.store; },
        [&](auto rank) -> Store& { return targets[rank]; });
    for (WorkerSetup& setup : crew.setups) setup.node = fmt::format("renamed{}", 9 - setup.rank);
    crew.run(restoring(true));
    for (std::uint32_t node = 0; node < nodes; ++node) {
      EXPECT_EQ(contents_of(targets[node]),
                nodes == 3 ? contents_of(shards.disks[node]) : Contents());
      EXPECT_THAT(crew.workers[node].outcome.message,
                  HasSubstr(nodes == 3 ? "" : "saved by 3 nodes"));
    }
  }
}

TEST_P(Crews, NodeLocalRefusesOnePathWithTwoContents) {
  Shards shards(GetParam());
  shards.disks[2].set("config", Content("not like the others"));
  SimulatedCrew crew = shards.savers();
  crew.run(saving({"v"}, true));
  for (const Worker& worker : crew.workers) {
    EXPECT_THAT(worker.outcome.message,
                AllOf(HasSubstr("config"), HasSubstr("node0 and on node2")));
  }
  EXPECT_THAT(shards.versions(), IsEmpty());
  EXPECT_THAT(shards.store.files("v/"), IsEmpty());
}

TEST_P(Crews, NodeLocalNamesTheRanksOfANodeWhoseDiskHangs) {
  Shards shards(GetParam());
  SimulatedCrew crew = shards.savers();
  for (const int rank : {2, 3}) {
    crew.workers[rank].script.before = [&](const StoreRequest& request) {
      if (request.verb == Verb::read) shards.simulation.sleep(200s, {});
    };
  }
  crew.start(saving({"v"}, true));
  shards.simulation.spawn(
      [&] { EXPECT_THAT(crew.workers[0].outcome.message, HasSubstr("missing ranks 2-3")); }, 90s);
  shards.simulation.run();
  EXPECT_THAT(shards.versions(), IsEmpty());
}

TEST_P(Crews, NodeLocalNamesTheRanksThatNeverDeliver) {
  for (const bool came : {false, true}) {
    Shards shards(GetParam());
    SimulatedCrew crew = shards.savers();
    for (const int rank : {2, 3}) {
      crew.workers[rank].script.before = [&](const StoreRequest& request) {
        if (request.verb != Verb::read) return;
        shards.simulation.kill(crew.ids[2]);
        shards.simulation.kill(crew.ids[3]);
      };
    }
    crew.run(saving({"v"}, true), came ? std::set<std::uint32_t>{} : std::set{2U, 3U});
    for (const int rank : {0, 1, 4, 5}) {
      EXPECT_THAT(crew.workers[rank].outcome.message, HasSubstr("missing ranks 2-3"));
    }
    EXPECT_EQ(shards.store.files(layout::log).size(), came ? 2 : 0);

    SimulatedCrew again = shards.savers();
    again.run(saving({"v"}, true));
    EXPECT_EQ(again.error_messages(), "");
    EXPECT_EQ(shards.restored(), shards.whole);
  }
}

}  // namespace
}  // namespace railyard

// Promise 2: a prune takes nothing that a version needs, and in the end leaves nothing else.

#include "container/gc/prune.hpp"

#include <gmock/gmock.h>

#include "container/format/layout.hpp"
#include "container/gc/destroy.hpp"
#include "container/gc/pins.hpp"
#include "container/gc/trim.hpp"
#include "container/ops/properties.hpp"
#include "container/ops/restore.hpp"
#include "support/crew_scene.hpp"
#include "support/seeds.hpp"

namespace railyard {
namespace {

using std::chrono::hours;
using testing::AnyOf;
using testing::ElementsAre;
using testing::IsEmpty;
using Verb = StoreRequest::Verb;

// The last has the name of a file that the dead transfer was to write.
const std::vector<std::string> users_files{"c/ranks/notes", "dead/notes", "dead/ranks/1/state"};

WorkerResult edit(Worker& worker, const std::function<void(Container&)>& change) {
  return worker.attempt([&] {
    Container container(worker.destination, worker.context);
    if (container.open()) change(container);
  });
}

WorkerResult keep_newest(Worker& worker, std::uint64_t kept) {
  return edit(worker, [&](Container& box) { prune(box, beyond_newest_checkpoints(kept), false); });
}

/// A container whose versions have three files each, and whose history is known.
struct Archive : Scene {
  using Scene::Scene;

  void add(const std::string& name) {
    fill_small(source, 10 * saved.size());
    saved[name] = contents_of(source);
    ASSERT_EQ(save(saver(), {name}).message, "");
  }

  void apply(const std::function<void(Container&)>& change) {
    Worker worker = saver();
    ASSERT_EQ(edit(worker, change).message, "");
  }

  void prune_to(std::uint64_t kept) {
    Worker worker = saver();
    ASSERT_EQ(keep_newest(worker, kept).message, "");
  }

  void die_saving(const std::string& name) {
    MemoryStore large(
        {source.traits().file_system ? StoreFlavor::posix : StoreFlavor::s3, "large"});
    fill_large(large);
    Worker victim = saver(large);
    victim.script.before = [&, parts = 0](const StoreRequest& request) mutable {
      if (request.verb == Verb::put_part && ++parts == 2) victim.script.at(request.step, {});
    };
    ASSERT_TRUE(save(victim, {name}).killed);
  }

  std::vector<VersionRecord> records() {
    std::vector<VersionRecord> found;
    apply([&](Container& box) { found = box.versions(); });
    return found;
  }

  /// Snapshots and rollbacks keep the folder, and so the name, of the save that they came from.
  void expect_all_whole() {
    for (const VersionRecord& version : records()) {
      const std::string origin(without_slash(version.transfer.folder));
      EXPECT_EQ(restored(version.transfer.name), saved.at(origin)) << version.transfer.name;
    }
  }

  std::vector<std::string> unneeded() {
    std::vector<std::string> needed{std::string(layout::log), std::string(layout::hint),
                                    std::string(layout::anchors)};
    apply([&](Container& box) {
      if (const std::string& root = box.state().catalogue.root.key; !root.empty())
        needed.push_back(root);
    });
    for (const VersionRecord& version : records()) {
      needed.insert(needed.end(), {version.transfer.folder, layout::data_of(version.base)});
    }
    std::vector<std::string> files = store.files();
    std::erase_if(files, [&](const std::string& key) {
      return std::ranges::any_of(needed, [&](const auto& own) { return key.starts_with(own); });
    });
    return files;
  }

  /// Adds versions, a snapshot, a rollback, a dead transfer, and a user's files in their folders.
  void fill() {
    add("a");
    apply([](Container& box) { snapshot(box, "kept"); });
    add("b");
    add("c");
    die_saving("dead");
    apply([](Container& box) { roll_back(box, "b"); });
    for (const std::string& key : users_files) store.set(key, Content("the user's own"));
  }

  std::map<std::string, Contents> saved;
};

class PruneThreads : public testing::TestWithParam<StoreFlavor> {};
INSTANTIATE_TEST_SUITE_P(Every, PruneThreads, testing::Values(StoreFlavor::posix, StoreFlavor::s3),
                         testing::PrintToStringParamName());

TEST_P(PruneThreads, KilledAtAnyStepItHarmsNothingAndARerunFinishes) {
  for (std::size_t step = 0, killed = 1; killed != 0 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Archive archive(GetParam(), step);
    archive.fill();
    Worker victim = archive.saver();
    at_write(victim, step, {});
    killed = keep_newest(victim, 1).killed ? 1 : 0;
    archive.expect_all_whole();

    archive.prune_to(1);
    EXPECT_THAT(archive.versions(), ElementsAre("kept", "rollback-6"));
    EXPECT_EQ(archive.unneeded(), users_files);
    EXPECT_EQ(archive.store.open_uploads(), 0U);
    archive.store.crash(archive.simulation);
    archive.expect_all_whole();
    EXPECT_TRUE(killed != 0 || step > 15);
  }
}

TEST(Prune, SavesListThePinsOnceInAnIntervalAndReadNone) {
  Archive archive(StoreFlavor::s3);
  archive.store.clock = &archive.simulation;
  archive.add("a");
  archive.apply([](Container& box) {
    set_keep(box, 2);
    write_gc_pin(box.store(), "live", {box.state().number});
  });
  std::vector<Verb> requests;
  const auto save_watched = [&](const std::string& name) {
    Worker saver = archive.saver();
    saver.script.before = [&](const StoreRequest& request) {
      if (request.key.starts_with(".railyard/work/holds/")) requests.push_back(request.verb);
    };
    ASSERT_EQ(save(saver, {name}).message, "");
  };
  archive.simulation.spawn([&] { save_watched("b"); }, collection_interval);
  archive.simulation.run();
  EXPECT_THAT(requests, ElementsAre(Verb::list));
  for (const std::string name : {"c", "d", "e"}) save_watched(name);
  EXPECT_THAT(requests, AnyOf(ElementsAre(Verb::list), ElementsAre(Verb::list, Verb::list)));
}

TEST(Prune, AReadOfTheCatalogueThatFailsOnceCostsNoShard) {
  Archive archive(StoreFlavor::s3);
  archive.add("a");
  // So many that the catalogue has two levels.
  archive.apply([](Container& box) {
    for (int number = 0; number < 200; ++number) snapshot(box, fmt::format("{:0200}", number));
  });
  const auto before = archive.versions();

  Worker pruner = archive.saver();
  bool has_failed = false;
  pruner.script.before = [&](const StoreRequest& request) {
    if (request.verb != Verb::get || !request.key.starts_with(layout::catalogue) ||
        std::exchange(has_failed, true))
      return;
    // With a new record, the read is tried again.
    Container other(archive.store, pruner.context);
    other.open();
    other.allocate_sequence("b", 0);
    pruner.script.at(request.step, {.error = ErrorKind::damaged});
  };
  EXPECT_EQ(edit(pruner, trim_log).message, "");
  EXPECT_TRUE(has_failed);
  EXPECT_EQ(archive.versions(), before);
}

TEST_P(PruneThreads, DestroyKilledAtAnyStepIsFinishedByARerun) {
  const auto destroy_as = [](Worker& worker) {
    return worker.attempt([&] {
      Container container(worker.destination, worker.context);
      destroy(container, false);
    });
  };
  for (std::size_t step = 0, killed = 1; killed != 0 && !HasFailure(); ++step) {
    SCOPED_TRACE(step);
    Archive archive(GetParam(), step);
    archive.fill();
    Worker victim = archive.saver();
    at_write(victim, step, {});
    killed = destroy_as(victim).killed ? 1 : 0;
    archive.expect_all_whole();

    Worker rerun = archive.saver();
    EXPECT_EQ(destroy_as(rerun).message, "");
    EXPECT_EQ(archive.store.files(), users_files);
    EXPECT_EQ(archive.store.open_uploads(), 0U);
  }
}

TEST_P(PruneThreads, AWriterThatOutlivesItsContainerLeavesNoRecord) {
  Archive archive(GetParam());
  archive.add("a");
  Worker job = archive.saver();
  const WorkerResult ending = edit(job, [&](Container& stale) {
    archive.apply([](Container& box) { destroy(box, false); });
    archive.simulation.sleep(10s, {});
    stale.allocate_sequence("b", 0);
  });
  EXPECT_EQ(ending.error, ErrorKind::not_found);
  EXPECT_THAT(archive.store.files(), IsEmpty());
}

TEST_P(PruneThreads, OldCataloguesDoNotPileUpWhereNobodyPrunes) {
  Archive archive(GetParam());
  // Each save writes two catalogues, and a random share of the commits frees the old ones.
  std::size_t fewest = SIZE_MAX;
  for (int number = 0; number < 150; ++number) {
    archive.add(std::to_string(number));
    if (number >= 30) fewest = std::min(fewest, archive.store.files(layout::catalogue).size());
  }
  EXPECT_LT(fewest, 5U);
  EXPECT_EQ(archive.versions().size(), 150U);
}

TEST_P(PruneThreads, ADryRunWritesNothingAndForeseesAll) {
  Archive archive(GetParam());
  archive.fill();
  Pruned foreseen;
  Worker worker = archive.saver();
  edit(worker, [&](Container& box) { foreseen = prune(box, beyond_newest_checkpoints(1), true); });
  EXPECT_EQ(worker.destination.traffic(&StoreRequest::writes).requests, 0U);
  archive.apply([&](Container& box) {
    const Pruned done = prune(box, beyond_newest_checkpoints(1), false);
    for (const Pruned& each : {foreseen, done}) {
      EXPECT_EQ(each.versions.size(), 3U);
      EXPECT_EQ(each.dead_transfers.size(), 1U);
      EXPECT_EQ(each.freed_bytes, 3100U);
    }
  });
}

TEST_P(PruneThreads, IsSafeBesideSaversSnapshotsRollbacksReadersAndItself) {
  for (std::uint64_t seed = 0; seed < seed_count(60) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Archive archive(GetParam(), seed);
    Simulation& simulation = archive.simulation;
    for (const char* name : {"a", "b", "c"}) archive.add(name);

    std::deque<Worker> workers;
    std::deque<MemoryStore> folders;
    const auto launch = [&](Store& from, Store& to, const std::function<void(Worker&)>& job) {
      Worker& worker =
          workers.emplace_back(simulation, from, to, 1ms * (1 + simulation.random() % 8));
      if (simulation.random() % 4 == 0) at_write(worker, simulation.random() % 20, {});
      simulation.spawn([&worker, job] { job(worker); }, 1ms * (simulation.random() % 150));
    };
    const auto launch_edit = [&](const std::function<void(Container&)>& change) {
      launch(archive.source, archive.store, [change](Worker& worker) { edit(worker, change); });
    };
    for (const std::string name : {"d", "e"}) {
      MemoryStore& source = folders.emplace_back(MemoryStore::Options{StoreFlavor::s3, name});
      source.set("deep/state", Content::computed(2000, folders.size()));
      archive.saved[name] = contents_of(source);
      launch(source, archive.store, [name](Worker& worker) { save(worker, {name}); });
      launch_edit([name](Container& box) { snapshot(box, name + "-snapshot"); });
      launch_edit([](Container& box) { prune(box, beyond_newest_checkpoints(1), false); });
    }
    for (const char* name : {"a", "b"}) {
      launch_edit([name](Container& box) { roll_back(box, name); });
    }
    launch_edit([](Container& box) { prune(box, named("d-snapshot"), false); });
    MemoryStore target({.name = "target"});
    launch(archive.store, target, [](Worker& worker) {
      worker.attempt([&] {
        Container box(worker.source, worker.context);
        box.open();
        const VersionRecord version = box.require("a");
        read_unless_removed(box, version, [&] {
          restore_version(box, version, {}, worker.destination, worker.context);
        });
      });
    });
    simulation.run();

    for (const Worker& worker : workers) {
      if (worker.outcome.killed) continue;
      EXPECT_THAT(worker.outcome.error, AnyOf(std::nullopt, ErrorKind::not_found))
          << worker.outcome.message;
    }
    if (workers.back().outcome.succeeded()) {
      EXPECT_EQ(contents_of(target), archive.saved["a"]);
    }
    EXPECT_TRUE(workers[0].outcome.killed || workers[0].outcome.succeeded());
    archive.expect_all_whole();

    simulation.sleep(hours(25), {});
    archive.prune_to(1);
    archive.expect_all_whole();
    EXPECT_THAT(archive.unneeded(), IsEmpty());
  }
}

TEST_P(PruneThreads, ASlowSaverIsSparedAndASilentOneFailsCleanly) {
  for (const bool silent : {false, true}) {
    Archive archive(GetParam());
    MemoryStore source({StoreFlavor::s3, "slow"});
    source.set("state", Content::computed(2000, 5));
    archive.saved["slow"] = contents_of(source);
    Worker slow = archive.saver(source);
    slow.script.before = [&](const StoreRequest& request) {
      if (request.key == "slow/state" || (silent && request.key.ends_with("pulse"))) {
        archive.simulation.sleep(100s, {});
      }
    };
    archive.simulation.spawn([&] { save(slow, {"slow"}); });
    archive.simulation.spawn(
        [&] {
          archive.add("quick");
          archive.prune_to(2);
        },
        10s);
    archive.simulation.run();
    EXPECT_EQ(slow.outcome.error, silent ? std::optional(ErrorKind::conflict) : std::nullopt);
    EXPECT_EQ(archive.versions().size(), silent ? 1U : 2U);
    archive.expect_all_whole();
    archive.prune_to(2);
    EXPECT_THAT(archive.unneeded(), IsEmpty());
  }
}

TEST_P(PruneThreads, ACrewsWorkerThatWakesAfterAPruneHarmsNothing) {
  for (std::uint64_t seed = 0; seed < seed_count(12) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Archive archive(GetParam(), seed);
    MemoryStore source(
        {GetParam() == StoreFlavor::s3 ? StoreFlavor::posix : StoreFlavor::s3, "shared"});
    fill_large(source);
    SimulatedCrew crew(archive.simulation, 3, source, archive.store);
    crew.start(saving({"v"}));
    crew.workers[1].script.before = [&, writes = 0UL](const StoreRequest& request) mutable {
      if (crew.workers[1].counters.planned && request.verb >= Verb::put && writes++ == 2 * seed) {
        archive.simulation.pause(crew.ids[1], hours(1));
      }
    };
    archive.simulation.spawn(
        [&] {
          archive.add("later");
          archive.prune_to(1);
        },
        600s);
    archive.simulation.run();
    EXPECT_EQ(crew.error_messages(), "");
    EXPECT_THAT(archive.versions(), ElementsAre("later"));
    archive.expect_all_whole();

    archive.prune_to(1);
    // Without its index, a late file in the removed version's folder cannot be told from a user's.
    EXPECT_THAT(archive.unneeded(), testing::Each(testing::StartsWith("v/")));
    EXPECT_EQ(archive.store.open_uploads(), 0U);
  }
}

}  // namespace
}  // namespace railyard

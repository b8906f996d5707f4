// The log's trimming and the collector, beside writers and readers that sleep for any time.
// RAILYARD_TEST_SCHEDULES=N tries N seeds, from RAILYARD_TEST_FIRST_SCHEDULE on.

#include <gtest/gtest.h>

#include <cstdlib>

#include "base/checksum.hpp"
#include "base/text.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/index_update.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "data/extents.hpp"
#include "fs/gc_pin.hpp"
#include "support/scene.hpp"
#include "support/seeds.hpp"

namespace railyard {
namespace {

using Verb = StoreRequest::Verb;

/// A fault that breaks one of the rules which the protocol relies on.
enum class Plant : std::uint8_t { none, anchors_outlive_records, floor_is_ignored };

class Schedule : Scene {
 public:
  explicit Schedule(std::uint64_t seed, Plant plant = Plant::none)
      : Scene(seed % 2 == 0 ? StoreFlavor::posix : StoreFlavor::s3, seed), plant_(plant) {
    store.clock = &simulation;
  }

  /// Returns the first promise that was broken, or "".
  std::string run() {
    Worker founder = saver();
    watch(founder, false);
    Container(founder.destination, founder.context)
        .open_or_create({{std::string(kept_records_property), pick(2) == 0 ? "2" : "4"},
                         {std::string(keep_property), "1"},
                         {std::string(incremental_property), "1"}});
    for (const auto role : {&Schedule::edit, &Schedule::edit, &Schedule::count, &Schedule::read,
                            &Schedule::save_version, &Schedule::tidy}) {
      simulation.spawn([this, role, name = std::to_string(simulation.random() % 1'000'000)] {
        act(role, name);
      });
    }
    simulation.run(std::chrono::years(1));
    check_the_end();
    return broken_;
  }

  std::uint64_t false_records = 0;
  std::uint64_t spared_commits = 0;

 private:
  struct Actor {
    Worker& worker;
    MemoryStore& source;
    Container container;
    std::string name;
    int round = 0;
  };
  using Role = void (Schedule::*)(Actor&);

  std::uint64_t pick(std::uint64_t choices) { return simulation.random() % choices; }

  void require(bool holds, std::string_view promise) {
    if (!holds && broken_.empty()) broken_ = promise;
  }

  // Notes each true record, and has the worker sleep, lose replies and die at random.
  void watch(Worker& worker, bool has_faults) {
    worker.script.before = [this, &worker, has_faults](const StoreRequest& request) {
      const std::uint64_t dice = has_faults ? pick(400) : 399;
      // Short sleeps escape the writer's check of its age. Long ones outlast pins and leases.
      if (dice < 16) simulation.sleep(dice < 12 ? 600ms : std::chrono::hours(30), {});
      if (dice == 16) worker.script.at(request.step, {});
      if (dice < 24 && dice > 16 && request.verb == Verb::create)
        worker.script.at(request.step, {Fault::When::after, ErrorKind::unavailable});
      while (auto record = read_record(store, true_records_.size() + 1))
        true_records_.push_back(record->appends.back());
      if (request.verb == Verb::create && request.key.starts_with(layout::log) &&
          request.key <= layout::record(true_records_.size()) && !store.get(request.key))
        ++false_records;
      if (plant_ == Plant::anchors_outlive_records && request.verb == Verb::get &&
          request.key.starts_with(layout::anchors))
        store.set(request.key, Content("\n"));
    };
  }

  void act(Role role, const std::string& name) {
    MemoryStore own({.name = name});
    Worker worker(simulation, own, store);
    watch(worker, true);
    Actor actor{worker, own, Container(worker.destination, worker.context), name};
    for (; actor.round < 3 && !worker.outcome.killed; ++actor.round) {
      simulation.sleep(pick(60) * 1ms, {});
      const WorkerResult result = worker.attempt([&] {
        if (!actor.container.log().is_open()) actor.container.open();
        (this->*role)(actor);
      });
      require(result.killed || result.error != ErrorKind::damaged, result.message);
      if (!actor.container.log().is_open()) continue;
      const Record& believed = actor.container.state();
      require(believed.number > true_records_.size() ||
                  believed.appends.back() == true_records_[believed.number - 1],
              "a false record was believed");
    }
  }

  // Each increment that returns counts once. One that fails counts once at most.
  void count(Actor& actor) {
    for (int times = 0; times < 3; ++times) {
      ++counts_.tried;
      actor.container.write_txn([](Record& next, Catalogue&) {
        next.properties["count"] = std::to_string(number_in(next, "count").value_or(0) + 1);
        next.operations.emplace_back("count");
      });
      ++counts_.done;
    }
  }

  // Overwrites the actor's own file, as a mount does.
  void edit(Actor& actor) {
    const std::string path = "log-" + actor.name;
    const std::string bytes = noise(20, simulation.random());
    fs::GcPin pin(actor.worker.destination, actor.worker.context);
    pin.follow(actor.container);
    Extent object{.length = 20,
                  .targets = {0},
                  .object = {20},
                  .stored_bytes = 20,
                  .block_bytes = 20,
                  .checksums = {crc32c(bytes)},
                  .hashes = {block_hash(bytes)}};
    pin.write_pinned([&](const fs::EditDestination& destination) {
      object.key = edit_object_key(*destination.epoch, simulation);
      put_durably(actor.worker.destination, {{object.key, bytes}});
    });
    const std::uint64_t epoch = epoch_of(object.key).value();
    // The pin of a file that stays open names only that file's epoch.
    if (pick(2) == 0) {
      write_gc_pin(actor.worker.destination, actor.name, {.older = {epoch}});
      pin.release();
      simulation.sleep(pick(300) * 1ms, {});
    }
    NewObjects objects;
    if (plant_ != Plant::floor_is_ignored) objects.add(object, 20);
    const IndexEntry file{
        .entry = {path, FileType::file, 20}, .extents = {object}, .is_marked = true};
    possible_[path].insert(bytes);
    while (!try_to_commit_edits(
        actor.container, objects, [&](VersionRecord& live, TreeWriter& shards) {
          return update_index(actor.worker.destination, live, {{path, file}}, shards, nullptr);
        })) {
    }
    possible_[path] = {bytes};
    committed_.insert(path);
    if (epoch < actor.container.state().edits.floor) ++spared_commits;
    if (pick(2) == 0) remove_gc_pin(actor.worker.destination, actor.name);
    pin.release();
  }

  // One file stays the same, and so is shared along the whole chain.
  void save_version(Actor& actor) {
    actor.source.set("same", Content("always the same"));
    actor.source.set("step", Content(noise(30, simulation.random())));
    railyard::save_version(actor.worker.source, actor.worker.destination, {}, actor.worker.context);
  }

  void tidy(Actor& actor) {
    Container& container = actor.container;
    container.open();
    if (pick(3) > 0 || !container.state().newest) return void(collect(container, Grace::none));
    const std::string name = "snapshot-" + std::to_string(actor.round);
    snapshot(container, name);
    if (pick(2) == 0) prune(container, named(name), false);
  }

  void read(Actor& actor) {
    const std::size_t before = true_records_.size();
    if (pick(2) == 0) actor.container = Container(actor.worker.destination, actor.worker.context);
    require(actor.container.open(), "the container was taken for absent");
    require(actor.container.state().number >= before, "a gap was taken for the end of the log");
  }

  std::map<std::string, std::string> files_in(const TreeRef& tree) {
    std::map<std::string, std::string> files;
    scan_index(store, tree, [&](const IndexEntry& file) {
      std::string& bytes = files[file.entry.path] = std::string(file.entry.size, '\0');
      read_extents(file.extents, {&store}, 0, bytes);
    });
    return files;
  }

  void check_the_end() {
    Worker last = saver();
    const WorkerResult result = last.attempt([&] {
      Container container(store, last.context);
      container.open();
      const std::uint64_t count = number_in(container.state(), "count").value_or(0);
      require(counts_.done <= count && count <= counts_.tried, "a change was lost or repeated");
      std::vector<VersionRecord> trees;
      container.read_txn([&](const Record&, Catalogue& catalogue) { trees = catalogue.in_use(); });
      for (const VersionRecord& version : trees) files_in(version.tree);
      auto live = files_in(container.state().newest.value_or(VersionRecord{}).tree);
      for (const std::string& path : committed_)
        require(possible_[path].contains(live[path]), "an edit was lost");
    });
    require(result.succeeded(), result.message);
  }

  Plant plant_;
  std::string broken_;
  std::vector<AppendId> true_records_;
  struct {
    std::uint64_t tried = 0;
    std::uint64_t done = 0;
  } counts_;
  std::map<std::string, std::set<std::string>> possible_;
  std::set<std::string> committed_;
};

std::uint64_t setting(const char* name, std::uint64_t usual) {
  const char* text = std::getenv(name);
  return text != nullptr ? parse_unsigned(text).value() : usual;
}

TEST(ScheduleThreads, NoSleeperLosesAChangeOrBelievesAFalseRecord) {
  const std::uint64_t first = setting("RAILYARD_TEST_FIRST_SCHEDULE", 0);
  const std::uint64_t count = setting("RAILYARD_TEST_SCHEDULES", seed_count(400));
  std::uint64_t false_records = 0;
  std::uint64_t spared_commits = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    Schedule schedule(seed);
    ASSERT_EQ(schedule.run(), "") << "seed " << seed;
    false_records += schedule.false_records;
    spared_commits += schedule.spared_commits;
  }
  EXPECT_GE(false_records, count / 10);
  EXPECT_GE(spared_commits, count / 50);
  RecordProperty("false_records", static_cast<int>(false_records));
}

TEST(ScheduleThreads, APlantedFaultIsNoticed) {
  for (const Plant plant : {Plant::anchors_outlive_records, Plant::floor_is_ignored}) {
    std::uint64_t seed = 0;
    while (seed < 1000 && Schedule(seed, plant).run().empty()) ++seed;
    EXPECT_LT(seed, 1000U) << static_cast<int>(plant);
  }
}

}  // namespace
}  // namespace railyard

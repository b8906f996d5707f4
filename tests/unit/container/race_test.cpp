// Promises 2 and 4: what a version needs stays, whoever else writes, and however late.

#include <gmock/gmock.h>

#include "support/scene.hpp"
#include "support/seeds.hpp"

namespace railyard {
namespace {

using std::chrono::hours;
using testing::ElementsAre;
using testing::UnorderedElementsAre;
using Verb = StoreRequest::Verb;

constexpr std::uint64_t seeds = 25;

/// Two savers, each with a source of its own unless told otherwise.
struct Duel : Scene {
  Duel(StoreFlavor flavor, std::uint64_t seed) : Scene(flavor, seed) {
    fill_small(source, 1);
    fill_small(other_source, 2);
  }

  void run(Worker& first, const SaveRequest& one, Worker& second, const SaveRequest& other) {
    for (Worker* worker : {&first, &second}) {
      worker->script.latency = 1ms * (1 + simulation.random() % 3);
    }
    simulation.spawn([&] { save(first, one); }, 1ms * (simulation.random() % 20));
    simulation.spawn([&] { save(second, other); }, 1ms * (simulation.random() % 20));
    simulation.run();
    store.crash(simulation);
  }

  MemoryStore other_source{{.name = "other"}};
  Worker left = saver(source);
  Worker right = saver(other_source);
};

/// Makes the worker sleep for an hour before its Nth write.
void oversleep(Scene& scene, Worker& worker, std::size_t number) {
  worker.script.before = [&scene, number, seen = 0UL](const StoreRequest& request) mutable {
    if (request.writes() && seen++ == number) scene.simulation.sleep(hours(1), {});
  };
}

class RaceThreads : public testing::TestWithParam<StoreFlavor> {};
INSTANTIATE_TEST_SUITE_P(Every, RaceThreads, testing::Values(StoreFlavor::posix, StoreFlavor::s3),
                         testing::PrintToStringParamName());

TEST_P(RaceThreads, SaversOfOtherNamesBothCommit) {
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    Duel duel(GetParam(), seed);
    duel.run(duel.left, {"a"}, duel.right, {"b"});
    EXPECT_EQ(duel.left.outcome.message + duel.right.outcome.message, "");
    ASSERT_THAT(duel.versions(), UnorderedElementsAre("a", "b"));
    EXPECT_EQ(duel.restored("a"), contents_of(duel.source));
    EXPECT_EQ(duel.restored("b"), contents_of(duel.other_source));
    EXPECT_EQ(duel.restored(), duel.restored(duel.versions().back()));
  }
}

TEST_P(RaceThreads, OneOfTwoSaversOfANameIsRefused) {
  std::uint64_t left_wins = 0;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    Duel duel(GetParam(), seed);
    duel.run(duel.left, {"v"}, duel.right, {"v"});
    const bool left_won = duel.left.outcome.succeeded();
    left_wins += left_won ? 1 : 0;
    EXPECT_EQ((left_won ? duel.right : duel.left).outcome.error, ErrorKind::conflict);
    EXPECT_THAT(duel.versions(), ElementsAre("v"));
    EXPECT_EQ(duel.restored("v"), contents_of(left_won ? duel.source : duel.other_source));
  }
  EXPECT_THAT(left_wins, testing::AllOf(testing::Gt(0U), testing::Lt(seeds)));
}

TEST_P(RaceThreads, OfTwoReplacementsTheOneThatBeganLaterStays) {
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    Duel duel(GetParam(), seed);
    duel.run(duel.left, {"v", true}, duel.right, {"v", true});
    const bool left_began_later = duel.left.destination.traffic(Verb::put, "v~2/").requests > 0;
    EXPECT_EQ((left_began_later ? duel.left : duel.right).outcome.message, "");
    EXPECT_THAT(duel.versions(), ElementsAre("v"));
    EXPECT_EQ(duel.restored(), contents_of(left_began_later ? duel.source : duel.other_source));
    EXPECT_EQ(duel.restored("v"), duel.restored());
  }
}

TEST_P(RaceThreads, TheSameSaveTwiceAtOnceMakesOneVersion) {
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(seed);
    Duel duel(GetParam(), seed);
    if (seed % 2 == 0) fill_large(duel.source);
    Worker twin = duel.saver();
    duel.run(duel.left, {"v"}, twin, {"v"});
    EXPECT_EQ(duel.left.outcome.message + twin.outcome.message, "");
    EXPECT_THAT(duel.versions(), ElementsAre("v"));
    EXPECT_EQ(duel.restored(), contents_of(duel.source));
  }
}

TEST_P(RaceThreads, TheNewestIsTheLastToBeginNotTheLastToEnd) {
  Duel duel(GetParam(), 1);
  duel.left.script.before = [&](const StoreRequest& request) {
    if (request.key == "early/config") duel.simulation.sleep(hours(1), {});
  };
  duel.simulation.spawn([&] { save(duel.left, {"early"}); });
  duel.simulation.spawn([&] { save(duel.right, {"late"}); }, 60s);
  duel.simulation.run();
  EXPECT_THAT(duel.versions(), ElementsAre("early", "late"));
  EXPECT_EQ(duel.restored(), contents_of(duel.other_source));
}

TEST_P(RaceThreads, ASlowReplacementDoesNotUndoOneThatBeganLater) {
  Duel duel(GetParam(), 1);
  duel.left.script.before = [&](const StoreRequest& request) {
    if (request.key == "v/config") duel.simulation.sleep(hours(1), {});
  };
  duel.simulation.spawn([&] { save(duel.left, {"v", true}); });
  duel.simulation.spawn([&] { save(duel.right, {"v", true}); }, 60s);
  duel.simulation.run();
  EXPECT_EQ(duel.left.outcome.error, ErrorKind::conflict);
  EXPECT_THAT(duel.versions(), ElementsAre("v"));
  EXPECT_EQ(duel.restored("v"), contents_of(duel.other_source));
}

TEST_P(RaceThreads, ManySaversLoseNoCommit) {
  Scene scene(GetParam());
  fill_small(scene.source);
  for (int saver = 0; saver < 16; ++saver) {
    scene.simulation.spawn(
        [&, saver] { EXPECT_EQ(save(scene.saver(), {std::to_string(saver)}).message, ""); });
  }
  scene.simulation.run();
  ASSERT_EQ(scene.versions().size(), 16U);
  for (const std::string& name : scene.versions()) {
    EXPECT_EQ(scene.restored(name), contents_of(scene.source));
  }
}

TEST_P(RaceThreads, AWorkerThatWakesAfterTheCommitHarmsNothingThoughItsSourceHasChanged) {
  for (std::size_t step = 0;; step += step_stride) {
    SCOPED_TRACE(step);
    Scene scene(GetParam(), step);
    fill_large(scene.source);
    const Contents wanted = contents_of(scene.source);
    Worker sleeper = scene.saver();
    oversleep(scene, sleeper, step);
    scene.simulation.spawn([&] { save(sleeper, {"v"}); });
    scene.simulation.spawn(
        [&] {
          EXPECT_EQ(save(scene.saver(), {"v"}).message, "");
          if (step % 2 == 0) fill_large(scene.source, 9);
        },
        60s);
    scene.simulation.run();
    if (scene.simulation.elapsed() < hours(1)) break;
    // A worker that slept before it reserved has yet to compare the version with the source.
    if (step % 2 != 0 || sleeper.outcome.error != ErrorKind::source_changed) {
      EXPECT_EQ(sleeper.outcome.message, "");
    }
    EXPECT_THAT(scene.versions(), ElementsAre("v"));
    ASSERT_EQ(scene.restored(), wanted);
  }
}

TEST_P(RaceThreads, AWorkerThatWakesAfterItWasSupersededHarmsNothing) {
  for (std::size_t step = 0;; step += step_stride) {
    SCOPED_TRACE(step);
    Scene scene(GetParam(), step);
    fill_small(scene.source, 1);
    Worker sleeper = scene.saver();
    oversleep(scene, sleeper, step);
    scene.simulation.spawn([&] { save(sleeper, {"v"}); });
    scene.simulation.spawn(
        [&] {
          fill_small(scene.source, 2);
          EXPECT_EQ(save(scene.saver(), {"v", true}).message, "");
        },
        60s);
    scene.simulation.run();
    if (scene.simulation.elapsed() < hours(1)) break;
    EXPECT_THAT(scene.versions(), ElementsAre("v"));
    ASSERT_EQ(scene.restored(), contents_of(scene.source));
  }
}

TEST_P(RaceThreads, ASourceThatChangesAtAnyReadCommitsNothing) {
  for (std::size_t step = 0;; step += step_stride) {
    SCOPED_TRACE(step);
    Scene scene(GetParam());
    fill_large(scene.source);
    Worker worker = scene.saver();
    std::size_t reads = 0;
    worker.script.before = [&](const StoreRequest& request) {
      if (request.verb == Verb::read && reads++ == step) fill_large(scene.source, 9);
    };
    const WorkerResult outcome = save(worker, {"v"});
    if (reads <= step) break;
    EXPECT_EQ(outcome.error, ErrorKind::source_changed);
    EXPECT_THAT(scene.versions(), testing::IsEmpty());
    EXPECT_THAT(scene.store.files("v/"), testing::IsEmpty());
    EXPECT_EQ(scene.store.open_uploads(), 0U);
  }
}

TEST_P(RaceThreads, NoFolderIsUsedTwiceNorOneThatHoldsTheUsersFiles) {
  Scene scene(GetParam());
  scene.store.set("v/config", Content("the user's own"));
  fill_small(scene.source, 1);
  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  remove_tree(scene.store, "v~2/");
  fill_small(scene.source, 2);
  ASSERT_EQ(save(scene.saver(), {"v", true}).message, "");
  EXPECT_EQ(scene.store.get("v/config"), "the user's own");
  EXPECT_THAT(scene.store.files("v~2/"), testing::IsEmpty());
  EXPECT_EQ(scene.store.get("v~3/config"), scene.source.get("config"));
}

}  // namespace
}  // namespace railyard

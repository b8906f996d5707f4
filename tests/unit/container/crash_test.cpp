// Promises 1 and 5: a version is whole or absent, and a commit that succeeds is durable.

#include <gmock/gmock.h>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "support/scene.hpp"
#include "transfer/replacement.hpp"

namespace railyard {
namespace {

using testing::AnyOf;
using testing::ElementsAre;
using testing::IsEmpty;
using Verb = StoreRequest::Verb;
using When = Fault::When;

class Crash : public testing::TestWithParam<StoreFlavor> {};
INSTANTIATE_TEST_SUITE_P(Every, Crash, testing::Values(StoreFlavor::posix, StoreFlavor::s3),
                         testing::PrintToStringParamName());

bool is_commit(const StoreRequest& request) {
  return request.verb == Verb::create && request.key == layout::record(3);
}

// Killing before each write covers every point: nothing stored changes between two writes.
TEST_P(Crash, AtEveryStepOfASaveLeavesAWholeVersionOrNoneAndARerunFinishes) {
  for (std::size_t step = 0;; ++step) {
    SCOPED_TRACE(step);
    Scene scene(GetParam(), step);
    fill_large(scene.source);
    const Contents wanted = contents_of(scene.source);
    Worker victim = scene.saver();
    at_write(victim, step, {});
    const WorkerResult outcome = save(victim, {"v"});
    scene.store.crash(scene.simulation);

    if (outcome.killed && scene.versions().empty()) {
      ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
      scene.store.crash(scene.simulation);
    }
    ASSERT_EQ(scene.restored(), wanted);

    Worker again = scene.saver();
    ASSERT_EQ(save(again, {"v"}).message, "");
    EXPECT_EQ(again.counters.moved_bytes, 0U);
    EXPECT_THAT(scene.versions(), ElementsAre("v"));
    EXPECT_THAT(scene.store.files(".railyard/work/"), IsEmpty());
    if (outcome.killed) continue;
    EXPECT_GT(step, 20U);
    break;
  }
}

TEST_P(Crash, AtEveryStepOfAReplacementLeavesTheOldVersionOrTheNew) {
  for (std::size_t step = 0, killed = 1; killed != 0; ++step) {
    SCOPED_TRACE(step);
    Scene scene(GetParam(), step);
    fill_small(scene.source, 1);
    const Contents old = contents_of(scene.source);
    ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
    fill_small(scene.source, 2);
    const Contents fresh = contents_of(scene.source);

    Worker victim = scene.saver();
    victim.script.at(step, {When::after});
    killed = save(victim, {"v", true}).killed ? 1 : 0;
    scene.store.crash(scene.simulation);
    EXPECT_THAT(scene.restored("v"), AnyOf(fresh, killed != 0 ? old : fresh));

    // The source has moved on by the time of the rerun.
    fill_small(scene.source, 3);
    ASSERT_EQ(save(scene.saver(), {"v", true}).message, "");
    scene.store.crash(scene.simulation);
    ASSERT_EQ(scene.restored(), contents_of(scene.source));
    EXPECT_THAT(scene.versions(), ElementsAre("v"));
  }
}

TEST_P(Crash, AtEveryStepOfARestoreLeavesEachFileOldOrNewAndARerunFinishes) {
  Scene scene(GetParam());
  fill_large(scene.source);
  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  Contents wanted = contents_of(scene.source);

  for (std::size_t step = 0;; ++step) {
    SCOPED_TRACE(step);
    MemoryStore target(
        {GetParam() == StoreFlavor::s3 ? StoreFlavor::posix : StoreFlavor::s3, "target"});
    fill_large(target, 7);
    target.set("bystander", Content("stays"));
    const Contents old = contents_of(target);
    wanted["bystander"] = old.at("bystander");

    Worker victim = scene.restorer(target);
    at_write(victim, step, {});
    const WorkerResult outcome = restore(victim);
    target.crash(scene.simulation);
    Contents found = contents_of(target);
    for (const auto& [key, content] : wanted) {
      ASSERT_THAT(found[key], AnyOf(content, outcome.killed ? old.at(key) : content)) << key;
    }

    const auto is_as_in = [&](const Contents& version) {
      return std::ranges::all_of(
          wanted, [&](const auto& file) { return found[file.first] == version.at(file.first); });
    };
    const bool marked = std::ranges::any_of(
        found, [](const auto& file) { return file.first.starts_with(incomplete_marker); });
    EXPECT_TRUE(marked || is_as_in(old) || is_as_in(wanted));

    ASSERT_EQ(restore(scene.restorer(target)).message, "");
    ASSERT_EQ(contents_of(target), wanted);
    if (outcome.killed) continue;
    EXPECT_GT(step, 10U);
    break;
  }
}

TEST_P(Crash, ARerunSendsLittleAgain) {
  constexpr std::uint64_t size = 200 * mib;
  Scene scene(GetParam());
  MemoryStore store({.flavor = GetParam(), .checksums_only = true});
  scene.source.set("model", Content::computed(size, 0));
  Worker victim(scene.simulation, scene.source, store);
  victim.script.before = [&](const StoreRequest& request) {
    if (victim.counters.moved_bytes > size * 6 / 10) victim.script.at(request.step, {});
  };
  ASSERT_TRUE(save(victim, {"v"}).killed);

  Worker rerun(scene.simulation, scene.source, store);
  ASSERT_EQ(save(rerun, {"v"}).message, "");
  EXPECT_LE(rerun.destination.traffic(&StoreRequest::writes).bytes, size / 2);
  EXPECT_EQ(store.content("v/model").checksum(), scene.source.content("model").checksum());
  EXPECT_EQ(store.open_uploads(), 0U);
}

TEST_P(Crash, ARerunDoesNotTrustReceiptsForFilesThatHaveGone) {
  Scene scene(GetParam());
  fill_large(scene.source);
  Worker victim = scene.saver();
  victim.script.before = [&](const StoreRequest& request) {
    if (is_commit(request)) victim.script.at(request.step, {});
  };
  ASSERT_TRUE(save(victim, {"v"}).killed);
  scene.store.remove({"v/config"});
  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  EXPECT_EQ(scene.restored(), contents_of(scene.source));
}

// Enough batches for two levels of receipts, which then carry references to the index's leaves.
TEST(ManyFiles, SurviveACrashThatLosesSomeReceipts) {
  constexpr std::uint64_t files = 9000;
  Scene scene(StoreFlavor::s3);
  for (std::uint64_t file = 0; file < files; ++file) {
    scene.source.set(std::to_string(file), Content::computed(8, file));
  }
  Worker victim = scene.saver();
  victim.script.before = [&](const StoreRequest& request) {
    if (victim.counters.moved_bytes > 8 * (files - 100)) victim.script.at(request.step, {});
  };
  ASSERT_TRUE(save(victim, {"v"}).killed);
  scene.store.crash(scene.simulation);
  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  EXPECT_TRUE(scene.restored() == contents_of(scene.source));
}

TEST(LostUpload, IsNotMistakenForAnOldFileOfTheSameSizeAndTime) {
  Scene scene(StoreFlavor::s3);
  fill_large(scene.source);
  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  MemoryStore target({.name = "target"});
  fill_large(target, 7);
  const auto writer = target.writer("0");
  writer->sync_existing(
      {.key = "model", .attributes = scene.source.stat("model", false)->attributes});

  Worker victim = scene.restorer(target);
  victim.script.before = [&](const StoreRequest& request) {
    if (request.verb == Verb::put_part) victim.script.at(request.step, {});
  };
  ASSERT_TRUE(restore(victim).killed);
  for (int id = 0; target.open_uploads() > 0; ++id) {
    target.transfer_calls().abort_upload("model", "upload-" + std::to_string(id));
  }
  ASSERT_EQ(restore(scene.restorer(target)).message, "");
  EXPECT_EQ(contents_of(target), contents_of(scene.source));
}

TEST(UnsyncedCommit, IsMadeDurableByTheRerunThatFindsIt) {
  Scene scene(StoreFlavor::posix);
  fill_small(scene.source);
  Worker victim = scene.saver();
  victim.script.before = [&](const StoreRequest& request) {
    if (is_commit(request)) victim.script.at(request.step, {When::after});
  };
  ASSERT_TRUE(save(victim, {"v"}).killed);
  scene.store.unsync(layout::record(3));

  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  scene.store.crash(scene.simulation);
  EXPECT_THAT(scene.versions(), ElementsAre("v"));
}

class LostReply : public Crash {
 protected:
  // Whatever a save says must be true, and a rerun must settle the rest.
  static void expect_honest(Scene& scene, const WorkerResult& outcome) {
    scene.store.crash(scene.simulation);
    if (outcome.error != ErrorKind::outcome_unknown) {
      EXPECT_EQ(scene.versions().size(), outcome.succeeded() ? 1U : 0U) << outcome.message;
    }
    EXPECT_EQ(save(scene.saver(), {"v"}).message, "");
    EXPECT_THAT(scene.versions(), ElementsAre("v"));
    EXPECT_EQ(scene.restored(), contents_of(scene.source));
  }
};
INSTANTIATE_TEST_SUITE_P(Every, LostReply, testing::Values(StoreFlavor::posix, StoreFlavor::s3),
                         testing::PrintToStringParamName());

TEST_P(LostReply, AtEveryWriteOfALargeSave) {
  for (std::size_t step = 0, writes = 1; step < writes; ++step) {
    SCOPED_TRACE(step);
    Scene scene(GetParam(), step);
    fill_large(scene.source);
    Worker worker = scene.saver();
    at_write(worker, step, {When::after, ErrorKind::unavailable});
    expect_honest(scene, save(worker, {"v"}));
    writes = worker.destination.traffic(&StoreRequest::writes).requests + 1;
  }
}

// The refusal may answer a retry whose first try was applied, and the store may stay down.
TEST_P(LostReply, AtEveryStepWhateverTheErrorAndHoweverLongItLasts) {
  for (const ErrorKind kind : {ErrorKind::unavailable, ErrorKind::failed, ErrorKind::denied}) {
    for (const std::size_t spared : {0, 1, 1000}) {
      for (std::size_t step = 0, steps = 1; step < steps && !HasFailure(); ++step) {
        SCOPED_TRACE(
            fmt::format("kind {}, step {}, {} spared", static_cast<int>(kind), step, spared));
        Scene scene(GetParam(), step);
        fill_small(scene.source);
        Worker worker = scene.saver();
        worker.script.at(step, {When::after, kind});
        worker.script.before = [&](const StoreRequest& request) {
          if (request.step > step + spared) fail(kind, "the store is down");
        };
        expect_honest(scene, save(worker, {"v"}));
        steps = worker.script.steps() + 1;
      }
    }
  }
}

TEST_P(LostReply, ACommitThatTimedOutMayStillArrive) {
  Scene scene(GetParam());
  fill_small(scene.source);
  Worker worker = scene.saver();
  worker.script.before = [&](const StoreRequest& request) {
    if (is_commit(request)) fail(ErrorKind::unavailable, "no answer");
  };
  const WorkerResult outcome = save(worker, {"v"});
  EXPECT_EQ(outcome.error, ErrorKind::outcome_unknown);
  EXPECT_THAT(outcome.message, testing::HasSubstr("the same command settles it"));
  expect_honest(scene, outcome);
}

}  // namespace
}  // namespace railyard

#include "fs/fs_session.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>

#include <thread>

#include "container/format/layout.hpp"
#include "container/gc/collector.hpp"
#include "container/gc/destroy.hpp"
#include "container/gc/prune.hpp"
#include "container/gc/usage.hpp"
#include "support/memory_store.hpp"
#include "support/refusal.hpp"
#include "support/thread_job.hpp"
#include "support/worker.hpp"

namespace railyard::fs {
namespace {

constexpr std::string_view turns = ".railyard/work/turns/";

bool writes_a_record(const StoreRequest& request) {
  return request.key.starts_with(layout::log) && request.verb == StoreRequest::Verb::create;
}

/// A session that can be made to lose the replies to its writes of log records.
struct Editor {
  explicit Editor(Store& store, Runtime& runtime = system_runtime())
      : worker(runtime, store, store, 0s) {
    worker.context.notify = [this](std::string_view) { ++notices; };
    worker.script.before = [this](const StoreRequest& request) {
      if (!writes_a_record(request)) return;
      before_a_record();
      if (loses_replies)
        worker.script.at(request.step, {Fault::When::after, ErrorKind::outcome_unknown});
    };
    fs_session.emplace(
        worker.destination,
        FileSystemOptions{.commits = CommitPolicy::on_request, .staging = testing::TempDir()},
        16 * mib, worker.context);
  }

  void put(const std::string& path, std::string_view bytes) {
    const InodePtr file = fs_session->open(path, O_WRONLY | O_CREAT, {});
    fs_session->write(file, 0, bytes);
    fs_session->release(file);
  }

  void commit_a_folder(const std::string& path) {
    fs_session->make({.path = path, .type = FileType::folder}, {});
    fs_session->commit_all();
  }

  // Applied twice, these mutations would put the longer content in both files.
  void rotate(const std::string& path) {
    put(path, "short");
    fs_session->rename(path, path + ".old", true);
    put(path, "much longer");
  }

  void expect_rotated(const std::string& path) {
    EXPECT_EQ(fs_session->look_up(path + ".old").value().entry.size, 5);
    EXPECT_EQ(fs_session->look_up(path).value().entry.size, 11);
  }

  Worker worker;
  std::atomic<int> notices = 0;
  std::atomic<bool> loses_replies = false;
  std::function<void()> before_a_record = [] {};
  std::optional<FsSession> fs_session;
};

class FsSessions : public testing::Test {
 protected:
  FsSessions() { store.clock = &system_runtime(); }

  [[nodiscard]] std::ptrdiff_t objects() const {
    return std::ranges::count_if(store.files(layout::edits), [](const std::string& key) {
      return name_in_parent(key).starts_with("object");
    });
  }

  MemoryStore store{{.flavor = StoreFlavor::s3}};
};
using FsSessionsThreads = FsSessions;

TEST_F(FsSessions, UnnamedFilesReplaceEachOtherWhole) {
  Editor first(store);
  Editor second(store);
  const auto replace = [](Editor& editor, std::string_view bytes, bool is_kept) {
    const InodePtr file = editor.fs_session->open_unnamed("new/file", O_WRONLY, {});
    editor.fs_session->write(file, 0, bytes);
    if (is_kept) editor.fs_session->give_name(file);
    editor.fs_session->release(file);
  };
  replace(first, "much longer", true);
  replace(second, "short", true);
  replace(second, "dropped", false);
  first.fs_session->commit_all();
  second.fs_session->commit_all();
  EXPECT_EQ(Editor(store).fs_session->look_up("new/file").value().entry.size, 5);
}

TEST_F(FsSessions, EditsAreNotMadeAgainAfterACommitWhoseReplyWasLost) {
  Editor editor(store);
  editor.rotate("file");
  editor.loses_replies = true;
  refusal([&] { editor.fs_session->commit_all(); }, ErrorKind::outcome_unknown);
  editor.loses_replies = false;
  editor.fs_session->commit_all();
  editor.expect_rotated("file");
  EXPECT_FALSE(store.get(layout::record(3)));
}

TEST_F(FsSessionsThreads, NorAreTheyByAGroupWhoeverLostTheReply) {
  Editor reader(store);
  on_ranks(3, [&](const std::shared_ptr<Group>& group) {
    checkpoint::Collectives peers(group);
    Editor editor(store);
    const std::string own = std::to_string(peers.rank());
    editor.rotate("together" + own);
    editor.loses_replies = true;
    refusal([&] { editor.fs_session->commit_all(peers); }, ErrorKind::outcome_unknown);
    editor.loses_replies = false;
    editor.fs_session->commit_all(peers);

    editor.rotate("alone" + own);
    editor.loses_replies = peers.rank() == 2;
    if (editor.loses_replies)
      refusal([&] { editor.fs_session->commit_all(); }, ErrorKind::outcome_unknown);
    editor.fs_session->commit_all(peers);
    for (const std::string rank : {"0", "1", "2"}) {
      editor.expect_rotated("together" + rank);
      editor.expect_rotated("alone" + rank);
    }
  });
  EXPECT_TRUE(store.get(layout::record(4)));
  EXPECT_FALSE(store.get(layout::record(5)));
}

TEST_F(FsSessionsThreads, AWriterThatWouldLoseEveryRaceGetsItsTurn) {
  constexpr int max_commits = 2000;
  Editor busy(store);
  Editor slow(store);
  std::atomic<int> commits = 0;
  const std::jthread committing([&](const std::stop_token& stop) {
    for (; !stop.stop_requested() && commits < max_commits; ++commits)
      busy.commit_a_folder(std::to_string(commits));
  });
  slow.before_a_record = [&] {
    const int seen = commits;
    while (commits < std::min(seen + 2, max_commits) && store.files(turns).size() < 2)
      std::this_thread::sleep_for(1ms);
  };

  slow.commit_a_folder("slow");
  Container container(slow.worker.destination, slow.worker.context);
  container.open();
  container.allocate_sequence("no edit", 0);
  EXPECT_LT(commits, max_commits);
}

TEST_F(FsSessions, OnlyWhatHasChangedIsUploadedAndARenameCopiesNothing) {
  Editor editor(store);
  const auto uploaded = [&] {
    const auto is_data = [](const StoreRequest& request) {
      return request.verb == StoreRequest::Verb::put &&
             name_in_parent(request.key).starts_with("object");
    };
    editor.fs_session->commit_all();
    return editor.worker.destination.traffic(is_data).bytes;
  };
  editor.put("file", std::string(mib, 'x'));
  EXPECT_EQ(uploaded(), mib);
  editor.put("file", "new");
  editor.fs_session->rename("file", "other", true);
  EXPECT_EQ(uploaded(), mib + 3);
}

TEST_F(FsSessions, ADeadWriterLosesItsPlaceInTheQueue) {
  Editor editor(store);
  store.put_unsynced(std::string(turns) + "000000000001-dead", "1000");
  for (int commit = 0; commit < 9; ++commit) editor.commit_a_folder(std::to_string(commit));
  EXPECT_THAT(store.files(turns), testing::IsEmpty());
}

TEST_F(FsSessions, AnIdleConnectionCatchesUpInFewRequests) {
  Editor idle(store);
  Container busy(store, idle.worker.context);
  busy.open();
  Editor last(store);
  for (const int records : {1, 2, 3, 4, 5, 6, 7, 8, 500}) {
    for (int record = 1; record < records; ++record) busy.allocate_sequence("any", 0);
    last.commit_a_folder(std::to_string(records));
    const auto reads = [&] {
      return idle.worker.destination.traffic(StoreRequest::Verb::get, layout::log).requests;
    };
    const std::uint64_t before = reads();
    EXPECT_TRUE(idle.fs_session->look_up(std::to_string(records)));
    EXPECT_LT(reads() - before, 40);
  }
}

class ShiftedClock final : public Runtime {
 public:
  [[nodiscard]] Instant now() const override { return system_runtime().now(); }
  [[nodiscard]] std::int64_t wall_time_ns() const override {
    return system_runtime().wall_time_ns() + shift.load().count();
  }
  std::uint64_t random() override { return system_runtime().random(); }
  void sleep(Duration duration, const std::stop_token& stop) override {
    system_runtime().sleep(duration, stop);
  }

  std::atomic<Duration> shift = Duration();
};

TEST_F(FsSessionsThreads, WhatEditsLeaveBehindExpiresByItself) {
  ShiftedClock clock;
  Editor editor(store, clock);
  for (const std::string_view bytes : {"first", "later"}) {
    editor.put("file", bytes);
    editor.fs_session->commit_all();
  }
  ASSERT_EQ(objects(), 2);
  while (objects() > 1) {
    clock.shift = clock.shift.load() + std::chrono::minutes(1);
    std::this_thread::sleep_for(10ms);
  }
  Editor other(store);
  const InodePtr file = other.fs_session->open("file", O_RDONLY, {});
  std::string bytes(5, '-');
  other.fs_session->read(file, 0, bytes, {});
  EXPECT_EQ(bytes, "later");
}

TEST_F(FsSessionsThreads, AFileThatStaysOpenHoldsUpNoOtherGarbage) {
  Editor other(store);
  Editor editor(store);
  const std::string chunk(Staging::slot_bytes, 'x');
  const InodePtr slow = editor.fs_session->open("slow", O_WRONLY | O_CREAT, {});
  for (std::uint64_t round = 0; round < 2; ++round) {
    editor.fs_session->write(slow, round * chunk.size(), chunk);
    other.commit_a_folder("so that no garbage shares the epoch " + std::to_string(round));
    for (int step = 0; step < 40; ++step) {
      other.put("busy", std::to_string(step));
      other.fs_session->commit_all();
    }
    EXPECT_FALSE(editor.fs_session->look_up("absent, and so sought in the newest tree"));
  }
  Container container(store, other.worker.context);
  for (container.open(); objects() != 3; collect(container, Grace::none))
    std::this_thread::sleep_for(50ms);
  EXPECT_EQ(container.state().edits.spared.size(), 1);
  EXPECT_EQ(usage_of(container).edited_bytes + uncommitted_edit_bytes(container),
            2 * chunk.size() + 2);

  editor.fs_session->commit_all();
  std::string bytes(2 * chunk.size(), '-');
  other.fs_session->read(other.fs_session->open("slow", O_RDONLY, {}), 0, bytes, {});
  EXPECT_TRUE(bytes == chunk + chunk);
}

TEST_F(FsSessionsThreads, UploadsThatAreNeverCommittedAreListed) {
  {
    Editor editor(store);
    const InodePtr file = editor.fs_session->open("file", O_WRONLY | O_CREAT, {});
    editor.fs_session->write(file, 0, "bytes");
    editor.fs_session->sync(file);
  }
  Worker worker(system_runtime(), store, store, 0s);
  Container container(store, worker.context);
  container.open();
  EXPECT_EQ(uncommitted_edit_bytes(container), 5);
  EXPECT_TRUE(is_time_to_collect(container));
}

TEST_F(FsSessions, TheFloorWaitsWhereTooManyEpochsArePinned) {
  Worker worker(system_runtime(), store, store, 0s);
  Container container(store, worker.context);
  container.open_or_create();
  Pin pin;
  while (pin.older.size() < 300) {
    container.allocate_sequence("a record", 0);
    pin.older.insert(container.state().number);
    put_durably(store, {{edit_object_key(container.state().number, system_runtime()), "bytes"}});
  }
  write_gc_pin(store, "slow", pin);
  collect(container, Grace::none);
  EXPECT_EQ(objects(), 300);
  EXPECT_EQ(container.state().edits.spared.size(), 256);
  for (const std::uint64_t epoch : pin.older) EXPECT_TRUE(container.state().edits.admits(epoch));

  remove_gc_pin(store, "slow");
  collect(container, Grace::none);
  EXPECT_EQ(objects(), 0);
  write_gc_pin(store, "late", pin);
  collect(container, Grace::none);
  for (const std::uint64_t epoch : pin.older) EXPECT_FALSE(container.state().edits.admits(epoch));
}

TEST_F(FsSessionsThreads, ADeadWritersUploadsAreListedAndThenFreedWithNoPrune) {
  Editor(store).commit_a_folder("edited");
  ShiftedClock clock;
  Worker saver(clock, store, store, 0s);
  Container container(store, saver.context);
  container.open();
  collect(container, Grace::none);
  write_gc_pin(store, "dead", {container.state().number});
  put_durably(store, {{edit_object_key(container.state().number, clock), "bytes"}});
  store.put_unsynced(std::string(layout::edits) + "0/.temporary", "half");

  for (int minutes = 0; objects() > 0 && minutes < 100; minutes += 11) {
    EXPECT_GE(uncommitted_edit_bytes(container), 5);
    clock.shift = std::chrono::minutes(minutes);
    enforce_keep(container);
  }
  EXPECT_EQ(objects(), 0);
  EXPECT_FALSE(store.get(std::string(layout::edits) + "0/.temporary"));
  EXPECT_GT(clock.shift.load(), std::chrono::hours(1));
}

TEST_F(FsSessionsThreads, AnIdleConnectionWritesNothingWhereItsContainerWas) {
  ShiftedClock clock;
  {
    Editor idle(store, clock);
    idle.put("file", "bytes");
    idle.fs_session->commit_all();
    idle.fs_session->remove("file", false);
    idle.fs_session->commit_all();
    Container container(store, idle.worker.context);
    destroy(container, false);
    clock.shift = std::chrono::hours(1);
    while (idle.notices == 0 && store.files().empty()) std::this_thread::sleep_for(10ms);
  }
  EXPECT_THAT(store.files(), testing::IsEmpty());
}

}  // namespace
}  // namespace railyard::fs

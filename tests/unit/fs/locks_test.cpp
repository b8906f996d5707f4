#include <fcntl.h>
#include <gmock/gmock.h>

#include <random>
#include <thread>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "fs/errno_from.hpp"
#include "fs/fs_session.hpp"
#include "support/memory_store.hpp"
#include "support/worker.hpp"

namespace railyard::fs {
namespace {

using internal::Locking;
using testing::IsEmpty;

constexpr std::string_view heartbeats = ".railyard/work/locks/";

/// A connection that can be cut off from the store, as a stopped process is.
struct LockingNode {
  explicit LockingNode(Store& store, FileSystemOptions options = {})
      : worker(system_runtime(), store, store, 0s) {
    worker.script.before = [this](const StoreRequest&) { is_stopped.wait(true); };
    worker.context.notify = [](std::string_view) {};
    options.staging = testing::TempDir();
    session.emplace(worker.destination, options, 16 * mib, worker.context);
  }
  LockingNode(const LockingNode&) = delete;
  ~LockingNode() { resume(); }

  void resume() {
    is_stopped = false;
    is_stopped.notify_all();
  }

  InodePtr open(const std::string& path, int flags = O_RDWR | O_CREAT) {
    return session->open(path, flags, {});
  }
  bool lock(const InodePtr& file, const LockOptions& options = {}, Locking how = Locking::attempt,
            std::uint64_t owner = 1) {
    return !session->lock(file, {options, {owner, this}}, how, {});
  }
  void unlock(const InodePtr& file, const LockOptions& options = {}, std::uint64_t owner = 1) {
    session->unlock(file, {options, {owner, this}});
  }
  std::string read(const InodePtr& file) {
    std::string bytes(1000, '-');
    bytes.resize(session->read(file, 0, bytes, {}));
    return bytes;
  }
  [[nodiscard]] std::uint64_t records_written() const {
    return worker.destination.traffic(StoreRequest::Verb::create, layout::log).requests;
  }

  std::atomic<bool> is_stopped = false;
  Worker worker;
  std::optional<FsSession> session;
};

class LocksThreads : public testing::Test {
 protected:
  LocksThreads() { store.clock = &system_runtime(); }

  [[nodiscard]] LockTable table() {
    const Worker worker(system_runtime(), store, store, 0s);
    Container container(store, worker.context);
    container.open();
    return container.state().locks;
  }

  // Only a node that a test stops gets this, so that a busy machine fences no other.
  static FileSystemOptions impatient(CommitPolicy commits = CommitPolicy::on_close) {
    return {.commits = commits, .lock_timeout = 1s};
  }

  MemoryStore store{{.flavor = StoreFlavor::s3}};
};

TEST(LocalLocks, FollowTheRulesOfFcntl) {
  constexpr std::uint64_t bytes = 12;
  enum Mode : std::uint8_t { none, shared, exclusive };
  std::array<std::array<Mode, bytes>, 3> model{};
  LocalLocks locks;
  std::mt19937_64 random(1);
  for (int step = 0; step < 3000; ++step) {
    const std::uint64_t owner = random() % model.size();
    const std::uint64_t from = random() % bytes;
    const std::uint64_t to = from + 1 + random() % (bytes - from);
    const auto mode = static_cast<Mode>(random() % 3);
    const LocalLock wanted{{7, false, from, to, mode == exclusive}, {owner}};
    bool conflicts = false;
    for (std::uint64_t at = from; at < to; ++at) {
      for (std::uint64_t other = 0; other < model.size(); ++other) {
        const Mode held = other == owner ? none : model.at(other).at(at);
        conflicts = conflicts || held == exclusive || (held == shared && mode == exclusive);
      }
    }
    ASSERT_EQ(locks.conflict_with(wanted).has_value(), conflicts) << step;
    if (mode != none && conflicts) continue;
    mode == none ? locks.remove(wanted) : locks.add(wanted);
    std::fill(model.at(owner).begin() + from, model.at(owner).begin() + to, mode);
    std::size_t runs = 0;
    for (const auto& own : model) {
      for (std::size_t at = 0; at < bytes; ++at)
        runs += own.at(at) != none && (at == 0 || own.at(at - 1) != own.at(at)) ? 1 : 0;
    }
    ASSERT_EQ(locks.size(), runs) << step;
  }
}

TEST_F(LocksThreads, RangesConflictAcrossNodesAsOnOne) {
  LockingNode here(store);
  LockingNode there(store);
  const InodePtr own = here.open("file");
  const InodePtr other = there.open("file");
  ASSERT_TRUE(here.lock(own, {true, 0, 10}));
  ASSERT_TRUE(here.lock(own, {false, 20, 10}));
  EXPECT_FALSE(there.lock(other, {false, 9, 1}));
  EXPECT_FALSE(there.lock(other, {true, 25, 0}));
  EXPECT_TRUE(there.lock(other, {true, 10, 10}));
  EXPECT_TRUE(there.lock(other, {false, 20, 0}));
  EXPECT_TRUE(there.lock(other, {.flock = true}));
  EXPECT_FALSE(here.lock(own, {.exclusive = false, .flock = true}));

  const auto in_the_way = here.session->lock(own, {{false, 0, 0}, {1}}, Locking::test, {}).value();
  EXPECT_EQ(std::pair(in_the_way.options.offset, in_the_way.options.bytes), std::pair(10UL, 10UL));
  here.unlock(own, {true, 0, 5});
  EXPECT_TRUE(there.lock(other, {true, 0, 5}));
  EXPECT_FALSE(there.lock(other, {true, 0, 6}));
}

TEST_F(LocksThreads, NoUpdateUnderALockIsLostAndNobodyStarves) {
  constexpr int rounds = 8;
  LockingNode first(store);
  LockingNode second(store, {.commits = CommitPolicy::write_back});
  std::vector<std::jthread> users;
  for (std::uint64_t owner = 0; owner < 4; ++owner) {
    users.emplace_back([&, owner] {
      LockingNode& node = owner % 2 == 0 ? first : second;
      const InodePtr file = node.open("count");
      for (int round = 0; round < rounds; ++round) {
        node.lock(file, {}, Locking::wait, owner);
        node.session->write(file, node.read(file).size(), "x");
        node.unlock(file, {}, owner);
      }
    });
  }
  users.clear();
  EXPECT_EQ(first.read(first.open("count")), std::string(4UL * rounds, 'x'));
}

TEST_F(LocksThreads, ALockThatNobodyContendsForIsWrittenOnceAndLeavesNothing) {
  {
    LockingNode node(store);
    LockingNode neighbour(store);
    const InodePtr file = node.open("file");
    ASSERT_TRUE(neighbour.lock(neighbour.open("other")));
    ASSERT_TRUE(node.lock(file));
    const std::uint64_t before = node.records_written();
    for (std::uint64_t round = 0; round < 50; ++round) {
      ASSERT_TRUE(node.lock(file, {round % 2 == 0, round, 1}));
      node.unlock(file, {true, round, 1});
    }
    EXPECT_EQ(node.records_written(), before);
  }
  EXPECT_THAT(table(), IsEmpty());
  EXPECT_THAT(store.files(heartbeats), IsEmpty());
}

TEST_F(LocksThreads, ATakeoverFencesAllThatTheOldHolderHadPending) {
  for (const auto commits :
       {CommitPolicy::on_close, CommitPolicy::write_back, CommitPolicy::on_request}) {
    const std::string name = std::to_string(static_cast<int>(commits));
    LockingNode old(store, impatient(commits));
    LockingNode taker(store);
    const InodePtr locked = old.open(name);
    const InodePtr beside = old.open(name + "-beside");
    old.session->commit_all();
    ASSERT_TRUE(old.lock(locked));
    for (const InodePtr& file : {locked, beside}) old.session->write(file, 0, "stale");

    old.is_stopped = true;
    const InodePtr file = taker.open(name);
    ASSERT_TRUE(taker.lock(file, {}, Locking::wait));
    taker.session->write(file, 0, "new");
    taker.unlock(file);
    old.resume();

    EXPECT_EQ(errno_from([&] { old.session->commit_all(); }), ESTALE);
    for (const InodePtr& each : {locked, beside}) {
      EXPECT_EQ(errno_from([&] { old.session->sync(each); }), ESTALE);
      EXPECT_EQ(errno_from([&] { old.session->write(each, 0, "more"); }), ESTALE);
      EXPECT_EQ(errno_from([&] { old.read(each); }), ESTALE);
      old.session->release(each);
    }
    const InodePtr reopened = old.open(name);
    ASSERT_TRUE(old.lock(reopened, {}, Locking::wait));
    old.session->append(reopened, "er");
    old.session->commit_all();
    EXPECT_EQ(taker.read(taker.open(name)), "newer");
    EXPECT_EQ(taker.read(taker.open(name + "-beside")), "");
  }
}

TEST_F(LocksThreads, AHolderThatUsedNoLockLosesNothingToATakeover) {
  LockingNode idle(store, impatient());
  LockingNode taker(store);
  const InodePtr file = idle.open("file");
  ASSERT_TRUE(idle.lock(file));
  idle.unlock(file);
  // A look at the log reads two records at most, so by then a whole look has followed the unlock.
  const auto reads = [&] {
    return idle.worker.destination.traffic(StoreRequest::Verb::get, layout::log).requests;
  };
  for (const std::uint64_t before = reads(); reads() < before + 6;)
    std::this_thread::sleep_for(10ms);
  idle.session->write(file, 0, "kept");

  idle.is_stopped = true;
  ASSERT_TRUE(taker.lock(taker.open("file")));
  idle.resume();
  idle.session->sync(file);
  EXPECT_FALSE(idle.lock(file));
  EXPECT_EQ(taker.read(taker.open("file")), "kept");
}

TEST_F(LocksThreads, ALockIsNotPassedOnBeforeItsFileIsCommitted) {
  LockingNode writer(store);
  LockingNode reader(store);
  std::atomic<bool> is_full = true;
  writer.worker.script.before = [&](const StoreRequest& request) {
    if (is_full && request.verb == StoreRequest::Verb::put &&
        request.key.starts_with(layout::edits))
      fail(ErrorKind::no_space, "the store is full");
  };
  const InodePtr file = writer.open("file");
  ASSERT_TRUE(writer.lock(file));
  writer.session->write(file, 0, "bytes");
  EXPECT_EQ(errno_from([&] { writer.unlock(file); }), ENOSPC);

  const InodePtr other = reader.open("file");
  EXPECT_FALSE(reader.lock(other));
  is_full = false;
  ASSERT_TRUE(reader.lock(other, {}, Locking::wait));
  EXPECT_EQ(reader.read(other), "bytes");
  writer.session.reset();
}

TEST_F(LocksThreads, AReadOnlyConnectionWritesNothingAndKeepsItsView) {
  LockingNode writer(store);
  const InodePtr written = writer.open("file");
  const auto commit = [&](std::string_view bytes) {
    writer.session->write(written, 0, bytes);
    writer.session->sync(written);
  };
  LockingNode reader(store, {.read_only = true});
  const InodePtr file = reader.open("file", O_RDONLY);
  commit("1");
  ASSERT_TRUE(reader.lock(file, {.exclusive = false}));
  commit("22");
  EXPECT_EQ(reader.read(reader.open("file", O_RDONLY)), "1");
  EXPECT_EQ(reader.read(file), "1");
  reader.unlock(file);
  EXPECT_EQ(reader.read(file), "22");
  EXPECT_EQ(reader.worker.destination.traffic(std::mem_fn(&StoreRequest::writes)).requests, 0);
}

TEST_F(LocksThreads, AFileThatTwoNodesHaveJustMadeHasOneLock) {
  LockingNode first(store, {.commits = CommitPolicy::write_back});
  LockingNode second(store, {.commits = CommitPolicy::write_back});
  for (LockingNode* node : {&first, &second}) node->session->release(node->open("file"));
  const InodePtr own = first.open("file");
  const InodePtr other = second.open("file");
  EXPECT_TRUE(first.lock(own));
  EXPECT_FALSE(second.lock(other));

  LockingNode third(store, {.commits = CommitPolicy::on_request});
  EXPECT_EQ(errno_from([&] { third.lock(third.open("new")); }), ENOLCK);
}

TEST_F(LocksThreads, AWaitCanBeInterrupted) {
  LockingNode holder(store);
  LockingNode waiter(store);
  ASSERT_TRUE(holder.lock(holder.open("file")));
  int polls = 0;
  EXPECT_EQ(errno_from([&] {
              waiter.session->lock(waiter.open("file"), {}, Locking::wait,
                                   [&] { return ++polls > 5; });
            }),
            EINTR);
  waiter.session.reset();
  EXPECT_EQ(table().size(), 1);
}

}  // namespace
}  // namespace railyard::fs

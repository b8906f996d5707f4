#include "fs/group_file.hpp"

#include <fcntl.h>
#include <gmock/gmock.h>

#include <barrier>
#include <random>

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "fs/group_folder.hpp"
#include "support/memory_store.hpp"
#include "support/seeds.hpp"
#include "support/thread_job.hpp"
#include "support/worker.hpp"

namespace railyard::fs {
namespace {

using internal::GroupFile;

constexpr std::uint32_t ranks = 3;

TEST(WriteOrder, GivesEachByteToItsGreatestStampInAnyOrder) {
  for (std::uint64_t seed = 0; seed < seed_count(200); ++seed) {
    std::mt19937_64 random(seed);
    WriteOrder order;
    std::vector<std::uint64_t> model(60);
    for (int step = 0; step < 20; ++step) {
      const std::uint64_t from = random() % 50;
      const StampedRange write{from, from + 1 + random() % 10, {1 + random() % 5}};
      RangeSet lost;
      for (std::uint64_t byte = write.from; byte < write.to; ++byte) {
        if (model[byte] > write.stamp.round) lost.add(byte, byte + 1);
        model[byte] = std::max(model[byte], write.stamp.round);
      }
      ASSERT_TRUE(std::ranges::equal(order.add(std::vector{write}), lost)) << seed;
    }
    std::vector<std::uint64_t> found(model.size());
    for (const auto& [from, to, stamp] : order.ranges()) {
      for (std::uint64_t byte = from; byte < to; ++byte) found[byte] += stamp.round;
    }
    ASSERT_EQ(found, model) << seed;
  }
}

struct RankOfFile {
  RankOfFile(Store& store, const std::shared_ptr<Group>& group)
      : number(group ? group->rank() : 0),
        worker(system_runtime(), store, store, 0s),
        session(worker.destination,
                {.commits = CommitPolicy::on_request, .staging = testing::TempDir()}, 16 * mib,
                worker.context),
        file(open_in_group(session, session.open("file", O_RDWR, {}), group, {"0123"})) {
    worker.context.notify = [](std::string_view) {};
  }

  void write(std::uint64_t offset, std::string_view bytes) const {
    file->write({offset, offset + bytes.size()},
                [&](const GroupFile::Put& put) { put(offset, bytes); });
  }
  [[nodiscard]] std::string read(std::uint64_t offset = 0, std::size_t size = 1000) const {
    std::string bytes(size, '?');
    file->read({offset, offset + size},
               [&](const GroupFile::Get& get) { bytes.resize(get(offset, bytes)); });
    return bytes;
  }
  [[nodiscard]] std::uint64_t requests(StoreRequest::Verb verb) const {
    return worker.destination.traffic(verb, layout::groups).requests;
  }

  const std::uint32_t number;
  Worker worker;
  FsSession session;
  std::unique_ptr<GroupFile> file;
};

class GroupFileThreads : public testing::Test {
 protected:
  GroupFileThreads() {
    store.clock = &system_runtime();
    Worker worker(system_runtime(), store, store, 0s);
    FsSession session(store, {.staging = testing::TempDir()}, 16 * mib, worker.context);
    session.open("file", O_RDWR | O_CREAT, {});
  }

  void run(const std::function<void(RankOfFile&)>& body) {
    on_ranks(ranks, [&](const std::shared_ptr<Group>& group) {
      RankOfFile rank(store, group);
      body(rank);
    });
  }
  /// A message from every rank to every other, which the file learns of only as its contract says.
  void send_messages(const RankOfFile& rank) {
    rank.file->release();
    meeting.arrive_and_wait();
    rank.file->acquire();
  }
  std::string committed() { return RankOfFile(store, nullptr).read(); }

  MemoryStore store{{.flavor = StoreFlavor::s3}};
  std::barrier<> meeting{ranks};
};

TEST_F(GroupFileThreads, OrderedAccessesActAsOnOneFile) {
  for (std::uint64_t seed = 0; seed < seed_count(20); ++seed) {
    std::string model;
    run([&](RankOfFile& rank) {
      std::mt19937_64 random(seed);
      GroupFile& file = *rank.file;
      file.resize(0, false);
      std::string expected;
      for (int step = 0; step < 60; ++step) {
        const bool acts = random() % ranks == rank.number;
        const std::uint64_t offset = random() % 300;
        const std::string bytes(1 + random() % 60, static_cast<char>('a' + step % 26));
        if (random() % 3 == 0) {
          const std::string part = expected.substr(std::min(offset, expected.size()), bytes.size());
          EXPECT_TRUE(!acts ||
                      (rank.read(offset, bytes.size()) == part && file.size() == expected.size()))
              << "seed " << seed << ", step " << step;
        } else {
          if (acts) rank.write(offset, bytes);
          expected.resize(std::max(expected.size(), offset + bytes.size()));
          expected.replace(offset, bytes.size(), bytes);
        }
        const std::uint64_t how = random() % 40;
        if (how == 0) file.share();
        if (how == 1) file.commit(false);
        if (how == 2) file.resize(offset, false), expected.resize(offset);
        if (how == 3) file.begin_round();
        if (how == 4) file.set_atomic(random() % 2 == 0);
        how < 30 ? send_messages(rank) : (file.announce(), meeting.arrive_and_wait());
      }
      EXPECT_EQ(rank.read(), expected) << seed;
      file.commit(true);
      file.close();
      if (rank.number == 0) model = expected;
    });
    ASSERT_EQ(committed(), model) << seed;
    EXPECT_TRUE(is_empty_folder(store, layout::groups));
  }
}

TEST_F(GroupFileThreads, RanksAgreeOnWritesThatNothingOrders) {
  std::array<std::string, ranks> seen;
  run([&](RankOfFile& rank) {
    rank.write(0, std::string(10, static_cast<char>('0' + rank.number)));
    send_messages(rank);
    seen.at(rank.number) = rank.read();
    rank.file->commit(true);
  });
  EXPECT_THAT(committed(), testing::MatchesRegex("0{10}|1{10}|2{10}"));
  EXPECT_THAT(seen, testing::Each(committed()));
}

TEST_F(GroupFileThreads, ALaterRoundWinsWithNoMessage) {
  run([&](RankOfFile& rank) {
    for (std::uint32_t turn = 0; turn < ranks; ++turn) {
      if (rank.number == ranks - 1 - turn) rank.write(turn, std::string(3, "abc"[turn]));
      rank.file->begin_round();
    }
    rank.file->commit(true);
    EXPECT_EQ(rank.requests(StoreRequest::Verb::get), 0);
  });
  EXPECT_EQ(committed(), "abccc");
}

TEST_F(GroupFileThreads, AtomicAccessesAreWholeAndNeverGoBack) {
  run([&](RankOfFile& rank) {
    rank.file->set_atomic(true);
    std::map<char, char> newest;
    for (char turn = 'a'; turn < 'k'; ++turn) {
      const std::string mark{static_cast<char>('0' + rank.number), turn};
      rank.file->write({0, 102}, [&](const GroupFile::Put& put) {
        put(0, mark);
        put(100, mark);
      });
      const std::string seen = rank.read();
      EXPECT_EQ(seen.substr(0, 2), seen.substr(100));
      EXPECT_LE(std::exchange(newest[seen.at(0)], seen.at(1)), seen.at(1));
    }
    rank.file->commit(true);
  });
  EXPECT_EQ(committed().at(1), 'j');
}

TEST_F(GroupFileThreads, TheSharedPointerGivesEachPlaceOnce) {
  std::vector<std::atomic<int>> takers(100 + ranks * 20);
  run([&](RankOfFile& rank) {
    rank.file->set_pointer(100);
    for (int turn = 0; turn < 20; ++turn) ++takers.at(rank.file->advance_pointer(1));
    meeting.arrive_and_wait();
    EXPECT_EQ(rank.file->advance_pointer(0), takers.size());
  });
  EXPECT_EQ(std::count(takers.begin(), takers.end(), 1), ranks * 20);
}

TEST_F(GroupFileThreads, AReadFetchesOnlyTheBatchesThatItMayTouch) {
  run([&](RankOfFile& rank) {
    rank.write(rank.number * 100, "own");
    rank.file->announce();
    EXPECT_EQ(rank.read(rank.number * 100, 5).substr(0, 3), "own");
    EXPECT_EQ(rank.read(50, 2), std::string(2, '\0'));
    EXPECT_EQ(rank.file->size(), 203);
    EXPECT_EQ(rank.requests(StoreRequest::Verb::get), 0);
    EXPECT_EQ(rank.requests(StoreRequest::Verb::list), 0);
  });
}

TEST_F(GroupFileThreads, ReadsKeepUpWithALongRunOfMessages) {
  run([&](RankOfFile& rank) {
    for (int step = 0; step < 60; ++step) {
      const std::string mark = std::to_string(100 + step);
      rank.write(rank.number * 3UL, mark);
      send_messages(rank);
      // Rank 2 falls behind by many pages of announcements.
      EXPECT_TRUE((rank.number == 2 && step % 30 != 29) || rank.read() == mark + mark + mark);
      meeting.arrive_and_wait();
    }
  });
}

TEST_F(GroupFileThreads, AFailedUploadFailsItsReadersAndTheCommit) {
  run([&](RankOfFile& rank) {
    rank.worker.script.before = [&](const StoreRequest& request) {
      if (request.key.starts_with(layout::edits)) fail(ErrorKind::no_space, "the disk is full");
    };
    if (rank.number == 1) rank.write(0, "lost");
    rank.file->announce();
    if (rank.number == 2) {
      EXPECT_THROW(std::ignore = rank.read(), Error);
    }
    EXPECT_THROW(rank.file->commit(true), Error);
  });
  EXPECT_EQ(committed(), "");
}

TEST_F(GroupFileThreads, ACommitThatHasFailedCanBeMadeAgain) {
  run([&](RankOfFile& rank) {
    std::atomic<bool> is_down = true;
    rank.worker.script.before = [&](const StoreRequest& request) {
      if (is_down && request.verb == StoreRequest::Verb::create)
        fail(ErrorKind::unavailable, "no answer");
    };
    if (rank.number == 2) rank.write(0, "older");
    rank.file->begin_round();
    if (rank.number == 0) rank.write(0, "new");
    EXPECT_THROW(rank.file->commit(false), Error);
    EXPECT_THROW(rank.write(0, "x"), Error);
    is_down = false;
    rank.file->commit(false);
    EXPECT_EQ(rank.read(), "newer");
    rank.worker.script.before = {};
  });
  EXPECT_EQ(committed(), "newer");
}

TEST(GroupFolder, OfAKilledJobIsPrunedAfterADay) {
  Simulation simulation(1);
  MemoryStore store({.flavor = StoreFlavor::s3});
  store.clock = &simulation;
  simulation.spawn([&] {
    const Worker worker(simulation, store, store);
    Container container(store, worker.context);
    container.open_or_create();
    GroupFolder(store, worker.context, "killed", 0).put_batch(1, {});
    GroupFolder live(store, worker.context, "live", 0);
    live.put_batch(1, {});
    simulation.sleep(std::chrono::hours(25), {});
    prune(container, [](auto& versions, const Record&) { versions.clear(); }, false);
  });
  simulation.run(std::chrono::hours(26));
  EXPECT_THAT(folders_in(store, layout::groups), testing::ElementsAre(testing::HasSubstr("live")));
}

}  // namespace
}  // namespace railyard::fs

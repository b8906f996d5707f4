#include <gmock/gmock.h>

#include <filesystem>
#include <future>
#include <random>

#include "base/range_set.hpp"
#include "checkpoint/internal.hpp"
#include "checkpoint/read_plan.hpp"
#include "support/content.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

SavedCheckpoint save_step(const Cluster::Rank& rank, std::uint64_t step) {
  Files files = files_of(rank.number, step);
  std::vector<NamedBuffer> buffers;
  for (const auto& [path, bytes] : files) buffers.push_back({path, bytes});
  SavedCheckpoint saved = rank.job.save("step-" + std::to_string(step), buffers);
  for (auto& [path, bytes] : files) std::ranges::fill(bytes, 'x');
  return saved;
}

// Every rank loads every file.
void expect_step(const Cluster::Rank& rank, std::uint32_t writers, std::uint64_t step,
                 const char* name = "") {
  const Files wanted = all_files(writers, step);
  Files found = wanted;
  std::vector<BufferToFill> buffers;
  for (auto& [path, bytes] : found) {
    std::ranges::fill(bytes, 'x');
    buffers.push_back({path, bytes});
  }
  EXPECT_EQ(rank.job.load(buffers, name), "step-" + std::to_string(step));
  EXPECT_TRUE(found == wanted) << "on rank " << rank.number;
}

ErrorKind kind_of_failure(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.kind();
  }
  ADD_FAILURE() << "it has succeeded";
  return ErrorKind::failed;
}

class BuffersThreads : public testing::TestWithParam<std::tuple<Redundancy, bool>> {
 protected:
  BuffersThreads() { cluster.allows_threads = std::get<1>(GetParam()); }

  Cluster cluster{std::get<0>(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(
    Modes, BuffersThreads,
    testing::Combine(testing::Values(Redundancy::single, Redundancy::xor_parity), testing::Bool()));

TEST_P(BuffersThreads, ComeBackFromCachesParityAndTheContainerOnAnyRanks) {
  cluster.run("aabc", [](const Cluster::Rank& rank) {
    EXPECT_EQ(rank.job.load({}), std::nullopt);
    for (std::uint64_t step = 1; step <= 4; ++step) save_step(rank, step);
  });
  if (std::get<0>(GetParam()) != Redundancy::single) cluster.wipe("b");
  cluster.run("cbaa", [](const Cluster::Rank& rank) { expect_step(rank, 4, 4); });
  EXPECT_THAT(cluster.versions(), IsEmpty());
  cluster.run("abc", [](const Cluster::Rank& rank) { expect_step(rank, 4, 4); });
  cluster.wipe("a");
  cluster.run("xxabc", [](const Cluster::Rank& rank) { expect_step(rank, 4, 4); });
  EXPECT_EQ(cluster.restored(), all_files(4, 4));
}

TEST_P(BuffersThreads, AreDurableWhenAskedAndLoadByName) {
  cluster.run("ab", [](const Cluster::Rank& rank) {
    const SavedCheckpoint first = save_step(rank, 1);
    EXPECT_FALSE(first.is_durable());
    rank.job.wait_until_durable(first);
    EXPECT_TRUE(first.is_protected() && first.is_durable() && !first.failure());
    const SavedCheckpoint second = save_step(rank, 2);
    save_step(rank, 3);
    save_step(rank, 4);
    EXPECT_EQ(kind_of_failure([&] { rank.job.wait_until_durable(second); }), ErrorKind::not_found);
    expect_step(rank, 2, 4);
    expect_step(rank, 2, 1, "step-1");
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("step-1"));
}

TEST_P(BuffersThreads, DamageSendsALoadToTheContainerAndThenToAnOlderCheckpoint) {
  cluster.options.flush_every = 1;
  const auto save = [](const Cluster::Rank& rank, char content) {
    rank.job.save({&content, 1},
                  {{"file-" + std::to_string(rank.number), std::string(3 << 20, content)}});
  };
  const auto loading = [](char content) {
    return [content](const Cluster::Rank& rank) {
      std::string bytes(3 << 20, '\0');
      EXPECT_EQ(rank.job.load({{"file-0", bytes}}), std::string(1, content));
      EXPECT_TRUE(bytes == std::string(3 << 20, content));
    };
  };
  cluster.run("ab", [&](const Cluster::Rank& rank) {
    save(rank, 'p');
    save(rank, 'q');
    rank.job.finish();
  });
  flip_a_byte(Cluster::find(cluster.cache_of('a'), "file-0").at(0));
  cluster.run("ab", loading('q'));
  EXPECT_THAT(cluster.notices(), HasSubstr("in place of the cache"));
  for (const std::string& path : Cluster::find(cluster.prefix() + "/.railyard", "file-0")) {
    if (read_file(path).front() == 'q') flip_a_byte(path);
  }
  cluster.run("ab", loading('p'));
}

TEST_P(BuffersThreads, AFailureOfOneRankFailsAllAndTheJobGoesOn) {
  cluster.run("ab", [](const Cluster::Rank& rank) {
    save_step(rank, 1);
    EXPECT_EQ(kind_of_failure(
                  [&] { rank.job.save("bad", {{rank.number == 1 ? "../up" : "fine", "x"}}); }),
              ErrorKind::invalid);
    EXPECT_EQ(kind_of_failure([&] {
                rank.job.save("twice", {{"same", "x"}});
                rank.job.wait_until_protected();
              }),
              ErrorKind::conflict);
    expect_step(rank, 2, 1);
  });
  cluster.run("ab", [](const Cluster::Rank& rank) {
    std::string wrong(7, '\0');
    const std::string path = files_of(0).rbegin()->first;
    EXPECT_EQ(kind_of_failure([&] { rank.job.load({{path, wrong}}); }), ErrorKind::invalid);
    // Its checkpoints would push out the one that it has failed to load.
    EXPECT_EQ(kind_of_failure([&] { save_step(rank, 9); }), ErrorKind::invalid);
    expect_step(rank, 2, 1);
    save_step(rank, 2);
  });
}

TEST_P(BuffersThreads, ReuseTheFilesOfAnEvictedCheckpointAndNoOthers) {
  cluster.run("aab", [](const Cluster::Rank& rank) {
    std::vector<std::shared_ptr<internal::MappedFile>> files;
    for (const std::uint64_t bytes : {5000, 5000, 5000, 5000, 6000}) {
      internal::start_save(rank.job, "", {});
      files.push_back(internal::map_files(rank.job, {{std::to_string(rank.number), bytes}}).at(0));
      internal::finish_save(rank.job, nullptr);
    }
    EXPECT_TRUE(files[0] != files[1] && files[0] == files[2] && files[1] == files[3]);
    EXPECT_TRUE(files[0]->is_retired && !files[1]->is_retired);
    rank.job.finish();
  });
  EXPECT_EQ(Cluster::find(cluster.cache_of('b'), "2").size(), 2);  // The file, and its manifest.
}

TEST(ProtectionThreads, ACallReturnsBeforeItAndQuestionsDoNotWaitForIt) {
  Cluster cluster;
  cluster.allows_threads = true;
  cluster.run("abc", [](const Cluster::Rank& rank) {
    std::promise<void> go_on;
    internal::start_save(rank.job, "slow", {});
    const SavedCheckpoint saved =
        internal::finish_save(rank.job, [&](const internal::PutFile& put) {
          go_on.get_future().wait();
          if (rank.number == 1) throw Error(ErrorKind::no_space, "planted");
          put(std::to_string(rank.number), "x");
        });
    EXPECT_FALSE(rank.job.should_exit() || saved.is_protected());
    go_on.set_value();
    EXPECT_EQ(kind_of_failure([&] { save_step(rank, 1); }), ErrorKind::no_space);
    EXPECT_THAT(saved.failure().value().what(), HasSubstr("planted"));
    save_step(rank, 2);
  });
  cluster.run("abc", [](const Cluster::Rank& rank) { expect_step(rank, 3, 2); });
}

TEST(Protection, ACheckpointThatOneCacheNeverMarkedIsNoCheckpoint) {
  Cluster cluster(Redundancy::single);
  cluster.run("ab", [](const Cluster::Rank& rank) { save_step(rank, 1); });
  const std::filesystem::path marker = Cluster::find(cluster.cache_of('b'), "dataset").at(0);
  std::filesystem::rename(marker, marker.parent_path() / "unprotected");
  std::filesystem::remove_all(marker.parent_path() / "ranks");
  cluster.run("ab", [](const Cluster::Rank& rank) { EXPECT_EQ(rank.job.load({}), std::nullopt); });
}

TEST(ReadPlan, GivesEachRankItsBytesAndFetchesNoStoredBlockTwice) {
  using namespace checkpoint;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const std::vector<std::uint32_t> caches{0, 0, 1, 2, 2};
    const std::map<std::string, FilePlace> places{{"cached", {random() % gib + 1, 2, {3}}},
                                                  {"stored", {random() % gib + 1}}};
    std::vector<std::vector<WantedRange>> wanted(caches.size());
    std::map<std::pair<Rank, std::uint64_t>, std::uint64_t> missing;
    for (Rank rank = 0; rank < caches.size(); ++rank) {
      for (std::uint64_t count = random() % 6; count > 0; --count) {
        const auto& [path, place] = *std::next(places.begin(), random() % 2 == 0 ? 0 : 1);
        const std::uint64_t offset = random() % place.size;
        missing[{rank, wanted[rank].size()}] = (place.size - offset) >> random() % 20;
        wanted[rank].push_back({path, offset, missing[{rank, wanted[rank].size()}]});
      }
    }
    const auto rounds = plan_reads(wanted, places, caches);
    RangeSet fetched;
    for (std::size_t number = 0; number < rounds[0].size(); ++number) {
      std::map<std::pair<Rank, Rank>, std::vector<std::uint64_t>> sent;
      std::map<std::pair<Rank, Rank>, std::vector<std::uint64_t>> received;
      for (Rank rank = 0; rank < caches.size(); ++rank) {
        std::uint64_t staged = 0;
        for (const ReadPiece& piece : rounds[rank].at(number).pieces) {
          staged += piece.is_staged ? piece.to - piece.from : 0;
          EXPECT_TRUE(piece.path == "stored" ? fetched.within(piece.from, piece.to).empty()
                                             : caches[rank] == 2);
          if (piece.path == "stored") fetched.add(piece.from, piece.to);
          for (const ReadPart& part : piece.parts) {
            missing.at({part.rank, part.range}) -= part.bytes;
            if (part.rank != rank) sent[{rank, part.rank}].push_back(part.offset);
          }
        }
        EXPECT_LE(staged, max_staged_bytes);
        for (const ReadPart& part : rounds[rank][number].arrivals)
          received[{part.rank, rank}].push_back(part.offset);
      }
      EXPECT_EQ(sent, received);
    }
    for (const auto& [range, bytes] : missing) EXPECT_EQ(bytes, 0);
  }
}

}  // namespace
}  // namespace railyard

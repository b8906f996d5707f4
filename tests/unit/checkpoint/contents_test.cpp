// What a checkpoint holds, and that nothing changes it afterwards.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>

#include "base/descriptor.hpp"
#include "railyard/railyard.hpp"
#include "support/refusal.hpp"
#include "support/thread_job.hpp"

namespace railyard {
namespace {

namespace disk = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Rank = Cluster::Rank;

class Contents : public testing::TestWithParam<bool> {
 protected:
  Contents() {
    cluster.options.flush_every = 1;
    cluster.options.levels[0].bypass = GetParam();
  }

  /// Writes the good checkpoint "old", and begins "new". Returns its folder.
  static std::string begin_second(const Rank& rank) {
    rank.write("old", {{"old/state", "good"}});
    rank.job.wait();
    rank.job.start_output("new");
    return rank.job.folder();
  }

  [[nodiscard]] std::string named(const std::string& path) const {
    return cluster.prefix() + '/' + path;
  }

  Cluster cluster{Redundancy::single};
};

INSTANTIATE_TEST_SUITE_P(Checkpoint, Contents, testing::Bool(),
                         [](const auto& mode) { return mode.param ? "bypass" : "cache"; });

TEST_P(Contents, OneThatIsWrittenToAfterItsCompletionFailsAndCostsNoOlderOne) {
  cluster.options.keep = 1;
  for (const char* late : {"metadata", "shard"}) {
    cluster.run("a", [&](const Rank& rank) {
      const std::string folder = begin_second(rank);
      std::ofstream(folder + "/shard") << "half";
      EXPECT_TRUE(rank.job.complete_output());
      // Its owner may make a stored file writable again.
      disk::permissions(folder + "/shard", disk::perms::owner_write, disk::perm_options::add);
      std::ofstream(folder + '/' + late) << "the whole";
      EXPECT_THAT(refusal([&] { rank.job.finish(); }, ErrorKind::source_changed),
                  HasSubstr(folder + '/' + late));
    });
    EXPECT_THAT(cluster.versions(), ElementsAre("old"));
    cluster.run("a", [](const Rank& rank) { EXPECT_EQ(rank.job.have_restart(), "old"); });
  }
}

TEST_P(Contents, TheContainersOwnKeepWaitsUntilTheNewOneIsSeenUnchanged) {
  Containers(Client()).create(cluster.prefix(), {.keep = 1});
  cluster.run("a", [&](const Rank& rank) {
    const std::string folder = begin_second(rank);
    std::ofstream(folder + "/shard") << "half";
    rank.job.complete_output();
    for (int tries = 0; tries < 6000 && !disk::exists(named("shard")); ++tries) ::usleep(10'000);
    EXPECT_THAT(cluster.versions(), ElementsAre("old", "new"));
    std::ofstream(folder + "/metadata") << "late";
    refusal([&] { rank.job.wait(); }, ErrorKind::source_changed);
    EXPECT_THAT(cluster.versions(), ElementsAre("old"));
    rank.write("whole", {{"state", "whole"}});
    rank.job.finish();
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("whole"));
}

TEST_P(Contents, AWriteThroughAMappingIsSeen) {
  cluster.run("a", [&](const Rank& rank) {
    const std::string path = begin_second(rank) + "/state";
    std::ofstream(path) << "before";
    const Descriptor file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    auto* bytes = static_cast<char*>(::mmap(nullptr, 6, PROT_WRITE, MAP_SHARED, file.get(), 0));
    bytes[0] = 'B';
    EXPECT_TRUE(rank.job.complete_output());
    bytes[1] = 'E';
    refusal([&] { rank.job.start_output("next"); }, ErrorKind::source_changed);
    ::munmap(bytes, 6);
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("old"));
}

TEST(Checkpoint, ARewriteIsSeenThoughItsSizeAndTimeAreTheSame) {
  Cluster cluster;
  cluster.run("ab", [&](const Rank& rank) {
    rank.job.start_output("step");
    const std::string path = rank.job.folder() + '/' + std::to_string(rank.number);
    std::ofstream(path) << "one";
    const auto time = disk::last_write_time(path);
    EXPECT_TRUE(rank.job.complete_output());
    disk::permissions(path, disk::perms::owner_read | disk::perms::owner_write);
    rank.job.wait();

    rank.job.start_output("again");
    const std::string second = rank.job.folder() + '/' + std::to_string(rank.number);
    std::ofstream(second) << "one";
    disk::last_write_time(second, time);
    EXPECT_TRUE(rank.job.complete_output());
    if (rank.number == 1) std::ofstream(second) << "two";
    if (rank.number == 1) disk::last_write_time(second, time);
    refusal([&] { rank.job.wait(); }, ErrorKind::source_changed);
  });
}

TEST_P(Contents, OneWhoseFolderIsRemovedAsItIsWrittenIsNotCommitted) {
  cluster.run("a", [&](const Rank& rank) {
    const std::string folder = begin_second(rank);
    std::ofstream(folder + "/first") << "1";
    disk::remove_all(disk::path(folder).parent_path());
    disk::create_directories(folder);
    std::ofstream(folder + "/second") << "2";
    refusal([&] { rank.job.complete_output(); }, ErrorKind::source_changed);
    rank.job.finish();
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("old"));
}

TEST_P(Contents, AnEmptyOneMustBeAskedForAndPushesOutNoOther) {
  cluster.options.keep = 1;
  cluster.run("a", [&](const Rank& rank) {
    std::ofstream(begin_second(rank) + "/empty").close();
    EXPECT_THAT(refusal([&] { rank.job.complete_output(); }, ErrorKind::invalid),
                HasSubstr("allow_empty"));
  });
  cluster.options.allow_empty = true;
  cluster.run("a", [&](const Rank& rank) {
    EXPECT_TRUE(rank.write("empty", {}));
    rank.job.finish();
  });
  EXPECT_THAT(cluster.versions(), ElementsAre("old", "empty"));
}

TEST_P(Contents, LinksOutOfItAreRefusedFollowedOrKept) {
  const HomeFolder outside;
  std::ofstream(outside.path("weights")) << "weights";
  const auto write = [&](const Rank& rank) {
    rank.job.start_output("step");
    const std::string folder = rank.job.folder();
    std::ofstream(folder + "/state") << "state";
    disk::create_symlink(folder + "/state", folder + "/inner");
    disk::create_symlink(outside.path("weights"), folder + "/outer");
    rank.job.complete_output();
    rank.job.finish();
  };
  cluster.run("a", [&](const Rank& rank) {
    EXPECT_THAT(refusal([&] { write(rank); }, ErrorKind::invalid), HasSubstr("follow_links"));
  });
  cluster.options.outside_links = OutsideLinks::keep;
  cluster.run("a", write);
  disk::rename(outside.path("weights"), outside.path("moved"));
  EXPECT_EQ(cluster.restored(), (Files{{"inner", "state"}, {"state", "state"}}));

  disk::rename(outside.path("moved"), outside.path("weights"));
  cluster.options.outside_links = OutsideLinks::follow;
  cluster.run("a", write);
  disk::remove(outside.path("weights"));
  EXPECT_EQ(cluster.restored().at("outer"), "weights");
}

TEST_P(Contents, StoredFilesAreReadOnlyNewAndAsPrivateAsTheirFolder) {
  const auto now = disk::file_time_type::clock::now();
  disk::create_directories(named("private"));
  disk::permissions(named("private"), disk::perms::owner_all);
  cluster.run("a", [&](const Rank& rank) {
    rank.job.start_output("step");
    const std::string path = rank.job.route(named("private/state"));
    std::ofstream(path) << "state";
    disk::last_write_time(path, now - std::chrono::hours(1000));
    rank.job.complete_output();
    rank.job.finish();
  });
  EXPECT_EQ(disk::status(named("private/state")).permissions(), disk::perms::owner_read);
  EXPECT_GT(disk::last_write_time(named("private/state")), now - std::chrono::hours(1));
}

TEST_P(Contents, NoRoutedPathChangesAVersion) {
  const Files files{{"state", "good"}, {"set/part", "good"}, {"moved", "good"}, {"late", "good"}};
  cluster.run("a", [&](const Rank& rank) {
    rank.write("step", files);
    rank.job.wait();
    EXPECT_EQ(read_file(rank.job.route(named("state"))), "good");
    std::ofstream(rank.job.route(named("state"))) << "a last dump";
    std::ofstream(rank.job.route(named("set")) + "/part") << "a last dump";
    disk::rename(named("moved"), named("renamed"));
    std::ofstream(rank.job.route(named("renamed"))) << "a last dump";
    rank.job.finish();
  });
  Checkpointer::unshare(named("late"));
  std::ofstream(named("late")) << "a last dump";
  EXPECT_EQ(read_file(named("state")), "a last dump");

  cluster.run("xy", [&](const Rank& rank) {
    rank.job.start_restart();
    const std::string path = rank.job.route(named(rank.number == 0 ? "state" : "late"));
    EXPECT_EQ(read_file(path), "good");
    EXPECT_TRUE(std::ofstream(path) << "scratch");
    rank.job.complete_restart();
    rank.job.finish();
  });
  EXPECT_EQ(cluster.restored(), files);
  EXPECT_EQ(Cluster::find(cluster.prefix(), "part").size(), 2);
}

TEST_P(Contents, RanksThatRouteOneFileOutsideAnOutputShareItsCopy) {
  cluster.run("a", [](const Rank& rank) {
    rank.write("step", {{"shared", "----"}});
    rank.job.finish();
  });
  cluster.run("abcd", [&](const Rank& rank) {
    std::fstream(rank.job.route(named("shared"))).seekp(rank.number) << rank.number;
  });
  EXPECT_EQ(read_file(named("shared")), "0123");
  EXPECT_EQ(cluster.restored().at("shared"), "----");
}

TEST_P(Contents, FilesThatAreDeletedBeforeADropStayGone) {
  cluster.run("a", [&](const Rank& rank) {
    rank.write("step", {{"gone", "1"}, {"left", "2"}});
    rank.job.wait();
    disk::remove(named("gone"));
    rank.job.drop("step");
    rank.job.finish();
  });
  EXPECT_THAT(Cluster::find(cluster.prefix(), "gone"), IsEmpty());
  EXPECT_THAT(Cluster::find(cluster.prefix(), "left"), ElementsAre(named("left")));
  EXPECT_NE(disk::status(named("left")).permissions() & disk::perms::owner_write,
            disk::perms::none);
}

TEST_P(Contents, SoDoThoseThatAreDeletedByTheirRoutedPaths) {
  cluster.options.flush_every = 0;
  cluster.run("a", [&](const Rank& rank) {
    rank.job.start_output("step");
    const std::string gone = rank.job.route(named("gone"));
    std::ofstream(gone) << "1";
    std::ofstream(rank.job.route(named("left"))) << "2";
    rank.job.complete_output();
    disk::remove(gone);
    rank.job.drop("step");
    rank.job.finish();
  });
  EXPECT_THAT(Cluster::find(cluster.prefix(), "gone"), IsEmpty());
  EXPECT_THAT(Cluster::find(cluster.cache_of('a'), "left"), IsEmpty());
  EXPECT_EQ(read_file(named("left")), "2");
}

}  // namespace
}  // namespace railyard

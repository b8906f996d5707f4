// What is not believed of a file system, tested on a local one that poses as another kind.

#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <cerrno>
#include <filesystem>
#include <set>

#include "base/fuse_marks.hpp"
#include "store/posix/posix_store.hpp"
#include "support/home_folder.hpp"
#include "support/scene.hpp"
#include "support/system_calls.hpp"
#include "transfer/plan.hpp"

namespace railyard {
namespace {

constexpr std::uint32_t lustre_type = 0x0bd00bd0;
constexpr std::uint32_t zfs_type = 0x2fc12fc1;

class OtherFileSystem : public testing::Test {
 protected:
  std::unique_ptr<Store> open(const std::string& name) {
    return posix::open_store(root + '/' + name, host.context);
  }

  void save_and_restore() {
    ASSERT_EQ(save(Worker(system_runtime(), *open("in"), *open("box"), 0s), {"v"}).message, "");
    ASSERT_EQ(restore(Worker(system_runtime(), *open("box"), *open("out"), 0s)).message, "");
  }

  HomeFolder home;
  const std::string root = std::filesystem::canonical(home.path(""));
  MemoryStore unused{{}};
  Worker host{system_runtime(), unused, unused};
};

TEST_F(OtherFileSystem, OnLustreEveryFileAndFolderGetsAnFsync) {
  constexpr int count = 40;
  for (int number = 0; number < count; ++number)
    home.write("in/" + std::to_string(number) + "/file", "small");
  const SystemCalls system(root, {}, lustre_type);
  save_and_restore();

  std::set<std::string> synced;
  int files = 0;
  for (const auto& [name, path, new_path] : system.calls()) {
    EXPECT_NE(name, "syncfs");
    if (name == "fsync") synced.insert(path);
    if (name != "renameat" || !new_path.ends_with("/file")) continue;
    EXPECT_TRUE(synced.contains(path)) << new_path;
    ++files;
  }
  EXPECT_EQ(files, 2 * count);
  for (int number = 0; number < count; ++number)
    EXPECT_TRUE(synced.contains(root + "/box/v/" + std::to_string(number))) << number;
}

TEST_F(OtherFileSystem, AFalseHoleIsNotSavedAsZeros) {
  std::filesystem::resize_file(home.write("in/file", "data"), 2 * mib);
  int seeks = 0;
  const SystemCalls system(
      root,
      [&](const SystemCalls::Call& call) {
        if (call.name != "lseek") return 0;
        ++seeks;
        return ENXIO;
      },
      zfs_type);
  save_and_restore();
  EXPECT_GT(seeks, 0);
  EXPECT_TRUE(open("out")->get("file") == open("in")->get("file"));
}

TEST_F(OtherFileSystem, ATimeThatARenameResetsIsSetAgain) {
  const auto then = std::filesystem::file_time_type::clock::now() - std::chrono::hours(48);
  home.write("in/small", "bytes");
  std::filesystem::resize_file(home.write("in/in-parts", "bytes"), 33 * mib);
  for (const char* name : {"in/small", "in/in-parts"})
    std::filesystem::last_write_time(home.path(name), then);
  // Into a folder that exists, a restore renames each file twice.
  home.write("out/small", "older");
  const SystemCalls system(
      root,
      [](const SystemCalls::Call& call) {
        if (call.name == "renameat")
          ::utimensat(AT_FDCWD, call.path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
        return 0;
      },
      fuse_magic);
  save_and_restore();
  for (const char* name : {"out/small", "out/in-parts"})
    EXPECT_TRUE(std::filesystem::last_write_time(home.path(name)) == then) << name;
}

TEST(PlanDigest, DoesNotDependOnBlockCounts) {
  const auto digest_of = [](const Attributes& attributes) {
    ProgressCounters counters;
    Plan plan(false, counters);
    plan.add({.path = "file", .size = mib, .attributes = attributes});
    plan.close();
    EXPECT_EQ(plan.batch(0).at(0).entry.attributes, attributes);
    return plan.digest();
  };
  EXPECT_EQ(digest_of({.sparse = true}), digest_of({.sparse = false}));
  EXPECT_NE(digest_of({.mode = 0600}), digest_of({.mode = 0644}));
}

}  // namespace
}  // namespace railyard

// The library is a guest in its host's process: it never exits, aborts or writes to standard
// output, and keeps to its memory budget.

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iterator>
#include <utility>

#include "base/runtime.hpp"
#include "railyard/client.hpp"
#include "support/content.hpp"
#include "support/home_folder.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

std::ptrdiff_t count_in(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

std::uint64_t resident_bytes() {
  std::uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

/// Whether the action returns true in a forked child, within a minute.
bool holds_in_child(const std::function<bool()>& action) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    try {
      ::_exit(action() ? 0 : 1);
    } catch (...) {
      ::_exit(2);
    }
  }
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

class Guest : public testing::Test {
 protected:
  std::string read(const std::string& name) {
    std::string bytes;
    client.read(home.path(name), [&](std::string_view piece) { bytes += piece; });
    return bytes;
  }

  void write_hole(const std::string& name, std::uint64_t size) {
    std::filesystem::resize_file(home.write(name, ""), size);
  }

  HomeFolder home;
  Client client{home.settings({{"RAILYARD_MEMORY", "8MiB"}})};
};

TEST_F(Guest, ASinkMayCallTheLibraryHoweverMuchHasBeenFetchedAhead) {
  write_hole("long", 64 * mib);
  const std::string other = noise(3 * mib);
  home.write("other", other);
  EXPECT_TRUE(holds_in_child([&] {
    int copies = 0;
    client.read(home.path("long"), [&](std::string_view) {
      if (copies == 3) return;
      const std::string name = std::to_string(++copies);
      client.copy({home.path("other")}, home.path(name));
      if (read(name) != other) throw std::runtime_error("wrong bytes");
    });
    return copies == 3;
  }));
}

TEST_F(Guest, WritesNothingToStandardOutputAndLeavesNoThreadOrDescriptor) {
  const auto threads = count_in("/proc/self/task");
  const auto descriptors = count_in("/proc/self/fd");
  home.write("source/file", noise(3 * mib));
  ASSERT_EQ(::mkfifo(home.path("source/fifo").c_str(), 0600), 0);

  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  EXPECT_NO_THROW({
    client.save(home.path("source"), home.path("container"), {"v"});
    client.restore(home.path("container"), home.path("target"));
    client.copy({home.path("target/file")}, home.path("copy"));
    home.write("container/v/file", "damaged");
    EXPECT_EQ(client.verify(home.path("container")).damage_count, 1U);
    refusal([&] { client.restore(home.path("container"), home.path("other")); },
            ErrorKind::damaged);
  });
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("fifo"));
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");

  EXPECT_TRUE(read("copy") == noise(3 * mib));
  EXPECT_EQ(count_in("/proc/self/fd"), descriptors);
  // The kernel lists a thread for a moment after it has been joined.
  for (int tries = 0; tries < 6000 && count_in("/proc/self/task") > threads; ++tries) {
    system_runtime().sleep(10ms, {});
  }
  EXPECT_LE(count_in("/proc/self/task"), threads);
}

TEST_F(Guest, ReadsAheadOfASlowReaderOnlyWithinItsBudget) {
  write_hole("large", 128 * mib);
  const std::uint64_t before = resident_bytes();
  std::uint64_t most = 0;
  client.read(home.path("large"), [&](std::string_view) {
    if (most == 0) system_runtime().sleep(300ms, {});
    most = std::max(most, resident_bytes());
  });
  EXPECT_LT(most, before + 24 * mib);
}

// The parent's call holds the whole budget, and threads that the child does not have.
TEST_F(Guest, AChildForkedInMidTransferStartsItsOwn) {
  write_hole("large", 32 * mib);
  home.write("source/file", noise(3 * mib));
  std::uint64_t bytes = 0;
  client.read(home.path("large"), [&](std::string_view piece) {
    if (std::exchange(bytes, bytes + piece.size()) > 0) return;
    system_runtime().sleep(100ms, {});
    EXPECT_TRUE(holds_in_child([&] {
      return client.save(home.path("source"), home.path("container"), {"v"}).version == "v";
    }));
  });
  EXPECT_EQ(bytes, 32 * mib);
  client.restore(home.path("container"), home.path("target"));
  EXPECT_TRUE(read("target/file") == noise(3 * mib));
}

TEST_F(Guest, AFileSizeLimitIsAnErrorAndNoSignal) {
  home.write("source/file", noise(2 * mib));
  EXPECT_TRUE(holds_in_child([&] {
    const rlimit limit{mib, mib};
    ::setrlimit(RLIMIT_FSIZE, &limit);
    try {
      client.save(home.path("source"), home.path("container"));
    } catch (const Error& error) {
      return error.kind() == ErrorKind::no_space;
    }
    return false;
  }));
}

TEST_F(Guest, ALinkInTheTargetLeadsNoWriteOutOfIt) {
  home.write("source/file", "new");
  home.write("source/folder/file", "new");
  client.save(home.path("source"), home.path("container"));
  home.write("outside/file", "old");
  std::filesystem::create_directory(home.path("target"));
  std::filesystem::create_symlink("../outside/file", home.path("target/file"));
  std::filesystem::create_symlink("../outside", home.path("target/folder"));

  refusal([&] { client.restore(home.path("container"), home.path("target")); },
          ErrorKind::conflict);
  std::filesystem::remove(home.path("target/folder"));
  client.restore(home.path("container"), home.path("target"));
  EXPECT_EQ(read("target/file"), "new");
  EXPECT_EQ(read("outside/file"), "old");
}

}  // namespace
}  // namespace railyard

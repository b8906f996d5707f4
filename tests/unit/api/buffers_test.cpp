// Saving from the caller's memory, and reading into it.

#include <gmock/gmock.h>

#include <thread>

#include "base/units.hpp"
#include "railyard/client.hpp"
#include "railyard/containers.hpp"
#include "support/content.hpp"
#include "support/home_folder.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

class Buffers : public testing::Test {
 protected:
  std::string range(const std::string& path, std::uint64_t offset, std::size_t length) {
    std::string bytes(length, '?');
    containers.read_ranges(box, {{path, offset, bytes}});
    return bytes;
  }

  HomeFolder home;
  std::string box = home.path("box");
  Client client{home.settings({})};
  Containers containers{client};
};

TEST_F(Buffers, ComeBackInAnyRanges) {
  const std::string large = noise(35 * mib);
  const Summary saved =
      client.save_buffers({{"z", "last"}, {"a/b/large", large}, {"a/e", ""}}, box);
  EXPECT_EQ(saved.totals.files, 3);
  std::string middle(11 * mib, '?');
  std::string end(3, '?');
  std::string small(2, '?');
  containers.read_ranges(
      box, {{"a/b/large", 7 * mib - 1, middle}, {"z", 1, small}, {"a/b/large", 35 * mib - 3, end}});
  EXPECT_TRUE(middle == large.substr(7 * mib - 1, 11 * mib));
  EXPECT_EQ(end, large.substr(35 * mib - 3));
  EXPECT_EQ(small, "as");
  EXPECT_EQ(client.verify(box).damage_count, 0);
}

TEST_F(Buffers, OfTheSameNamesAndSizesAreANewVersion) {
  client.save_buffers({{"state", "old"}}, box);
  client.save_buffers({{"state", "new"}}, box);
  EXPECT_EQ(client.versions(box).size(), 2);
  EXPECT_EQ(range("state", 0, 3), "new");
}

TEST_F(Buffers, ThatCannotBeFilesAreRefused) {
  const std::vector<std::vector<NamedBuffer>> refused{{},
                                                      {{"a", "1"}, {"a", "2"}},
                                                      {{"a", "1"}, {"a/b", "2"}},
                                                      {{"../a", "1"}},
                                                      {{"/a", "1"}},
                                                      {{"a/", "1"}},
                                                      {{"", "1"}},
                                                      {{"a", ""}}};
  for (const auto& files : refused) refusal([&] { client.save_buffers(files, box); });
}

TEST_F(Buffers, LeaveNothingIfTheirSaveIsCancelled) {
  client.save_buffers({{"state", "old"}}, box);
  const std::string large(256 * mib, 'x');
  Monitor monitor;
  const std::jthread canceller([&](const std::stop_token& stop) {
    while (!stop.stop_requested() && monitor.progress().moved_bytes == 0) std::this_thread::yield();
    monitor.cancel();
  });
  try {
    client.save_buffers({{"state", large}}, box, {}, monitor);
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::cancelled);
  }
  EXPECT_THAT(client.transfers(box), testing::IsEmpty());
}

TEST_F(Buffers, AreNotFilledFromBeyondAFile) {
  client.save_buffers({{"folder/state", "bytes"}}, box);
  refusal([&] { range("folder/state", 3, 3); });
  refusal([&] { range("folder/state", ~0ULL, 2); });
  refusal([&] { range("folder", 0, 0); });
  refusal([&] { range("absent", 0, 1); }, ErrorKind::not_found);
  EXPECT_EQ(range("folder/state", 5, 0), "");
}

}  // namespace
}  // namespace railyard

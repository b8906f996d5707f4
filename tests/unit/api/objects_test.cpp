// Plain files, to and from memory.

#include "railyard/objects.hpp"

#include <gmock/gmock.h>

#include "base/units.hpp"
#include "railyard/prefetch.hpp"
#include "support/content.hpp"
#include "support/home_folder.hpp"

namespace railyard {
namespace {

class PlainObjects : public testing::Test {
 protected:
  std::string read(std::uint64_t offset, std::size_t length) {
    std::string bytes(length, '?');
    bytes.resize(objects.open(file).read(offset, bytes));
    return bytes;
  }

  HomeFolder home;
  std::string file = home.path("new/file");
  Objects objects{Client(home.settings())};
};
using PlainObjectsThreads = PlainObjects;

TEST_F(PlainObjectsThreads, ComeBackInAnyRange) {
  const std::string large = noise(35 * mib);
  EXPECT_FALSE(objects.stat(file));
  objects.put(file, large);
  EXPECT_EQ(objects.stat(file).value().bytes, large.size());
  EXPECT_TRUE(read(7 * mib - 1, 11 * mib) == large.substr(7 * mib - 1, 11 * mib));
  EXPECT_EQ(read(35 * mib - 3, 10), large.substr(35 * mib - 3));
  EXPECT_EQ(read(UINT64_MAX, 10), "");
}

TEST_F(PlainObjectsThreads, AStreamAppearsOnlyWhenItIsClosed) {
  const std::string piece = noise(9 * mib + 1);
  objects.put(file, "old");
  objects.create(file).write(piece);
  const Objects::Writer writer = objects.create(file);
  writer.write(piece);
  writer.write(piece);
  EXPECT_EQ(read(0, 10), "old");
  EXPECT_EQ(writer.close().totals.moved_bytes, 2 * piece.size());
  EXPECT_TRUE(read(0, 20 * mib) == piece + piece);
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(home.path("new"))), 1);
}

TEST_F(PlainObjectsThreads, ARangeStandsForItsObject) {
  objects.put(file, "0123456789");
  Prefetcher reader(home.path("new"), {"file", "file", "file", "file"},
                    {.ranges = {{2, 3}, {8, 5}, {11, 1}, {.offset = 4}}}, home.settings());
  std::vector<std::string> fetched;
  while (const auto next = reader.next()) fetched.emplace_back(next->bytes().data(), next->size);
  EXPECT_THAT(fetched, testing::ElementsAre("234", "89", "", "456789"));
}

}  // namespace
}  // namespace railyard

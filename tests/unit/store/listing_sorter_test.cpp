#include "store/listing_sorter.hpp"

#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

namespace railyard {
namespace {

ObjectInfo listed_object(const std::string& key) {
  return {.key = key, .fingerprint = {key.size(), "tag " + key}, .attributes = {.modified_ns = 7}};
}

TEST(ListingSorter, GivesEachKeyOnceInByteOrderWhateverItsMemory) {
  for (const std::uint64_t memory_bytes : {std::uint64_t{0}, 20 * kib, 16 * mib}) {
    for (const unsigned stride : {1U, 379U, 999U}) {
      ListingSorter sorter(memory_bytes);
      std::set<std::string> keys;
      for (unsigned index = 0; index < 1200; ++index) {
        const std::string key = std::to_string(1000 + index * stride % 1000);
        keys.insert(key);
        sorter.add(listed_object(key));
      }
      std::vector<std::string> visited;
      sorter.visit_sorted([&](const ObjectInfo& info) {
        EXPECT_EQ(info.fingerprint, listed_object(info.key).fingerprint);
        EXPECT_EQ(info.attributes, listed_object(info.key).attributes);
        visited.push_back(info.key);
        return true;
      });
      EXPECT_EQ(visited, std::vector(keys.begin(), keys.end())) << memory_bytes << ' ' << stride;
    }
  }
}

TEST(ListingSorter, StopsWhenAskedAndStartsAgain) {
  for (const std::uint64_t memory_bytes : {std::uint64_t{0}, mib}) {
    ListingSorter sorter(memory_bytes);
    for (const char* key : {"\xc3\xa9", "b", "a"}) sorter.add(listed_object(key));
    std::string visited;
    sorter.visit_sorted([&](const ObjectInfo& info) { return (visited += info.key) != "ab"; });
    EXPECT_EQ(visited, "ab");
    sorter.visit_sorted([&](const ObjectInfo& info) { return !(visited += info.key).empty(); });
    EXPECT_EQ(visited, "abab\xc3\xa9");
  }
}

}  // namespace
}  // namespace railyard

#include "data/stream_upload.hpp"

#include <gtest/gtest.h>

#include "base/units.hpp"

namespace railyard {
namespace {

TEST(StreamUpload, PartsKeepToTheLimitsOfS3AndHoldFiveTebibytes) {
  std::uint64_t total = 0;
  std::size_t count = 0;
  for (; const auto bytes = stream_part_bytes(count); ++count) {
    ASSERT_GE(*bytes, 5 * mib);
    ASSERT_LE(*bytes, 5 * gib);
    total += *bytes;
  }
  EXPECT_EQ(count, 10'000);
  EXPECT_GE(total, 5 * 1024 * gib);
}

}  // namespace
}  // namespace railyard

#include "base/crc.hpp"

#include <gtest/gtest.h>

#include <string>

#include "support/property.hpp"

namespace railyard {
namespace {

TEST(Crc, HasThePublishedCheckValues) {
  EXPECT_EQ(crc_of(Crc::crc32c, "123456789"), 0xe3069283);
  EXPECT_EQ(crc_of(Crc::crc32, "123456789"), 0xcbf43926);
  EXPECT_EQ(crc_of(Crc::crc64nvme, "123456789"), 0xae8b14860a799888);
  EXPECT_EQ(crc_of(Crc::crc64nvme, std::string(4096, '\0')), 0x6482d367eb22b64e);
}

TEST(Crc, JoinsRanges) {
  expect_property([](const std::string& head, const std::string& tail) {
    for (const Crc kind : {Crc::crc32c, Crc::crc32, Crc::crc64nvme}) {
      RC_ASSERT(crc_join(kind, crc_of(kind, head), crc_of(kind, tail), tail.size()) ==
                crc_of(kind, head + tail));
    }
  });
}

}  // namespace
}  // namespace railyard

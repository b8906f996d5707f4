#include "base/checksum.hpp"

#include <gmock/gmock.h>

#include "base/text.hpp"
#include "support/property.hpp"

namespace railyard {
namespace {

TEST(Checksum, Crc32cMatchesPublishedValues) {
  EXPECT_EQ(crc32c(""), 0);
  EXPECT_EQ(crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(crc32c(std::string(32, '\0')), 0x8a9136aa);
  EXPECT_EQ(crc32c(std::string(32, '\xff')), 0x62a8ab43);
}

TEST(Checksum, DigestsMatchPublishedValues) {
  EXPECT_EQ(to_hex(md5("abc")), "900150983cd24fb0d6963f7d28e17f72");
  EXPECT_EQ(to_hex(sha256("abc")),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

TEST(Checksum, PiecesSumUpAsTheWholeDoes) {
  expect_property([](const std::string& head, const std::string& tail) {
    RC_ASSERT(crc32c(tail, crc32c(head)) == crc32c(head + tail));
    RC_ASSERT(Digest(Digest::Algorithm::md5).add(head).add(tail).finish() == md5(head + tail));
  });
}

TEST(Checksum, Base64IsPadded) {
  EXPECT_EQ(to_base64(""), "");
  EXPECT_EQ(to_base64("f"), "Zg==");
  EXPECT_EQ(to_base64("fo"), "Zm8=");
  EXPECT_EQ(to_base64("foobar"), "Zm9vYmFy");
}

}  // namespace
}  // namespace railyard

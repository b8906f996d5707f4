#include "store/s3/trailer_checksum_body.hpp"

#include <gtest/gtest.h>

#include "base/checksum.hpp"
#include "store/memory_payload.hpp"
#include "store/s3/header_checksum_body.hpp"
#include "support/content.hpp"

namespace railyard::s3 {
namespace {

TEST(TrailerChecksumBody, TwoAttemptsAtTheirOwnPaceSendTheSameFraming) {
  const std::string bytes = noise(2 * mib + 26);
  const std::string expected = "100000\r\n" + bytes.substr(0, mib) + "\r\n100000\r\n" +
                               bytes.substr(mib, mib) + "\r\n1a\r\n" + bytes.substr(2 * mib) +
                               "\r\n0\r\nx-amz-checksum-crc32c:" + crc32c_header(crc32c(bytes)) +
                               "\r\n\r\n";
  BufferPool buffers(8 * mib);
  ProgressCounters counters;
  MemoryPayload payload(bytes);
  TrailerChecksumBody body(payload, {system_runtime(), buffers, counters});
  ASSERT_EQ(body.size(), expected.size());

  std::array<std::string, 2> sent;
  while (sent[0].size() < expected.size()) {
    for (const std::size_t slot : {0, 1}) {
      if (sent[slot].size() == expected.size()) continue;
      std::string buffer(slot == 0 ? 70'001 : body.wanted_buffer_bytes(), '?');
      sent[slot].append(buffer, 0, body.read(slot, sent[slot].size(), buffer));
    }
  }
  EXPECT_TRUE(sent[0] == expected);
  EXPECT_TRUE(sent[1] == expected);
  EXPECT_EQ(body.checksum(), crc32c_header(crc32c(bytes)));
}

}  // namespace
}  // namespace railyard::s3

// The bytes of docs/format.md, spelt out. A change that breaks these breaks stored containers.

#include <gmock/gmock.h>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/text.hpp"
#include "container/format/index.hpp"
#include "support/property.hpp"
#include "support/refusal.hpp"
#include "support/scene.hpp"

namespace railyard {
namespace {

using std::string_literals::operator""s;

TEST(Encoding, NumbersAreLeb128AndSignedOnesZigzag) {
  EXPECT_EQ(to_hex(encode(300U)), "ac02");
  EXPECT_EQ(to_hex(encode(UINT64_MAX)), "ffffffffffffffffff01");
  EXPECT_EQ(to_hex(encode(std::vector<std::int64_t>{0, -1, 1, -65})), "040001028101");
  EXPECT_EQ(to_hex(encode("a\0"s)), "026100");
}

TEST(Encoding, ValuesComeBackAndNoShorterOrLongerTextDecodes) {
  expect_property([](const std::string& path, std::uint64_t size, std::int64_t time) {
    const std::string bytes = encode(Entry{path, FileType::link, size, {.modified_ns = time}});
    const auto entry = decode<Entry>(bytes, "");
    RC_ASSERT(entry.path == path && entry.size == size && entry.attributes.modified_ns == time);
    RC_ASSERT_THROWS_AS(decode<Entry>(bytes + '\0', ""), Error);
    RC_ASSERT_THROWS_AS(decode<Entry>(bytes.substr(0, size % bytes.size()), ""), Error);
  });
}

TEST(Encoding, NumbersAndCountsOutOfRangeAreDamage) {
  const std::string huge = encode(UINT64_MAX);
  refusal([&] { decode<std::uint32_t>(encode(1ULL << 32), ""); }, ErrorKind::damaged);
  refusal([&] { decode<bool>(encode(2U), ""); }, ErrorKind::damaged);
  refusal([&] { decode<std::uint64_t>(std::string(9, '\xff') + '\x02', ""); }, ErrorKind::damaged);
  refusal([&] { decode<std::string>(huge, ""); }, ErrorKind::damaged);
  refusal([&] { decode<std::vector<Row>>(huge, ""); }, ErrorKind::damaged);
}

TEST(Frame, ComesBackOnlyIfNoBitHasChanged) {
  expect_property([](const std::string& content, std::uint16_t bit) {
    std::string frame = to_frame(content);
    RC_ASSERT(from_frame(frame, "") == content);
    char& byte = frame[bit / 8U % frame.size()];
    byte = static_cast<char>(byte ^ 1 << bit % 8);
    RC_ASSERT_THROWS_AS(from_frame(frame, ""), Error);
  });
}

TEST(Frame, IsMagicFormatZstdAndChecksum) {
  const auto sealed = [](const std::string& start) {
    return start + to_big_endian(crc32c(start), 4);
  };
  const std::string zstd = "\x28\xb5\x2f\xfd\x20\x02\x11\0\0hi"s;
  EXPECT_EQ(from_frame(sealed("RAILYARD\x01" + zstd), ""), "hi");
  refusal([&] { from_frame(sealed("RAILYARD\x02" + zstd), ""); }, ErrorKind::unsupported);
  const std::string a_terabyte = "\x28\xb5\x2f\xfd\xe0\0\0\0\0\0\x01\0\0\x01\0\0"s;
  refusal([&] { from_frame(sealed("RAILYARD\x01" + a_terabyte), ""); }, ErrorKind::damaged);
}

TEST(Format, AContainerWrittenFromTheSpecificationIsRestored) {
  Scene scene(StoreFlavor::s3);
  const auto put_shard = [&](const std::string& key, const std::string& rows) {
    const std::string frame = to_frame('\0' + rows);
    scene.store.set(key, Content(frame));
    return crc32c(frame.substr(0, frame.size() - 4));
  };
  const auto bytes = [](const std::string& text) { return static_cast<char>(text.size()) + text; };

  // "file" is a zero, then bytes 3 to 5 of the block "123456789", which is at 2 in its object.
  scene.store.set("v/object", Content("..123456789"));
  const std::string extent = "\x01\x03\0\x01\0"s + bytes("v/object") + "\x0b\0\x02\x09\x03\x10"s +
                             "\x01\x83\xa5\x9a\x98\x0e\0\0"s;
  const std::string entry = "\0\x04\xa4\x03\0\0\x0e\0\0\x01\0\0\0\0\0"s;
  const std::uint32_t index = put_shard(
      ".railyard/data/1/tree-1", '\x02' + bytes("file") + bytes(entry) +
                                     bytes("file\0\0\0\0\0\0\0\0\x01"s) + bytes('\x01' + extent));

  const std::string placement = bytes("S1") + "\0\x01\0"s;
  const std::string no_dataset(4, '\0');
  const std::string version = '\x01' + "1\x01"s + bytes("v") + bytes("checkpoint") + bytes("v/") +
                              "\0\0\0\0\0\x01\x04\0"s + placement + no_dataset +
                              bytes(".railyard/data/1/tree-1") + encode(index) + "\0\0\0"s +
                              bytes("1") + '\0';
  const std::uint32_t catalogue =
      put_shard(".railyard/data/catalogue/1", '\x02' + bytes("nv") + bytes("\x01") +
                                                  bytes("v\0\0\0\0\0\0\0\x01"s) + bytes(version));
  const std::string body =
      R"({"number":1,"container":"c","properties":{},"writer":"w","time_ns":0,"operations":[],)"
      R"("last_sequence":1,"transfers":[],"newest":null,)"
      R"("catalogue":{"key":".railyard/data/catalogue/1","checksum":)" +
      std::to_string(catalogue) + "}}\n";
  scene.store.set(
      ".railyard/log/000000000001/record",
      Content(R"({"format":1,"crc32c":)" + std::to_string(crc32c(body)) + "}\n" + body));

  MemoryStore target({});
  ASSERT_EQ(restore(scene.restorer(target), "v").message, "");
  EXPECT_EQ(target.get("file"), '\0' + "456"s);
  EXPECT_EQ(target.stat("file", false).value().attributes, (Attributes{0644, 0, 0, 7}));
}

}  // namespace
}  // namespace railyard

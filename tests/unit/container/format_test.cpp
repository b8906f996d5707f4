// The bytes of docs/internals/format.md, spelt out. A change that breaks these breaks stored
// containers.

#include <gmock/gmock.h>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/text.hpp"
#include "container/format/index.hpp"
#include "container/format/layout.hpp"
#include "support/property.hpp"
#include "support/refusal.hpp"
#include "support/scene.hpp"

namespace railyard {
namespace {

using std::string_literals::operator""s;

struct Older {
  std::string name;
  std::uint32_t count = 7;

  static void fields(auto& self, auto& codec) { codec(self.name, self.count); }
};

struct Newer : Older {
  std::vector<Row> rows;

  static void fields(auto& self, auto& codec) {
    codec(self.name, self.count, format1::end, self.rows);
  }
};

std::string framed(char format, const std::string& content) {
  std::string frame = to_frame(content);
  frame.resize(frame.size() - 4);
  frame[8] = format;
  return frame + to_big_endian(crc32c(frame), 4);
}

std::string leb128(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

TEST(Encoding, IsMessagePackWithNumberedFields) {
  EXPECT_EQ(to_hex(encode(300U)), "cd012c");
  EXPECT_EQ(to_hex(encode(std::vector<std::int64_t>{0, -1, 1, -65})), "9400ff01d0bf");
  EXPECT_EQ(to_hex(encode("a\0"s)), "c4026100");
  EXPECT_EQ(to_hex(encode(Older{"a", 5})), "8201c401610205");
  EXPECT_EQ(to_hex(encode(Older{"", 5})), "810205");
  EXPECT_EQ(to_hex(encode(hash128(""))), "c41099aa06d3014798d86001c324468d497f");
  EXPECT_EQ(to_hex(bytes_of(block_hash("abc"))), "ba7816bf8f01cfea414140de5dae2223");
  EXPECT_EQ(block_hash(std::string(4097, 'x')), hash128(std::string(4097, 'x')));
}

TEST(Encoding, AnUnknownFieldIsSkippedAndAnAbsentOneIsZero) {
  const auto older = decode<Older>(encode(Newer{{"a", 0}, {{"key", "value"}}}), "");
  EXPECT_EQ(older.name, "a");
  EXPECT_EQ(older.count, 0U);
  EXPECT_TRUE(decode<Newer>(encode(Older{"a"}), "").rows.empty());
}

TEST(Encoding, FormatOneHasNoTagsAndNoLaterFields) {
  const auto read = decode<Newer>(format1::marker + ("\x01"
                                                     "a"s +
                                                     leb128(300)),
                                  "");
  EXPECT_EQ(read.name, "a");
  EXPECT_EQ(read.count, 300U);
  EXPECT_EQ(decode<std::int64_t>(format1::marker + "\x81\x01"s, ""), -65);
  refusal([&] { decode<std::uint64_t>(format1::marker + std::string(9, '\xff') + '\x02', ""); },
          ErrorKind::damaged);
}

TEST(Record, WithAnUnknownFeatureIsNotReadOrNotWritten) {
  Scene scene(StoreFlavor::s3);
  fill_small(scene.source);
  ASSERT_EQ(save(scene.saver(), {"v"}).message, "");
  Record record = read_record(scene.store, 3).value();
  EXPECT_TRUE(format_record(record).starts_with("{\"format\":2}\nRAILYARD\x02"));

  record.write_features = {"locks"};
  scene.store.set(layout::record(3), Content(format_record(record)));
  EXPECT_EQ(scene.versions(), std::vector<std::string>{"v"});
  EXPECT_EQ(save(scene.saver(), {"w"}).error, ErrorKind::unsupported);

  record.read_features = {"encryption"};
  EXPECT_THAT(refusal([&] { parse_record(format_record(record), ""); }, ErrorKind::unsupported),
              testing::HasSubstr("'encryption'"));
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
  const std::string huge = "\xdd\xff\xff\xff\xff";
  refusal([&] { decode<std::uint32_t>(encode(1ULL << 32), ""); }, ErrorKind::damaged);
  refusal([&] { decode<bool>(encode(2U), ""); }, ErrorKind::damaged);
  refusal([&] { decode<std::uint64_t>(encode(-1), ""); }, ErrorKind::damaged);
  refusal([&] { decode<std::string>("\xc6\xff\xff\xff\xff", ""); }, ErrorKind::damaged);
  refusal([&] { decode<Older>("\x81\x09" + std::string(100, '\x91') + '\0', ""); },
          ErrorKind::damaged);
  refusal([&] { decode<Older>("\x82\x02\x01\x02\x01", ""); }, ErrorKind::damaged);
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
  EXPECT_EQ(from_frame(sealed("RAILYARD\x01" + zstd), ""), format1::marker + "hi"s);
  EXPECT_EQ(from_frame(sealed("RAILYARD\x02" + zstd), ""), "hi");
  refusal([&] { from_frame(sealed("RAILYARD\x03" + zstd), ""); }, ErrorKind::unsupported);
  const std::string a_terabyte = "\x28\xb5\x2f\xfd\xe0\0\0\0\0\0\x01\0\0\x01\0\0"s;
  refusal([&] { from_frame(sealed("RAILYARD\x01" + a_terabyte), ""); }, ErrorKind::damaged);
}

TEST(Format, AContainerWrittenFromTheSpecificationIsRestored) {
  Scene scene(StoreFlavor::s3);
  const auto bin = [](const std::string& text) {
    return "\xc4"s + static_cast<char>(text.size()) + text;
  };
  // "file" is a zero, then bytes 3 to 5 of the block "123456789", which is at 2 in its object.
  scene.store.set("v/object", Content("..123456789"));
  const std::string extent = "\x8b\x01\x01\x02\x03\x04\x91\0\x05"s + bin("v/object") +
                             "\x06\x81\x01\x0b\x07\x02\x08\x09\x09\x03\x0a\x10"
                             "\x0b\x91\xce\xe3\x06\x92\x83\x0e\x91" +
                             bin(bytes_of(block_hash("123456789")));
  const std::string entry = "\x83\x02\x04\x03\x82\x01\xcd\x01\xa4\x04\x07\x08\x91" + extent;
  const std::string transfer = "\x84\x01" + bin("1") + "\x03" + bin("v") + "\x05" + bin("v/") +
                               "\x0e\x82\x01" + bin("S1") + "\x03\x91\0"s;
  const std::string version = "\x82\x01" + transfer + "\x02\x81\x02\x81" + bin("file") + bin(entry);
  const std::string record = "\x83\x03\x01\x04" + bin("c") + "\x09" + version;
  scene.store.set(".railyard/log/000000000001/record",
                  Content("{\"format\":2}\n" + framed(2, record)));

  MemoryStore target({});
  ASSERT_EQ(restore(scene.restorer(target), "v").message, "");
  EXPECT_EQ(target.get("file"), '\0' + "456"s);
  EXPECT_EQ(target.stat("file", false).value().attributes, (Attributes{0644, 0, 0, 7}));
}

TEST(Format, SoIsOneOfFormatOne) {
  Scene scene(StoreFlavor::s3);
  const auto put_shard = [&](const std::string& key, const std::string& rows) {
    const std::string frame = framed(1, '\0' + rows);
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
                              bytes(".railyard/data/1/tree-1") + leb128(index) + "\0\0\0"s +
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

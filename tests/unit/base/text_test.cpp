#include "base/text.hpp"

#include <gmock/gmock.h>

#include "support/property.hpp"

namespace railyard {
namespace {

using testing::ElementsAre;

TEST(Text, PrintableKeepsUtf8AndEscapesTheRest) {
  EXPECT_EQ(printable("naïve 模型 🚂"), "naïve 模型 🚂");
  EXPECT_EQ(printable("a\nb\x1b[2J\x7f"), R"(a\x0ab\x1b[2J\x7f)");
  EXPECT_EQ(printable("caf\xe9"), R"(caf\xe9)");
  EXPECT_EQ(printable("\xc0\xaf"), R"(\xc0\xaf)") << "overlong";
  EXPECT_EQ(printable("\xed\xa0\x80"), R"(\xed\xa0\x80)") << "surrogate";
  EXPECT_EQ(printable("\xc2\x9b"), R"(\xc2\x9b)") << "C1 control";
}

TEST(Text, PrintableChangesOnlyWhatIsNotPrintable) {
  expect_property([](const std::string& bytes) {
    RC_ASSERT(is_printable(printable(bytes)));
    RC_ASSERT((printable(bytes) == bytes) == is_printable(bytes));
  });
}

TEST(Text, SplitKeepsEmptyPiecesSoJoinUndoesIt) {
  EXPECT_THAT(split("a,,b,", ','), ElementsAre("a", "", "b", ""));
  expect_property([](const std::string& text, char separator) {
    const auto pieces = split(text, separator);
    RC_ASSERT(join({pieces.begin(), pieces.end()}, {&separator, 1}) == text);
  });
}

TEST(Text, SizesNeverReadAs1024OfAUnit) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(1536), "1.5 KiB");
  EXPECT_EQ(format_size(1024 * 1024 - 1), "1.0 MiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16.0 EiB");
}

TEST(Text, UnsignedNumbersAreDigitsOnly) {
  EXPECT_EQ(parse_unsigned("007"), 7);
  EXPECT_EQ(parse_unsigned("18446744073709551615"), UINT64_MAX);
  for (const char* text : {"", "-1", "+1", " 1", "1x", "1.0", "18446744073709551616"}) {
    EXPECT_EQ(parse_unsigned(text), std::nullopt) << text;
  }
}

TEST(Text, ABlankVariableIsUnset) {
  const Environment environment{{"BLANK", " \r\n"}, {"PADDED", "\t a b\r"}};
  EXPECT_EQ(lookup(environment, "BLANK"), std::nullopt);
  EXPECT_EQ(lookup(environment, "ABSENT"), std::nullopt);
  EXPECT_EQ(lookup(environment, "PADDED"), "a b");
}

TEST(Text, CaseAndHexadecimalGoByteByByte) {
  EXPECT_EQ(lowercase("ETag-É"), "etag-É");
  EXPECT_EQ(to_hex(std::string("\0\x7f\xff", 3)), "007fff");
}

}  // namespace
}  // namespace railyard

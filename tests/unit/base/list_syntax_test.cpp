#include "base/list_syntax.hpp"

#include <gmock/gmock.h>

#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;

std::vector<std::string> expand(std::string_view list) { return expand_list(list, 100, "--list"); }

TEST(ListSyntax, CommasAndWhiteSpaceSeparate) {
  EXPECT_THAT(expand(" a, b\tc\r\nd,,"), ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT(expand(" , "), IsEmpty());
}

TEST(ListSyntax, BracesExpand) {
  EXPECT_THAT(expand("g{1..2},h{9...10}"), ElementsAre("g1", "g2", "h9", "h10"));
  EXPECT_THAT(expand("{08..10}"), ElementsAre("08", "09", "10"));
  EXPECT_THAT(expand("{0..10}"), testing::Contains("1"));
  EXPECT_THAT(expand("r{1..2}n{a, b}."), ElementsAre("r1na.", "r1nb.", "r2na.", "r2nb."));
  EXPECT_THAT(expand("{18446744073709551615..18446744073709551615}"), SizeIs(1));
}

TEST(ListSyntax, MalformedBracesAreRefused) {
  for (const char* list : {"g{1..4", "g1..4}", "g{{1..4}}", "g}1..4{", "g{1..2}}"}) {
    EXPECT_THAT(refusal([&] { expand(list); }), AllOf(HasSubstr("--list"), HasSubstr("stray")));
  }
  for (const char* list : {"{}", "{1}", "{4..1}", "{a..c}", "{1..}", "{1....4}", "{1-4}"}) {
    EXPECT_THAT(refusal([&] { expand(list); }), HasSubstr("range")) << list;
  }
}

TEST(ListSyntax, ALongListIsRefusedBeforeItIsBuilt) {
  EXPECT_THAT(expand("{1..10}{1..10}"), SizeIs(100));
  for (const char* list : {"{0..100}", "{1..100},x", "{0..18446744073709551615}",
                           "{1..99}{1..99}{1..99}{1..99}{1..99}{1..99}"}) {
    EXPECT_THAT(refusal([&] { expand(list); }), HasSubstr("limit of 100")) << list;
  }
}

TEST(ListSyntax, OnlyEnclosingQuotesComeOff) {
  EXPECT_EQ(unquote(R"( "a b" )"), "a b");
  EXPECT_EQ(unquote("''"), "");
  for (const char* text : {"", "'", "'a", R"("a" "b")", R"('a")"}) EXPECT_EQ(unquote(text), text);
}

}  // namespace
}  // namespace railyard

#include "store/location.hpp"

#include <gmock/gmock.h>

#include "support/home_folder.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

TEST(Location, S3KeysLoseOnlyTheSlashesAtTheirEnds) {
  EXPECT_THAT(Location::parse("s3://b/a//k"), testing::FieldsAre("b", "a//k", false, ""));
  EXPECT_THAT(Location::parse("S3://b//k//"), testing::FieldsAre("b", "k", true, "/k//"));
  EXPECT_THAT(Location::parse("s3://b"), testing::FieldsAre("b", "", true, ""));
  EXPECT_EQ(Location::parse("s3://b/k").parent().text(), "s3://b");
}

TEST(Location, TheServerJudgesABucketsName) {
  EXPECT_EQ(Location::parse("s3://physics:data/site").bucket, "physics:data");
  EXPECT_EQ(Location::parse("s3://Old_Name/me@site").bucket, "Old_Name");
}

TEST(Location, LinksAreFollowedButForTheLastName) {
  HomeFolder home;
  const std::string real = std::filesystem::canonical(home.write("real/file", "")).parent_path();
  std::filesystem::create_symlink("real", home.path("link"));
  EXPECT_EQ(Location::parse(home.path("link/new")).text(), real + "/new");
  EXPECT_EQ(Location::parse("file://" + home.path("link/")).text(), real);
  EXPECT_EQ(Location::parse(home.path("link")).name(), "link");
  EXPECT_EQ(Location::parse(home.path("link")).resolved().text(), real);
  EXPECT_TRUE(Location::parse("/").is_root());
}

TEST(Location, ContainsGoesByWholeNames) {
  const auto contains = [](const char* outer, const char* inner) {
    return Location::parse(outer).contains(Location::parse(inner));
  };
  EXPECT_TRUE(contains("s3://b/run", "s3://b/run/"));
  EXPECT_TRUE(contains("s3://b", "s3://b/run"));
  EXPECT_FALSE(contains("s3://b/run", "s3://b/run2"));
  EXPECT_FALSE(contains("s3://b/run", "s3://c/run"));
  EXPECT_FALSE(contains("/", "s3://b"));
}

TEST(Location, MistakesAreRefusedWithoutShowingSecrets) {
  for (const char* text : {"", "s3://", "s3:/b/k", "s3://../k", "gs://b", "s3://key:hunter2@b/k",
                           "s3://KEY:hunter2/x@b/k", "s3://admin:hunter2/x@b", "s3:key:hunter2@b",
                           "https://key:hunter2@host/b"}) {
    EXPECT_THAT(refusal([&] { Location::parse(text); }),
                testing::Not(testing::HasSubstr("hunter2")));
  }
}

}  // namespace
}  // namespace railyard

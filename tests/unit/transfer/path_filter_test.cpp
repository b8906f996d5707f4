#include "transfer/path_filter.hpp"

#include <gtest/gtest.h>

#include "railyard/error.hpp"

namespace railyard {
namespace {

bool excludes(const char* glob, const char* key) { return !PathFilter({}, {glob}).chooses(key); }

TEST(PathFilter, AGlobWithNoSlashMatchesOneNameAtAnyDepth) {
  for (const char* key : {"a.tmp", "x/y/a.tmp", "a.tmp/", "x/a.tmp/file", ".tmp", "caf\xe9.tmp"})
    EXPECT_TRUE(excludes("*.tmp", key)) << key;
  EXPECT_FALSE(excludes("*.tmp", "a.tmp2"));
  EXPECT_FALSE(excludes("tmp*.log", "tmpdir/keep.log"));
  EXPECT_FALSE(excludes("*", ""));
}

TEST(PathFilter, AGlobWithASlashMatchesFromTheTop) {
  for (const char* glob : {"a/b", "./a/b", "/a/b", "a/*", "*/b", "a/*/c", "./a"})
    EXPECT_TRUE(excludes(glob, "a/b/c")) << glob;
  for (const char* glob : {"b/c", "./b", "/b", "a/b/c/d"})
    EXPECT_FALSE(excludes(glob, "a/b/c")) << glob;
}

TEST(PathFilter, AGlobThatEndsInASlashMatchesOnlyFolders) {
  EXPECT_TRUE(excludes("core/", "a/core/"));
  EXPECT_TRUE(excludes("core/", "a/core/file"));
  EXPECT_FALSE(excludes("core/", "a/core"));
  EXPECT_FALSE(excludes("*/", "file"));
}

TEST(PathFilter, OnlyFoldersThatCanHoldAMatchAreEntered) {
  const PathFilter filter({"ranks/7/*.pt", "a/b"}, {"old"});
  for (const char* key : {"ranks/", "ranks/7/", "ranks/7/x/", "a/", "a/b/", "a/b/c/"})
    EXPECT_FALSE(filter.rules_out(key)) << key;
  for (const char* key : {"logs/", "ranks/8/", "ranks/7/old/", "ranks/7/x", "a/bc/"})
    EXPECT_TRUE(filter.rules_out(key)) << key;
}

TEST(PathFilter, TheSignatureIgnoresOnlyOrder) {
  EXPECT_EQ(PathFilter().signature(), "");
  EXPECT_EQ(PathFilter({"a", "b"}, {}).signature(), PathFilter({"b", "a"}, {}).signature());
  EXPECT_NE(PathFilter({"a"}, {}).signature(), PathFilter({}, {"a"}).signature());
}

TEST(PathFilter, AGlobThatNothingCanMatchIsRefused) {
  for (const char* glob : {"", "/", ".", "../a", "a//b", "s3://bucket/a"})
    EXPECT_THROW(PathFilter({}, {glob}), Error) << glob;
}

}  // namespace
}  // namespace railyard

#include "railyard/settings.hpp"

#include <gmock/gmock.h>

#include "support/refusal.hpp"

namespace railyard {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;

TEST(Settings, AFlagBeatsAVariableWhichBeatsTheDefault) {
  EXPECT_THAT(Settings(Environment{}).get("retry-count"), FieldsAre("10", "default"));
  Settings settings(Environment{{"RAILYARD_RETRY_COUNT", " 3\r"}});
  EXPECT_THAT(settings.get("retry-count"), FieldsAre("3", "RAILYARD_RETRY_COUNT"));
  EXPECT_THAT(settings.set("retry-count", "5").get("retry-count"), FieldsAre("5", "--retry-count"));
}

TEST(Settings, AnUnknownNameIsRefused) {
  EXPECT_THAT(refusal([] { Settings().set("memroy", "1G"); }), HasSubstr("memroy"));
}

TEST(Settings, TheEnvironmentIsCopiedOnce) {
  ::setenv("RAILYARD_TEST_COPY", "a=b", 1);  // NOLINT(concurrency-mt-unsafe)
  const Settings settings;
  ::unsetenv("RAILYARD_TEST_COPY");  // NOLINT(concurrency-mt-unsafe)
  EXPECT_EQ(settings.environment().at("RAILYARD_TEST_COPY"), "a=b");
}

}  // namespace
}  // namespace railyard

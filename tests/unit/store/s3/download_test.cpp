#include <gmock/gmock.h>

#include "base/error.hpp"
#include "store/s3/http.hpp"
#include "support/refusal.hpp"

namespace railyard::s3 {
namespace {

TEST(Download, NoAttemptGoesOnPastAWindowThatFailed) {
  std::string window(4, '?');
  std::vector<std::string> taken;
  const auto sink = [&](std::uint64_t offset, std::string_view bytes) {
    if (offset == 4) fail(ErrorKind::damaged, "a bad block");
    taken.emplace_back(bytes);
  };
  Download download{.buffer = window, .sink = sink, .stream_bytes = 10};
  append(download, "aa");
  refusal([&] { append(download, "aabbbb"); }, ErrorKind::damaged);
  refusal([&] { append(download, "cc"); }, ErrorKind::damaged);
  EXPECT_THAT(taken, testing::ElementsAre("aaaa"));
}

}  // namespace
}  // namespace railyard::s3

#include "net/congestion_window.hpp"

#include <gtest/gtest.h>

namespace railyard {
namespace {

constexpr std::uint64_t request_bytes = 1000 * gib;

/// Keeps the window full on a link of this speed, and returns the time afterwards.
Instant run(CongestionWindow& window, Instant now, std::uint64_t bytes_per_second, Duration time) {
  for (const Instant end = now + time; now < end;) {
    while (window.has_credit()) window.start(request_bytes, now);
    now += 50ms;
    window.advance(bytes_per_second / 20, now);
  }
  return now;
}

TEST(CongestionWindow, StartsWhereItIsToldUntilItHasMeasured) {
  CongestionWindow window;
  window.start_at(64);
  EXPECT_EQ(window.large_requests(), 64);
  window.start_at(0);
  EXPECT_EQ(window.large_requests(), 2);
  run(window, Instant(100s), 25'000'000, 1s);
  window.start_at(64);
  EXPECT_LT(window.large_requests(), 5);
}

TEST(CongestionWindow, AWideStartNarrowsOnlyOnASlowLink) {
  CongestionWindow slow;
  CongestionWindow fast;
  slow.start_at(64);
  fast.start_at(64);
  run(slow, Instant(100s), 2'000'000, 5s);
  run(fast, Instant(100s), 600'000'000, 5s);
  EXPECT_EQ(slow.large_requests(), 2);
  EXPECT_GE(fast.large_requests(), 64);
}

TEST(CongestionWindow, IsSaturatedOnlyNearItsBestSpeed) {
  CongestionWindow window;
  Instant now = run(window, Instant(100s), 25'000'000, 2s);
  EXPECT_TRUE(window.is_saturated(now));
  now = run(window, now, 2'500'000, 400ms);
  EXPECT_FALSE(window.is_saturated(now));
}

}  // namespace
}  // namespace railyard

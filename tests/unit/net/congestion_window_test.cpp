#include "net/congestion_window.hpp"

#include <gtest/gtest.h>

namespace railyard {
namespace {

constexpr std::uint64_t request_bytes = 1000 * gib;
constexpr Instant start(100'000ms);

/// Keeps the window full on a link of this speed, and returns the time afterwards.
Instant run(CongestionWindow& window, Instant now, std::uint64_t bytes_per_second, Duration time,
            std::uint64_t lost_percent = 0) {
  for (const Instant end = now + time; now < end;) {
    while (window.has_credit()) window.start(request_bytes, now);
    now += 50ms;
    window.note_loss(bytes_per_second / 20 * lost_percent / 100);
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
  run(window, start, 25'000'000, 1000ms);
  window.start_at(64);
  EXPECT_LT(window.large_requests(), 5);
}

TEST(CongestionWindow, AWideStartNarrowsOnlyOnASlowLink) {
  CongestionWindow slow;
  CongestionWindow fast;
  slow.start_at(64);
  fast.start_at(64);
  run(slow, start, 2'000'000, 5000ms);
  run(fast, start, 600'000'000, 5000ms);
  EXPECT_EQ(slow.large_requests(), 2);
  EXPECT_GE(fast.large_requests(), 64);
}

TEST(CongestionWindow, LossNarrowsItOnlyOnANearAndSlowLink) {
  const auto requests_after = [](std::uint64_t for_latency, std::uint64_t bytes_per_second,
                                 std::uint64_t lost_percent) {
    CongestionWindow window(4);
    window.start_at(for_latency);
    run(window, start, bytes_per_second, 2000ms, lost_percent);
    return window.large_requests();
  };
  EXPECT_GE(requests_after(0, 25'000'000, 0), 6);
  EXPECT_EQ(requests_after(0, 25'000'000, 10), 2);
  EXPECT_EQ(requests_after(64, 200'000'000, 10), requests_after(64, 200'000'000, 0));
  EXPECT_EQ(requests_after(0, 25'000'000'000, 10), requests_after(0, 25'000'000'000, 0));
}

TEST(CongestionWindow, WidensAgainIfNarrowingCostSpeed) {
  CongestionWindow window(4);
  const Instant now = run(window, start, 20'000'000, 2000ms, 10);
  run(window, now, 10'000'000, 1000ms, 10);
  EXPECT_EQ(window.large_requests(), 5);
}

TEST(CongestionWindow, IsSaturatedOnlyNearItsBestSpeed) {
  CongestionWindow window;
  Instant now = run(window, start, 25'000'000, 2000ms);
  EXPECT_TRUE(window.is_saturated(now));
  now = run(window, now, 2'500'000, 400ms);
  EXPECT_FALSE(window.is_saturated(now));
}

}  // namespace
}  // namespace railyard

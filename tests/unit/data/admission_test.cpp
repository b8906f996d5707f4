#include "data/admission.hpp"

#include <gtest/gtest.h>

#include "store/unavailable_store.hpp"
#include "support/refusal.hpp"

namespace railyard {
namespace {

struct WindowedStore : UnavailableStore {
  WindowedStore() : UnavailableStore("store", {ErrorKind::failed, "unused"}) {}
  std::optional<std::size_t> request_window(bool /*to_write*/) override { return window; }

  std::size_t window = 2;
};

TEST(Admission, FollowsTheStoresWindow) {
  WindowedStore store;
  const Sources sources{&store};
  BufferPool buffers(0);
  ProgressCounters counters;
  // With a stop requested, admit() throws where it would wait.
  std::stop_source stop;
  stop.request_stop();
  const Context context{system_runtime(), buffers, counters, stop.get_token()};
  Admission admission(sources, nullptr, context);
  const Segment large{.length = 5 * mib, .sources = {Extent::of_plain(0, "key", {5 * mib})}};
  Segment small = large;
  small.length = kib;

  std::vector<Admission::Ticket> tickets;
  const auto admit = [&] { tickets.push_back(admission.admit(large)); };
  for (int count = 0; count < 4; ++count) admit();
  refusal(admit, ErrorKind::cancelled);
  EXPECT_EQ(admission.admit(small), nullptr);
  tickets.pop_back();
  admit();
  refusal(admit, ErrorKind::cancelled);
  store.window = 3;
  admit();
  EXPECT_EQ(tickets.size(), 5);
}

}  // namespace
}  // namespace railyard

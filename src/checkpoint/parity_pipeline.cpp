#include "checkpoint/parity_pipeline.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "railyard/error.hpp"

namespace railyard::checkpoint {
namespace {

// The windows of a whole set should stay in the processor's cache.
constexpr std::uint64_t window_bytes = 256 * kib;

class Rounds {
 public:
  Rounds(Peers& peers, const std::vector<Flow>& flows) : peers_(peers), flows_(flows) {}

  void run() {
    std::uint64_t longest = 0;
    for (const Flow& flow : flows_) longest = std::max(longest, flow.bytes);
    for (offset_ = 0; offset_ < longest; offset_ += window_bytes) run_one();
    if (failure_) throw Error(*failure_);
  }

 private:
  void run_one() {
    used_ = 0;
    read_.clear();
    std::vector<Group::Outgoing> outgoing;
    std::vector<Group::Incoming> incoming;
    std::vector<std::pair<const Flow*, std::vector<std::string_view>>> arriving;
    for (const Flow& flow : flows_) {
      const bool mine = flow.to == peers_.rank();
      if (left_of(flow.bytes) == 0) continue;
      if (mine) arriving.emplace_back(&flow, 0);
      for (const auto& spring : flow.springs) {
        const std::size_t count = left_of(std::min(spring->bytes, flow.bytes));
        std::span<char> bytes;
        if (count > 0 && spring->holder == peers_.rank()) {
          bytes = window_of(*spring).first(count);
          if (!mine) outgoing.push_back({flow.to, bytes});
        } else if (count > 0 && mine) {
          bytes = borrow(count);
          incoming.push_back({spring->holder, bytes});
        }
        if (mine) arriving.back().second.emplace_back(bytes.data(), bytes.size());
      }
    }
    peers_.exchange(outgoing, incoming);

    const std::span<char> output = borrow(window_bytes);
    for (const auto& [flow, inputs] : arriving)
      deliver(*flow, inputs, output.first(left_of(flow->bytes)));
  }

  void deliver(const Flow& flow, const std::vector<std::string_view>& inputs,
               std::span<char> output) {
    const bool copy = flow.recipe == Recipe{1} && inputs.front().size() == output.size();
    if (!copy) combine(flow.recipe, inputs, output);
    guard([&] {
      flow.write(offset_, copy ? inputs.front() : std::string_view(output.data(), output.size()));
    });
  }

  [[nodiscard]] std::size_t left_of(std::uint64_t bytes) const {
    return std::min(window_bytes, bytes - std::min(bytes, offset_));
  }

  std::span<char> window_of(const Spring& spring) {
    const auto [place, first] = read_.try_emplace(&spring);
    std::span<char>& window = place->second;
    if (first) {
      window = borrow(left_of(spring.bytes));
      guard([&] { spring.read(offset_, window); });
    }
    return window;
  }

  std::span<char> borrow(std::size_t bytes) {
    if (used_ == windows_.size()) windows_.emplace_back(window_bytes);
    return std::span(windows_[used_++]).first(bytes);
  }

  void guard(const std::function<void()>& step) {
    try {
      if (!failure_) step();
    } catch (const Error& error) {
      failure_ = error;
    }
  }

  Peers& peers_;
  const std::vector<Flow>& flows_;
  std::uint64_t offset_ = 0;
  std::deque<std::vector<char>> windows_;
  std::size_t used_ = 0;
  std::map<const Spring*, std::span<char>> read_;
  std::optional<Error> failure_;
};

}  // namespace

void run_flows(Peers& peers, const std::vector<Flow>& flows) { Rounds(peers, flows).run(); }

}  // namespace railyard::checkpoint

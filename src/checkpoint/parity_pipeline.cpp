#include "checkpoint/parity_pipeline.hpp"

#include <algorithm>
#include <deque>
#include <optional>

#include "railyard/error.hpp"

namespace railyard::checkpoint {
namespace {

class ParityPipeline {
 public:
  ParityPipeline(Collectives& peers, const std::vector<ParityTask>& tasks)
      : peers_(peers), tasks_(tasks), window_bytes_(peers.message_bytes()) {}

  void run() {
    std::uint64_t longest = 0;
    for (const ParityTask& task : tasks_) {
      longest = std::max(longest, task.bytes);
      if (task.to == peers_.rank())
        matrices_.emplace(&task, std::vector<Coefficients>{task.coefficients});
    }
    for (offset_ = 0; offset_ < longest; offset_ += window_bytes_) run_one();
    if (failure_) throw Error(*failure_);
  }

 private:
  void run_one() {
    used_ = 0;
    read_.clear();
    std::vector<Group::Outgoing> outgoing;
    std::vector<Group::Incoming> incoming;
    std::vector<std::pair<const ParityTask*, std::vector<std::string_view>>> arriving;
    for (const ParityTask& task : tasks_) {
      const bool mine = task.to == peers_.rank();
      if (left_of(task.bytes) == 0) continue;
      if (mine) arriving.emplace_back(&task, 0);
      for (const auto& input : task.inputs) {
        const std::size_t count = left_of(std::min(input->bytes, task.bytes));
        std::span<char> bytes;
        if (count > 0 && input->holder == peers_.rank()) {
          bytes = window_of(*input).first(count);
          if (!mine) outgoing.push_back({task.to, bytes});
        } else if (count > 0 && mine) {
          bytes = borrow(count);
          incoming.push_back({input->holder, bytes});
        }
        if (mine) arriving.back().second.emplace_back(bytes.data(), bytes.size());
      }
    }
    peers_.exchange(outgoing, incoming);

    const std::span<char> output = borrow(window_bytes_);
    for (const auto& [task, inputs] : arriving)
      write_output(*task, inputs, output.first(left_of(task->bytes)));
  }

  void write_output(const ParityTask& task, const std::vector<std::string_view>& inputs,
                    std::span<char> output) {
    const bool copy =
        task.coefficients == Coefficients{1} && inputs.front().size() == output.size();
    if (!copy) matrices_.at(&task).apply(inputs, std::span(&output, 1));
    run_unless_failed([&] {
      task.write(offset_, copy ? inputs.front() : std::string_view(output.data(), output.size()));
    });
  }

  [[nodiscard]] std::size_t left_of(std::uint64_t bytes) const {
    return std::min(window_bytes_, bytes - std::min(bytes, offset_));
  }

  std::span<char> window_of(const ParityInput& input) {
    const auto [place, first] = read_.try_emplace(&input);
    std::span<char>& window = place->second;
    if (first) {
      window = borrow(left_of(input.bytes));
      run_unless_failed([&] { input.read(offset_, window); });
    }
    return window;
  }

  std::span<char> borrow(std::size_t bytes) {
    if (used_ == windows_.size()) windows_.emplace_back(window_bytes_);
    return std::span(windows_[used_++]).first(bytes);
  }

  void run_unless_failed(const std::function<void()>& step) {
    try {
      if (!failure_) step();
    } catch (const Error& error) {
      failure_ = error;
    }
  }

  Collectives& peers_;
  const std::vector<ParityTask>& tasks_;
  /// As small as the group allows, so that a whole set's windows stay in the processor's cache.
  const std::uint64_t window_bytes_;
  std::map<const ParityTask*, CodingMatrix> matrices_;
  std::uint64_t offset_ = 0;
  std::deque<std::vector<char>> windows_;
  std::size_t used_ = 0;
  std::map<const ParityInput*, std::span<char>> read_;
  std::optional<Error> failure_;
};

}  // namespace

void run_parity_tasks(Collectives& peers, const std::vector<ParityTask>& tasks) {
  ParityPipeline(peers, tasks).run();
}

}  // namespace railyard::checkpoint

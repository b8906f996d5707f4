// While the caller's thread exchanges one round of windows, a second thread codes and writes the
// round before, and then reads the next into the same buffers.

#include "checkpoint/parity_pipeline.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <optional>

#include "io/task_group.hpp"
#include "railyard/error.hpp"

namespace railyard::checkpoint {
namespace {

class ParityPipeline {
 public:
  ParityPipeline(Collectives& peers, const std::vector<ParityTask>& tasks)
      : peers_(peers),
        tasks_(tasks),
        window_bytes_(peers.message_bytes()),
        output_(window_bytes_) {}

  void run() {
    std::uint64_t longest = 0;
    for (const ParityTask& task : tasks_) {
      longest = std::max(longest, task.bytes);
      if (task.to == peers_.rank())
        matrices_.emplace(&task, std::vector<Coefficients>{task.coefficients});
    }
    Round* current = rounds_.data();
    Round* other = current + 1;
    read(*current, 0);
    for (std::uint64_t offset = 0; offset < longest; offset += window_bytes_) {
      const auto work = std::make_shared<std::packaged_task<void()>>([this, other, offset] {
        write(*other);
        read(*other, offset + window_bytes_);
      });
      std::future<void> done = work->get_future();
      // The other ranks wait for this one, so it goes on even with no thread to spare.
      if (!helper_.try_post([work] { (*work)(); })) (*work)();
      peers_.exchange(current->outgoing, current->incoming);
      done.get();
      std::swap(current, other);
    }
    write(*other);
    if (failure_) throw Error(*failure_);
  }

 private:
  /// One window of each task.
  struct Round {
    std::uint64_t offset = 0;
    std::vector<Group::Outgoing> outgoing;
    std::vector<Group::Incoming> incoming;
    /// This rank's tasks, each with the windows of its inputs.
    std::vector<std::pair<const ParityTask*, std::vector<std::string_view>>> own;
    std::map<const ParityInput*, std::span<char>> windows_read;
    std::deque<std::vector<char>> buffers;
    std::size_t used_buffers = 0;
  };

  void read(Round& round, std::uint64_t offset) {
    round = {.offset = offset, .buffers = std::move(round.buffers)};
    for (const ParityTask& task : tasks_) {
      const bool mine = task.to == peers_.rank();
      if (left_of(task.bytes, round) == 0) continue;
      if (mine) round.own.emplace_back(&task, 0);
      for (const auto& input : task.inputs) {
        const std::size_t count = left_of(std::min(input->bytes, task.bytes), round);
        std::span<char> bytes;
        if (count > 0 && input->holder == peers_.rank()) {
          bytes = window_of(*input, round).first(count);
          if (!mine) round.outgoing.push_back({task.to, bytes});
        } else if (count > 0 && mine) {
          bytes = borrow(count, round);
          round.incoming.push_back({input->holder, bytes});
        }
        if (mine) round.own.back().second.emplace_back(bytes.data(), bytes.size());
      }
    }
  }

  void write(const Round& round) {
    for (const auto& each : round.own) {
      const ParityTask& task = *each.first;
      const std::vector<std::string_view>& inputs = each.second;
      std::span<char> output = std::span(output_).first(left_of(task.bytes, round));
      const bool copy =
          task.coefficients == Coefficients{1} && inputs.front().size() == output.size();
      if (!copy) matrices_.at(&task).apply(inputs, std::span(&output, 1));
      run_unless_failed([&] {
        task.write(round.offset,
                   copy ? inputs.front() : std::string_view(output.data(), output.size()));
      });
    }
  }

  [[nodiscard]] std::size_t left_of(std::uint64_t bytes, const Round& round) const {
    return std::min(window_bytes_, bytes - std::min(bytes, round.offset));
  }

  std::span<char> window_of(const ParityInput& input, Round& round) {
    const auto [place, first] = round.windows_read.try_emplace(&input);
    std::span<char>& window = place->second;
    if (first) {
      window = borrow(left_of(input.bytes, round), round);
      run_unless_failed([&] { input.read(round.offset, window); });
    }
    return window;
  }

  std::span<char> borrow(std::size_t bytes, Round& round) const {
    if (round.used_buffers == round.buffers.size()) round.buffers.emplace_back(window_bytes_);
    return std::span(round.buffers[round.used_buffers++]).first(bytes);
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
  std::array<Round, 2> rounds_;
  std::vector<char> output_;
  std::optional<Error> failure_;
  TaskGroup helper_;
};

}  // namespace

void run_parity_tasks(Collectives& peers, const std::vector<ParityTask>& tasks) {
  ParityPipeline(peers, tasks).run();
}

}  // namespace railyard::checkpoint

#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/codec.hpp"
#include "railyard/group.hpp"

namespace railyard::checkpoint {

using Rank = std::uint32_t;

/// Collective operations over a Group, each in O(log size) rounds. Every rank must make the same
/// collective calls in the same order. Rank 0 is the leader.
class Collectives {
 public:
  /// With no group, this process is alone.
  explicit Collectives(std::shared_ptr<Group> group) : group_(std::move(group)) {}

  [[nodiscard]] Rank rank() const { return group_ ? group_->rank() : 0; }
  [[nodiscard]] Rank size() const { return group_ ? group_->size() : 1; }
  [[nodiscard]] bool is_leader() const { return rank() == 0; }

  /// These are as in Group. A process that is alone can always be duplicated.
  std::optional<Collectives> duplicate();
  std::shared_ptr<void> keep_open() { return group_ ? group_->keep_open() : nullptr; }
  [[nodiscard]] std::size_t message_bytes() const;

  void exchange(std::span<const Group::Outgoing> outgoing,
                std::span<const Group::Incoming> incoming);
  /// Sends point-to-point messages of any length, which may be addressed to this rank too. Returns
  /// one message from each of `senders`, in that order.
  std::vector<std::string> send_receive(const std::vector<std::pair<Rank, std::string>>& messages,
                                        const std::vector<Rank>& senders);

  /// The bitwise OR of every rank's flags.
  std::uint64_t allreduce_or(std::uint64_t flags);
  bool all(bool own) { return allreduce_or(own ? 0 : 1) == 0; }

  /// Runs `step` on every rank. If it fails on any, all throw the error of the lowest such rank.
  void run_all(const std::function<void()>& step);

  /// Runs `compute` on the leader, and returns its value, or throws its error, on every rank.
  template <class T>
  T broadcast(const std::function<T()>& compute) {
    std::string bytes;
    run_all([&] { bytes = is_leader() ? encode(compute()) : ""; });
    return decode<T>(broadcast_bytes(std::move(bytes)), message_source);
  }

  /// Returns every rank's value on the leader, and an empty list on the others.
  template <class T>
  std::vector<T> gather(const T& own) {
    std::vector<T> values;
    for (const std::string& bytes : gather_bytes(encode(own)))
      values.push_back(decode<T>(bytes, message_source));
    return values;
  }

  /// Runs `compute` on the leader, and returns its Nth value on rank N. All ranks throw its error.
  template <class T>
  T scatter(const std::function<std::vector<T>()>& compute) {
    std::vector<std::string> bytes;
    run_all([&] {
      for (const T& value : is_leader() ? compute() : std::vector<T>())
        bytes.push_back(encode(value));
    });
    return decode<T>(scatter_bytes(std::move(bytes)), message_source);
  }

  static constexpr std::string_view message_source = "a message of another rank";

 private:
  using Merge = std::function<void(std::string& own, std::string more)>;

  [[nodiscard]] Rank parent() const { return rank() & (rank() - 1); }
  [[nodiscard]] std::vector<Rank> children() const;
  std::string reduce(std::string own, const Merge& merge);
  std::string broadcast_bytes(std::string bytes);
  std::vector<std::string> gather_bytes(std::string own);
  std::string scatter_bytes(std::vector<std::string> bytes);

  std::shared_ptr<Group> group_;
};

}  // namespace railyard::checkpoint

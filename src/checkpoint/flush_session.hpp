#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "checkpoint/cache.hpp"
#include "cluster/coordinator.hpp"
#include "container/container.hpp"
#include "container/gc/plain_files.hpp"
#include "transfer/plan.hpp"

namespace railyard::checkpoint {

/// One process's work on bringing a dataset from the caches into the container. A job's flush and a
/// scavenge are both made of these, and may run at the same time. They have no ranks and no launch:
/// they meet in the work folder of the dataset's transfer.
///
/// Each part is sent by those who see its cache, and leaves an index. Whoever finds every part's
/// index unites them and commits.
class Delivery final : public Coworkers {
 public:
  struct Setup {
    const Dataset& dataset;
    const Shelf* shelf = nullptr;  ///< With `part`, unless this process sees none of the dataset.
    std::optional<std::uint32_t> part;
    std::uint32_t place = 0;  ///< In the part's team, if its size is known.
    std::uint32_t size = 0;
    std::uint64_t bytes_per_second = 0;
    /// Called when the own part has been sent. It throws to keep the part out of any commit.
    std::function<void()> check_source;
    bool defers_keep = false;  ///< As for publish().
  };
  using Work = std::function<void(Delivery&)>;

  enum class End : std::uint8_t { committed, committed_before, unfinished };

  /// Reserves the transfer or finds it, and does the work, which is stopped if the transfer ends.
  /// Begins again if earlier work has been lost.
  static End run(Container& container, const Setup& setup, Context& context, const Work& work);

  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] const Reservation& transfer() const { return transfer_; }
  /// As of a moment ago.
  [[nodiscard]] std::shared_ptr<const Container> container() const;
  [[nodiscard]] std::string sign_of_life(std::uint32_t part) const;
  /// Changes a note, unless another worker has since it was `seen`: thousands would wear out a key.
  void keep_fresh(const std::string& key, std::optional<std::string>& seen);

  /// Returns when the part has its index. `shares` are asked for only if nobody has planned it yet.
  /// `source` has their files below Shelf::files.
  void deliver(std::uint32_t part, Store& source,
               const std::function<std::vector<Share>()>& shares);
  /// Throws ErrorKind::damaged if this cache does not have it all.
  void deliver_own();

  std::optional<ShardRef> index_of(std::uint32_t part);
  /// Commits if every part is there, and says whether it was. Looks only as far as the first that
  /// is not, so that thousands of parts cost each of their senders a few requests.
  bool try_to_conclude();

  void confirm() override;

 private:
  Delivery(const Container& container, const Container::Grant& grant, const Setup& setup,
           Context& context);

  std::optional<Error> attempt(const Work& work);
  bool is_open();
  void commit();

  const Setup& setup_;
  Reservation transfer_;
  bool resumed_;
  bool committed_here_ = false;
  mutable std::mutex mutex_;
  std::shared_ptr<const Container> container_;
  std::map<std::uint32_t, ShardRef> indexes_;
  Trail trail_;
};

/// What follows the commit of a dataset: links under the application's names, and the freeing of
/// what it has superseded. A live job defers the container's `keep` until it has seen the dataset
/// unchanged.
void publish(Container& container, const VersionRecord& version, bool defers_keep = false);

/// Publishes those of the container's versions whose job did not live to make their links.
void finish_publishing(Container& container, const std::vector<VersionRecord>& versions);

/// Whether the container has, or has had, the dataset or a later one of its name.
bool is_settled(const Container& container, const Dataset& dataset);

/// The sequence of the newest version that a job could restart from, or 0.
std::uint64_t newest_restart_point(const Container& container);

}  // namespace railyard::checkpoint

#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "cluster/coordinator.hpp"
#include "container/container.hpp"
#include "container/gc/plain_files.hpp"

namespace railyard {

/// One worker's hold on one reserved transfer, through which it commits or cancels the transfer and
/// cleans up after it. A lone save, a crew's save, a flush, a scavenge and a bypass all end through
/// a session. Any number of workers may hold the same transfer. Not thread-safe.
class SaveSession {
 public:
  /// How the transfer stands. If it is neither a version nor open, it has been cancelled.
  struct Status {
    std::optional<VersionRecord> version;
    bool is_open = false;
    bool is_cancelled_here = false;
  };

  /// The container must outlive the session.
  SaveSession(Container& container, PendingVersion transfer)
      : container_(container), transfer_(std::move(transfer)) {}

  Container& container() { return container_; }
  [[nodiscard]] const PendingVersion& transfer() const { return transfer_; }
  WrittenFiles& written_files() { return written_files_; }

  /// Reads the log, and cancels the transfer if it is open and `gives_up` then returns true. Frees
  /// a cancelled transfer's data and written_files(), whoever cancelled it.
  Status settle(const std::function<bool()>& gives_up);
  void cancel();
  /// The version that the transfer has become, or nothing while it is open. If it has been
  /// cancelled, frees it and throws ErrorKind::conflict.
  std::optional<VersionRecord> outcome();

  /// Throws as Container::commit() does.
  VersionRecord commit(const VersionRecord& version, bool replace);
  /// What commit() has returned, if anything.
  [[nodiscard]] const std::optional<VersionRecord>& committed() const { return committed_; }

  /// Follows the commit of a save: calls `remove_leftovers`, and applies the
  /// container's `keep`. A dataset has checkpoint::publish() instead. Errors become notices.
  void publish_save(const std::function<void()>& remove_leftovers);
  /// Removes the work folder of a transfer that is a version. The first worker to do so must know
  /// that every upload is finished. The others remove what they wrote late. Errors become notices.
  void clean_up(bool is_first);

 private:
  Container& container_;
  const PendingVersion transfer_;
  WrittenFiles written_files_;
  std::optional<VersionRecord> committed_;
};

/// A session whose workers have no launch: a lone save, a job's flush or a scavenge. They need no
/// ranks: they divide tasks in the transfer's work folder, and poll the log to learn of its end.
class PolledSession : public SaveSession, public Coordinator {
 public:
  /// Reserves a transfer, and returns a session for it. Returns null if none is needed.
  using Begin = std::function<std::unique_ptr<PolledSession>()>;

  /// Runs a session, and begins another if the transfer's stored state has been lost. Returns the
  /// version, whoever committed it. Returns nothing if `begin` returned null, or if the work has
  /// ended and the transfer is still open.
  static std::optional<VersionRecord> run(const Begin& begin);

  /// The container's state when this session last polled it. Thread-safe.
  [[nodiscard]] std::shared_ptr<const Container> polled_container() const;
  void check_active() override;

 protected:
  struct Setup {
    std::uint32_t workers = 1;  ///< About how many there are.
    bool is_throttled = false;
    bool is_resumable = true;  ///< Otherwise a stop, or any error but an outage, cancels it.
    /// Whether to read the log after a commit whose outcome is unknown, or leave that to a rerun.
    bool settles_unknown_outcome = false;
    Duration first_heartbeat;
    Duration heartbeat_interval;
  };

  PolledSession(Container& container, Container::BeginResult begun, const Setup& setup,
                Context& context);

  /// Sends the data, and may end with commit(). It is stopped if another process ends the transfer.
  virtual void work() = 0;
  /// Called in the background while work() runs, and the transfer is open.
  virtual void send_heartbeats(Heartbeat& heartbeat) = 0;
  /// Whether to cancel the transfer after this error, rather than leave it for a rerun.
  virtual bool gives_up_after(const Error& error) = 0;
  /// Whether to begin again once the transfer is cancelled. Not asked if this session cancelled it
  /// because its state was lost: then it always begins again.
  virtual bool follows_successor() = 0;
  /// Called once the transfer is a version.
  virtual void finish(const VersionRecord& version) = 0;

  /// SaveSession::commit(), during which the heartbeat does not stop the work on seeing the commit.
  void commit_as_leader(const VersionRecord& version, bool replace);
  [[nodiscard]] const Container::BeginResult& begun() const { return begun_; }

 private:
  std::optional<Error> attempt();
  Status conclude(const std::optional<Error>& error);
  bool poll();

  const Container::BeginResult begun_;
  const Setup setup_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Container> polled_;
};

}  // namespace railyard

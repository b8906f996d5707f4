#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "cluster/coordinator.hpp"
#include "container/container.hpp"
#include "container/gc/plain_files.hpp"

namespace railyard {

/// One worker's attempt at one reserved transfer: send, commit, clean up. A lone save, a job's
/// flush and a scavenge are all sessions. Any number may work on a transfer at once. They need no
/// ranks: they divide tasks in its work folder, and learn from the log when it has ended.
class SaveSession : public Coordinator {
 public:
  /// Reserves a transfer, and returns a session for it. Returns null if none is needed.
  using Begin = std::function<std::unique_ptr<SaveSession>()>;

  /// Runs a session, and begins another if the transfer's stored state has been lost. Returns the
  /// version, whoever committed it. Returns nothing if `begin` returned null, or if the work has
  /// ended and the transfer is still open.
  static std::optional<VersionRecord> run(const Begin& begin);

  [[nodiscard]] const PendingVersion& transfer() const { return begun_.transfer; }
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

  /// The container must outlive the session.
  SaveSession(Container& container, Container::BeginResult begun, const Setup& setup,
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
  virtual void clean_up(const VersionRecord& version) = 0;

  void commit(const VersionRecord& version, bool replace);
  [[nodiscard]] bool has_committed() const { return committed_.has_value(); }

  Container& container() { return container_; }
  [[nodiscard]] const Container::BeginResult& begun() const { return begun_; }
  WrittenFiles& written_files() { return written_files_; }

 private:
  struct Outcome {
    std::optional<VersionRecord> version;
    bool is_open = false;
    bool is_cancelled_here = false;
  };

  std::optional<Error> attempt();
  Outcome conclude(const std::optional<Error>& error);
  bool poll();

  Container& container_;
  const Container::BeginResult begun_;
  const Setup setup_;
  WrittenFiles written_files_;
  std::optional<VersionRecord> committed_;
  mutable std::mutex mutex_;
  std::shared_ptr<const Container> polled_;
};

/// Frees what a cancelled transfer held, and the files that this worker wrote for it.
void free_cancelled(Container& container, const PendingVersion& transfer, WrittenFiles& written);

}  // namespace railyard

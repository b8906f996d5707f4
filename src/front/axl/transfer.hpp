#pragma once

#include <future>
#include <mutex>
#include <string>

#include "front/axl/state_file.hpp"

namespace railyard::axl {

/// What AXL_Init finds in the environment.
struct Setup {
  Client client;
  bool make_folders = true;
  bool keep_attributes = false;
  bool debug = false;
};

/// One process's part in the transfer behind an id. Thread-safe; no lock is held while it waits.
class Transfer {
 public:
  struct Identity {
    std::string name;
    std::string state_file;  ///< Empty if there is none, or if another rank keeps it.
    bool shared = false;     ///< Made by a collective call.
    bool reloaded = false;
  };

  /// `own` has this process's files. `recorded` is what the state file holds, or is to hold.
  Transfer(Setup its_setup, Identity its_identity, State own, State recorded);

  const Setup setup;
  const Identity identity;

  [[nodiscard]] State state() const;
  [[nodiscard]] Stage stage() const;
  [[nodiscard]] bool is_running() const;
  /// These throw unless the transfer is in the state that they name.
  void require_undispatched() const;
  void require_started() const;
  void require_ended() const;

  void add(const FileList& files);
  /// Makes wait() fail until start(). A reloaded transfer's old success is not this dispatch's.
  void note_refused_dispatch();
  /// Starts the copy on a thread of its own, unless the copy is running or has finished.
  void start();
  /// Waits for the copy. Throws its error, or throws if the transfer was cancelled.
  void wait() const;
  /// Stops the copy, and leaves its work for a later start.
  void interrupt();
  /// Stops the copy, and frees its work. Does nothing before the first start.
  void cancel();

  /// Updates the state file, if this process keeps it. An empty `files_of_ranks` leaves the
  /// recorded files as they were.
  void record(Stage stage, std::vector<FileList> files_of_ranks = {});
  void remove_record();

 private:
  [[nodiscard]] std::shared_future<void> outcome() const;

  mutable std::mutex mutex_;
  State own_;
  State recorded_;
  bool has_refused_dispatch_ = false;
  Monitor monitor_;
  /// The result of the latest start(). Not valid before the first.
  std::shared_future<void> outcome_;
};

}  // namespace railyard::axl

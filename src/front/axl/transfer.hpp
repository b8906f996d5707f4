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

  /// `own` has this process's shares. `recorded` is what the state file says, or is to say.
  Transfer(Setup its_setup, Identity its_identity, State own, State recorded);

  const Setup setup;
  const Identity identity;

  [[nodiscard]] State state() const;
  [[nodiscard]] Stage stage() const;
  [[nodiscard]] bool is_running() const;
  /// These throw if it is not so.
  void require_undispatched() const;
  void require_started() const;
  void require_ended() const;

  void add(const Share& files);
  /// Copies on a thread of its own, unless it is doing so already or has finished.
  void start();
  /// Throws what the copy threw.
  void wait() const;
  /// Stops the copy, and leaves its work for a later start.
  void interrupt();
  /// Stops the copy, and frees its work. Does nothing before the first start.
  void cancel();

  /// Updates the state file, if this process keeps it. Shares that are not given stay as they were.
  void record(Stage stage, std::vector<Share> shares = {});
  void remove_record();

 private:
  [[nodiscard]] std::shared_future<void> outcome() const;

  mutable std::mutex mutex_;
  State own_;
  State recorded_;
  Monitor monitor_;
  std::shared_future<void> outcome_;  ///< Of the last start, if there was one.
};

}  // namespace railyard::axl

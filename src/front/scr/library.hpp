#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "front/scr/parameters.hpp"
#include "railyard/checkpoint.hpp"
#include "railyard/mpi.hpp"

namespace railyard::scr {

/// What exists from SCR_Init to SCR_Finalize.
struct Session {
  /// With SCR_DEBUG, rank 0 prints the event, and the time since the last one.
  void trace(std::string_view event);

  std::shared_ptr<MpiGroup> world;
  Parameters parameters;
  Checkpointer checkpointer;
  bool debug = false;
  /// The name of the dataset of the latest output or restart.
  std::string dataset;
  std::chrono::steady_clock::time_point last_event = std::chrono::steady_clock::now();
};

/// The state that scr.h keeps for the process.
class Library {
 public:
  /// Never destroyed, since flushes may be under way when the process exits.
  static Library& instance();

  /// Collective.
  void open();
  /// Collective. The session ends even if this throws.
  void close();

  [[nodiscard]] bool is_open() const { return session_.has_value(); }
  /// Throws if no session is open.
  Session& session();

  struct Reply {
    bool was_question = false;
    std::optional<std::string> answer;
  };
  Reply configure(std::string_view text);

 private:
  Source application_;
  std::optional<Session> session_;
  bool disabled_ = false;
};

}  // namespace railyard::scr

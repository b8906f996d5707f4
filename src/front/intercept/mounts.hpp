#pragma once

#include <atomic>
#include <cstdint>

#include "front/intercept/protocol.hpp"
#include "front/intercept/reader.hpp"

namespace railyard::intercept {

/// A mount that this process has met. It is never freed.
class Mount {
 public:
  /// The one that a regular file is on. Null if it is elsewhere, or if the daemon is out of reach.
  static Mount* of(int descriptor, std::uint64_t device);

  [[nodiscard]] SharedBlock& shared() const { return *shared_; }
  [[nodiscard]] bool is_alive();

  /// Loads the reader if need be. False if this process cannot read from the store, or not yet.
  bool connect();
  [[nodiscard]] bool is_connected() const { return stage_ >= Stage::connected; }
  [[nodiscard]] const Reader& reader() const { return *reader_; }
  [[nodiscard]] Connection& connection() const { return *connection_; }
  /// If the very first read fails, the process lacks credentials or a route, and tries no more.
  void note_read(bool succeeded);

 private:
  enum class Stage : std::uint8_t { idle, unable, connected, proven };

  bool greet(int descriptor);

  std::atomic<std::uint64_t> device_ = 0;  ///< 0 once the daemon has gone.
  SharedBlock* shared_ = nullptr;
  Greeting greeting_{};
  std::atomic<Stage> stage_ = Stage::idle;
  const Reader* reader_ = nullptr;
  Connection* connection_ = nullptr;
};

}  // namespace railyard::intercept

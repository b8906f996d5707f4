#pragma once

#include <atomic>
#include <cstdint>

#include "front/intercept/protocol.hpp"
#include "front/intercept/reader.hpp"

namespace railyard::intercept {

/// A Railyard mount on which this process has used a file. It is never freed.
class Mount {
 public:
  /// The mount of a regular file. Null if the file is on none, or if the daemon cannot be reached.
  static Mount* of(int descriptor, std::uint64_t device);

  [[nodiscard]] SharedBlock& shared() const { return *shared_; }
  [[nodiscard]] bool is_alive();

  /// Loads the reader module and connects to the store, on the first call. False if this process
  /// cannot read from the store, or if another thread is still connecting.
  bool connect();
  [[nodiscard]] bool is_connected() const { return stage_ >= Stage::connected; }
  [[nodiscard]] const Reader& reader() const { return *reader_; }
  [[nodiscard]] Connection& connection() const { return *connection_; }
  /// Records a direct read's result. If the very first one fails, the process is taken to lack
  /// credentials or a route, and makes no more direct reads.
  void note_read(bool succeeded);

 private:
  enum class Stage : std::uint8_t { idle, unavailable, connected, verified };

  bool handshake(int descriptor);

  std::atomic<std::uint64_t> device_ = 0;  ///< 0 once the daemon has gone.
  SharedBlock* shared_ = nullptr;
  Handshake handshake_{};
  std::atomic<Stage> stage_ = Stage::idle;
  const Reader* reader_ = nullptr;
  Connection* connection_ = nullptr;
};

}  // namespace railyard::intercept

#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace railyard::cli {

/// The reader of standard output has gone, as `head` does. That calls for no message.
struct ClosedPipe : std::exception {};

/// Standard output, buffered unless it is a terminal. For one thread. Throws Error or ClosedPipe.
class Output {
 public:
  Output();

  void write(std::string_view bytes);

  /// Flushes, and closes, which is when a network file system reports a full disk.
  void close();

  /// Hands over what was written before a failure, if that is still possible.
  void salvage() noexcept;

 private:
  void flush();

  bool interactive_;
  std::string buffer_;
};

}  // namespace railyard::cli

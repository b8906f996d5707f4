#pragma once

#include <exception>
#include <string>
#include <string_view>

namespace railyard::cli {

/// Thrown when the reader of standard output has exited, as `head` does. No message is printed.
struct ClosedPipe : std::exception {};

/// Standard output, buffered unless it is a terminal. For one thread. Throws Error or ClosedPipe.
class Output {
 public:
  Output();

  void write(std::string_view bytes);

  /// Flushes, and checks the result of close(2), where a network file system reports a full disk.
  void close();

  /// After a command has failed: writes out what is still buffered, and ignores errors.
  void flush_after_error() noexcept;

 private:
  void flush();

  bool interactive_;
  std::string buffer_;
};

}  // namespace railyard::cli

#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "railyard/settings.hpp"

namespace railyard {

struct ChildOptions {
  /// The descriptors for the child's standard streams. A negative one means /dev/null.
  int input = -1;
  int output = -1;
  int errors = -1;
  /// Starts the child in a new session: it has no terminal, and signal() reaches its whole process
  /// group. ~Child() does not wait for such a child, since a process that is stuck in the kernel
  /// outlives SIGKILL.
  bool own_session = false;
};

/// A child process, which the destructor kills if it is still running. No shell is involved. The
/// child gets the given environment, whose PATH is searched for the program, and none of the
/// caller's other descriptors or signal settings.
class Child {
 public:
  /// Throws if the program cannot start. The message calls the program `name`.
  Child(std::vector<std::string> words, const Environment& environment, const ChildOptions& options,
        std::string_view name);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  bool has_ended();
  /// Sends a signal, unless the child has ended.
  void signal(int number);

  /// The exit status as a shell reports it: 128 plus the signal's number, if a signal ended it.
  [[nodiscard]] int exit_code() const;
  /// How the child ended, for messages: "status 1" or "signal 9".
  [[nodiscard]] std::string ending() const;

 private:
  pid_t pid_ = 0;
  int status_ = 0;
  bool ended_ = false;
  bool own_session_;
};

}  // namespace railyard

#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "railyard/settings.hpp"

namespace railyard {

struct ChildOptions {
  /// The descriptors of its standard streams; /dev/null where negative.
  int input = -1;
  int output = -1;
  int errors = -1;
  /// It has no terminal, and signal() reaches what it starts too. If it is abandoned it is not
  /// waited for, since a process that is stuck in the kernel outlives SIGKILL.
  bool own_session = false;
};

/// A running program, which is killed if it is abandoned. No shell reads its words. It gets this
/// environment, whose PATH finds it, and none of the caller's other descriptors or signal settings.
class Child {
 public:
  /// Throws, calling the program `name`, if it cannot start.
  Child(std::vector<std::string> words, const Environment& environment, const ChildOptions& options,
        std::string_view name);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  bool has_ended();
  /// Does nothing once it has ended.
  void signal(int number);

  /// As a shell gives it: 128 and the number, after a signal.
  [[nodiscard]] int exit_code() const;
  /// "status 1", "signal 9".
  [[nodiscard]] std::string ending() const;

 private:
  pid_t pid_ = 0;
  int status_ = 0;
  bool ended_ = false;
  bool own_session_;
};

}  // namespace railyard

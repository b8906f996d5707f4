#pragma once

#include <string_view>

#include "console.hpp"
#include "output.hpp"
#include "process.hpp"
#include "progress_bar.hpp"
#include "railyard/client.hpp"

namespace railyard::cli {

/// What a command works with: the client, the settings, and output that obeys --json and --quiet.
class Context {
 public:
  Context(const Settings& settings, bool json, Output& output);

  [[nodiscard]] Context with_settings(const Settings& settings) const {
    return {settings, json_, *output_};
  }

  [[nodiscard]] const Client& client() const { return client_; }
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] bool json() const { return json_; }
  /// For a command that prints no JSON. Throws if --json was given.
  void refuse_json(std::string_view command) const;

  /// Calls `call` with a Monitor. Shows a progress bar on a terminal, unless --quiet is set.
  template <class Call>
  [[nodiscard]] auto with_progress(const Call& call) const {
    const Monitor monitor = next_monitor();
    const auto bar =
        !quiet_ && console::is_terminal() ? start_progress_bar(monitor) : std::jthread();
    return call(monitor);
  }

  /// Writes the bytes to standard output unchanged, even with --quiet.
  void print(std::string_view bytes) { output_->write(bytes); }

  /// Prints one line, made printable, unless --quiet is set.
  void summarize(std::string_view line);

  /// Prints one line on standard error, unless --quiet is set.
  void notice(std::string_view line) const;

  /// Prints a transfer's result: as JSON, or as a summary line that starts with `done`.
  void report(std::string_view done, const Summary& summary);

 private:
  Settings settings_;
  bool json_;
  bool quiet_;
  Output* output_;
  Client client_;
};

}  // namespace railyard::cli

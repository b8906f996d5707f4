#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/child.hpp"
#include "launch/spec_delivery.hpp"

namespace railyard::launch {

/// One run of a launcher's program for a group of hosts: its process, and what it prints.
class Attempt {
 public:
  /// Both take the host's place in the group.
  struct Listener {
    std::function<void(std::size_t, EventKind)> on_pulse;
    std::function<void(std::size_t, HostReport)> on_report;
  };

  Attempt(Dispatch dispatch, const std::vector<std::string>& hosts);

  /// To poll. Negative once nothing more can come.
  [[nodiscard]] int descriptor() const { return pipe_.get(); }

  /// Takes what has come, without waiting. Returns false once the program has ended.
  bool listen(const Listener& listener);

  /// Asks the program to end, and kills it if this is called again a while later.
  void dismiss();
  /// Whether it has outlived being killed.
  [[nodiscard]] bool is_stuck() const;

  /// The program's own words for what went wrong, or how it ended.
  [[nodiscard]] std::string complaint() const;

 private:
  void take_line(std::string_view line, const Listener& listener);

  Dispatch dispatch_;
  std::map<std::string, std::size_t, std::less<>> places_;
  Descriptor pipe_;
  std::optional<Child> child_;
  std::string partial_line_;
  std::map<std::size_t, std::string> partial_reports_;
  std::string complaint_;
  std::optional<Instant> dismissed_;
};

}  // namespace railyard::launch

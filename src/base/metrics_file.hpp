#pragma once

#include <map>
#include <string>

#include "base/event.hpp"

namespace railyard {

/// What has happened since a metrics file was last written. The file itself holds the totals, so
/// they go on rising through all the processes of a node that name it.
class Metrics {
 public:
  void count(const Event& event, double unix_time);
  void add(const Metrics& other);

  /// Replaces the file, in Prometheus's text format, by one that includes these changes. Returns
  /// false, and does nothing, if another process keeps the file's folder locked.
  [[nodiscard]] bool add_to_file(const std::string& path) const;

 private:
  void add(const std::string& series, double value);
  void parse(std::string_view text);
  [[nodiscard]] std::string to_text() const;

  std::map<std::string, double> series_;  ///< By name and labels, as the file has them.
};

}  // namespace railyard

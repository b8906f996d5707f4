#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "front/scr/parameters.hpp"

namespace railyard::scr {

/// Parses the settings, or one descriptor's fields, as typed values. A value that does not fit its
/// type throws. unasked() returns the keys that were never read, which are the unsupported ones.
class Reader {
 public:
  Reader(const Parameters& parameters, Values values);

  std::optional<std::string> text(std::string_view key);
  bool flag(std::string_view key, bool fallback);
  std::uint32_t count(std::string_view key, std::uint32_t fallback, std::uint32_t least = 0);
  /// 0 if it is not set.
  double number(std::string_view key, double most);
  /// 0 if it is not set. As in SCR, a KB is 1,024 bytes.
  std::uint64_t bytes(std::string_view key);

  /// Marks a key as supported without reading it, for behaviour that Railyard has anyway.
  void accept(std::string_view key) { asked_.emplace(key); }
  [[noreturn]] void refuse(std::string_view key, std::string_view wanted) const;
  [[nodiscard]] std::vector<std::string> unasked() const;

 private:
  const Parameters& parameters_;
  Values values_;
  std::set<std::string, std::less<>> asked_;
};

}  // namespace railyard::scr

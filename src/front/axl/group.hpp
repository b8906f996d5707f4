#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace railyard::axl {

/// The processes that make a call together. All make the same calls on it, in the same order.
class Group {
 public:
  virtual ~Group() = default;

  /// False for the calls of axl.h.
  [[nodiscard]] virtual bool is_collective() const = 0;
  [[nodiscard]] virtual std::size_t rank() const = 0;
  [[nodiscard]] virtual std::size_t size() const = 0;
  /// Whether `holds` is true on every rank. Also a barrier.
  [[nodiscard]] virtual bool all(bool holds) const = 0;
  /// Rank 0 gets every rank's bytes; the others get nothing.
  [[nodiscard]] virtual std::vector<std::string> gather(const std::string& bytes) const = 0;
  /// Each rank gets its own piece of those that rank 0 gives.
  [[nodiscard]] virtual std::string scatter(const std::vector<std::string>& pieces) const = 0;
};

class Alone final : public Group {
 public:
  [[nodiscard]] bool is_collective() const override { return false; }
  [[nodiscard]] std::size_t rank() const override { return 0; }
  [[nodiscard]] std::size_t size() const override { return 1; }
  [[nodiscard]] bool all(bool holds) const override { return holds; }
  [[nodiscard]] std::vector<std::string> gather(const std::string& bytes) const override {
    return {bytes};
  }
  [[nodiscard]] std::string scatter(const std::vector<std::string>& pieces) const override {
    return pieces.at(0);
  }
};

}  // namespace railyard::axl

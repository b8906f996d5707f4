#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Reads a list whose items have choices between brackets, such as "gw{1..4}" or "node[01-99]".
/// A syntax says what the brackets may hold, and words the refusals.
class Expansion {
 public:
  Expansion(const Expansion&) = delete;
  virtual ~Expansion() = default;

  /// Items end at commas and white space outside brackets. None is empty.
  void for_each_item(std::string_view list,
                     const std::function<void(std::string_view)>& visit) const;

 protected:
  using Texts = std::vector<std::string>;
  enum class Fault : std::uint8_t { stray_bracket, too_many_brackets, too_many, too_long };
  static constexpr std::ptrdiff_t most_brackets = 16;

  Expansion(std::string_view brackets, std::size_t longest_bytes)
      : brackets_(brackets), longest_bytes_(longest_bytes) {}

  /// The choices of several brackets multiply. More than room() are refused before they are made.
  [[nodiscard]] Texts expand(std::string_view item) const;
  /// Appends the numbers, filled with zeros to the width.
  void count(std::uint64_t first, std::uint64_t last, std::size_t width, Texts& numbers) const;

 private:
  [[nodiscard]] virtual Texts choices(std::string_view inside) const = 0;
  [[nodiscard]] virtual std::size_t room() const = 0;
  /// Throws.
  virtual void refuse(Fault fault) const = 0;

  [[nodiscard]] Texts multiply(const Texts& stems, const Texts& endings) const;

  std::string_view brackets_;
  std::size_t longest_bytes_;
};

}  // namespace railyard

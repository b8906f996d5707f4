#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Expands a list whose items have choices between brackets, such as "gw{1..4}" or "node[01-99]". A
/// subclass defines what the brackets may hold, and the error messages.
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
  static constexpr std::ptrdiff_t max_brackets = 16;

  Expansion(std::string_view brackets, std::size_t max_bytes)
      : brackets_(brackets), max_bytes_(max_bytes) {}

  /// Returns every combination of the choices in the item's brackets. More than room() results are
  /// refused before they are built.
  [[nodiscard]] Texts expand(std::string_view item) const;
  /// Appends the numbers from `first` to `last`, padded with zeros to `width` digits.
  void count(std::uint64_t first, std::uint64_t last, std::size_t width, Texts& numbers) const;

 private:
  [[nodiscard]] virtual Texts choices(std::string_view inside) const = 0;
  [[nodiscard]] virtual std::size_t room() const = 0;
  /// Must throw an error that describes the fault.
  virtual void refuse(Fault fault) const = 0;

  [[nodiscard]] Texts multiply(const Texts& stems, const Texts& endings) const;

  std::string_view brackets_;
  std::size_t max_bytes_;
};

}  // namespace railyard

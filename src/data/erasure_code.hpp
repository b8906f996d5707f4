#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace railyard {

/// What each of some cells is multiplied by, in GF(2^8), so that their sum is another cell.
using Recipe = std::vector<std::uint8_t>;

/// A code in which any `data_cells` cells of a stripe give all the others. Cells are numbered from
/// 0, data first. One parity cell is the XOR of the data; more are Reed-Solomon's, by a Cauchy
/// matrix.
struct ErasureCode {
  static constexpr std::uint32_t most_cells = 255;

  std::uint32_t data_cells = 1;
  std::uint32_t parity_cells = 0;

  [[nodiscard]] std::uint32_t cells() const { return data_cells + parity_cells; }
  /// For the wanted cell, from `data_cells` others.
  [[nodiscard]] Recipe recipe(std::uint32_t wanted, std::span<const std::uint32_t> known) const;
  [[nodiscard]] Recipe recipe_of_parity(std::uint32_t number) const;

  static void fields(auto& self, auto& codec) { codec(self.data_cells, self.parity_cells); }
};

/// Follows a recipe. An input that is shorter than the output goes on in zeros.
void combine(const Recipe& recipe, std::span<const std::string_view> inputs,
             std::span<char> output);

}  // namespace railyard

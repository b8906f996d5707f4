#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace railyard {

/// One factor in GF(2^8) for each input fragment. The sum of the products is another fragment.
using Recipe = std::vector<std::uint8_t>;

/// A code in which any `data_fragments` fragments of a stripe give all the others. Fragments are
/// numbered from 0, data first. A single parity fragment is the XOR of the data. With more, the
/// code is Reed-Solomon with a Cauchy matrix.
struct ErasureCode {
  static constexpr std::uint32_t most_cells = 255;

  std::uint32_t data_cells = 1;
  std::uint32_t parity_cells = 0;

  [[nodiscard]] std::uint32_t cells() const { return data_cells + parity_cells; }
  /// The coefficients that rebuild fragment `wanted` from the `known` ones. Throws
  /// ErrorKind::damaged unless `known` names exactly `data_fragments` different fragments.
  [[nodiscard]] Recipe recipe(std::uint32_t wanted, std::span<const std::uint32_t> known) const;
  [[nodiscard]] Recipe recipe_of_parity(std::uint32_t number) const;

  static void fields(auto& self, auto& codec) { codec(self.data_cells, self.parity_cells); }
};

/// Writes the sum of each input times its coefficient to `output`. An input that is shorter than
/// the output counts as padded with zeros.
void combine(const Recipe& recipe, std::span<const std::string_view> inputs,
             std::span<char> output);

}  // namespace railyard

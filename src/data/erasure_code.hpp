#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace railyard {

/// One factor in GF(2^8) for each input fragment. The sum of the products is another fragment.
using Coefficients = std::vector<std::uint8_t>;

/// A code in which any `data_fragments` fragments of a stripe give all the others. Fragments are
/// numbered from 0, data first. A single parity fragment is the XOR of the data. With more, the
/// code is Reed-Solomon with a Cauchy matrix.
struct ErasureCode {
  static constexpr std::uint32_t max_fragments = 255;

  std::uint32_t data_fragments = 1;
  std::uint32_t parity_fragments = 0;

  [[nodiscard]] std::uint32_t fragments() const { return data_fragments + parity_fragments; }
  /// The coefficients that rebuild fragment `wanted` from the `known` ones. Throws
  /// ErrorKind::damaged unless `known` names exactly `data_fragments` different fragments.
  [[nodiscard]] Coefficients coefficients(std::uint32_t wanted,
                                          std::span<const std::uint32_t> known) const;
  [[nodiscard]] Coefficients parity_coefficients(std::uint32_t number) const;

  static void fields(auto& self, auto& codec) { codec(self.data_fragments, self.parity_fragments); }
};

/// Writes the sum of each input times its coefficient to `output`. An input that is shorter than
/// the output counts as padded with zeros.
void gf_dot_product(const Coefficients& coefficients, std::span<const std::string_view> inputs,
                    std::span<char> output);

}  // namespace railyard

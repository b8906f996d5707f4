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
  /// The coefficients that give this fragment from the data fragments.
  [[nodiscard]] Coefficients coefficients(std::uint32_t fragment) const;

  static void fields(auto& self, auto& codec) { codec(self.data_fragments, self.parity_fragments); }
};

/// Rows of coefficients, expanded into ISA-L's tables once so that they can be applied many times.
class CodingMatrix {
 public:
  explicit CodingMatrix(const std::vector<Coefficients>& rows);

  /// Fills one output for each row, in one pass over the inputs. The outputs have equal sizes. An
  /// input that is shorter counts as padded with zeros.
  void apply(std::span<const std::string_view> inputs,
             std::span<const std::span<char>> outputs) const;

 private:
  std::vector<unsigned char> tables_;
};

/// The intact fragments from which the rest of a stripe is rebuilt. The caller adds them in the
/// order that it prefers, and the first `data_fragments` are used.
class Survivors {
 public:
  explicit Survivors(const ErasureCode& code) : code_(code) {}

  /// Does nothing if there are enough already. `bytes` must stay valid until rebuild(), and may be
  /// left out by a caller that never calls that.
  void add(std::uint32_t number, std::string_view bytes = {});
  [[nodiscard]] bool are_enough() const { return numbers_.size() == code_.data_fragments; }
  [[nodiscard]] const std::vector<std::uint32_t>& numbers() const { return numbers_; }

  /// For each `wanted` fragment, the coefficients that give it from the survivors. Throws
  /// ErrorKind::damaged unless there are enough.
  [[nodiscard]] std::vector<Coefficients> coefficients(
      const std::vector<std::uint32_t>& wanted) const;
  /// Fills one output for each `wanted` fragment. Throws as coefficients() does.
  void rebuild(const std::vector<std::uint32_t>& wanted,
               const std::vector<std::span<char>>& outputs) const;

 private:
  ErasureCode code_;
  std::vector<std::uint32_t> numbers_;
  std::vector<std::string_view> bytes_;
};

}  // namespace railyard

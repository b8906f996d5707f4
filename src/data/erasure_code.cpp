#include "data/erasure_code.hpp"

#include <isa-l/erasure_code.h>

#include <algorithm>

#include "base/error.hpp"

namespace railyard {
namespace {

constexpr std::size_t table_bytes = 32;

Coefficients row_of(const ErasureCode& code, std::uint32_t fragment) {
  if (fragment >= code.data_fragments)
    return code.parity_coefficients(fragment - code.data_fragments);
  Coefficients row(code.data_fragments, 0);
  row[fragment] = 1;
  return row;
}

}  // namespace

Coefficients ErasureCode::parity_coefficients(std::uint32_t number) const {
  Coefficients row(data_fragments, 1);
  for (std::uint32_t fragment = 0; parity_fragments > 1 && fragment < data_fragments; ++fragment) {
    row[fragment] = gf_inv(static_cast<std::uint8_t>((data_fragments + number) ^ fragment));
  }
  return row;
}

Coefficients ErasureCode::coefficients(std::uint32_t wanted,
                                       std::span<const std::uint32_t> known) const {
  std::vector<std::uint8_t> matrix;
  for (const std::uint32_t fragment : known) {
    std::ranges::copy(row_of(*this, fragment), std::back_inserter(matrix));
  }
  std::vector<std::uint8_t> inverse(matrix.size());
  if (known.size() != data_fragments ||
      gf_invert_matrix(matrix.data(), inverse.data(), static_cast<int>(data_fragments)) != 0) {
    fail(ErrorKind::damaged, "too few cells of a stripe are left to rebuild another");
  }
  const Coefficients row = row_of(*this, wanted);
  Coefficients result(data_fragments, 0);
  for (std::size_t column = 0; column < data_fragments; ++column) {
    for (std::size_t fragment = 0; fragment < data_fragments; ++fragment) {
      result[column] ^= gf_mul(row[fragment], inverse[fragment * data_fragments + column]);
    }
  }
  return result;
}

void gf_dot_product(const Coefficients& coefficients, std::span<const std::string_view> inputs,
                    std::span<char> output) {
  // Inputs differ in length, so each pass covers a range in which the same inputs have bytes.
  for (std::size_t done = 0; done < output.size();) {
    Coefficients factors;
    std::vector<unsigned char*> sources;
    std::size_t end = output.size();
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      if (inputs[input].size() <= done || coefficients[input] == 0) continue;
      end = std::min(end, inputs[input].size());
      factors.push_back(coefficients[input]);
      // NOLINTNEXTLINE(*-const-cast): ISA-L only reads it.
      sources.push_back(reinterpret_cast<unsigned char*>(const_cast<char*>(&inputs[input][done])));
    }
    auto* target = reinterpret_cast<unsigned char*>(&output[done]);
    if (sources.empty()) {
      std::fill_n(target, end - done, 0);
    } else {
      const auto count = static_cast<int>(sources.size());
      std::vector<unsigned char> tables(table_bytes * sources.size());
      ec_init_tables(count, 1, factors.data(), tables.data());
      ec_encode_data(static_cast<int>(end - done), count, 1, tables.data(), sources.data(),
                     &target);
    }
    done = end;
  }
}

}  // namespace railyard

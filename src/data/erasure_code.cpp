#include "data/erasure_code.hpp"

#include <isa-l/erasure_code.h>

#include <algorithm>

#include "base/error.hpp"

namespace railyard {
namespace {

constexpr std::size_t table_bytes = 32;

Recipe row_of(const ErasureCode& code, std::uint32_t cell) {
  if (cell >= code.data_cells) return code.recipe_of_parity(cell - code.data_cells);
  Recipe row(code.data_cells, 0);
  row[cell] = 1;
  return row;
}

}  // namespace

Recipe ErasureCode::recipe_of_parity(std::uint32_t number) const {
  Recipe row(data_cells, 1);
  for (std::uint32_t cell = 0; parity_cells > 1 && cell < data_cells; ++cell) {
    row[cell] = gf_inv(static_cast<std::uint8_t>((data_cells + number) ^ cell));
  }
  return row;
}

Recipe ErasureCode::recipe(std::uint32_t wanted, std::span<const std::uint32_t> known) const {
  std::vector<std::uint8_t> matrix;
  for (const std::uint32_t cell : known) {
    std::ranges::copy(row_of(*this, cell), std::back_inserter(matrix));
  }
  std::vector<std::uint8_t> inverse(matrix.size());
  if (known.size() != data_cells ||
      gf_invert_matrix(matrix.data(), inverse.data(), static_cast<int>(data_cells)) != 0) {
    fail(ErrorKind::damaged, "too few cells of a stripe are left to rebuild another");
  }
  const Recipe row = row_of(*this, wanted);
  Recipe result(data_cells, 0);
  for (std::size_t column = 0; column < data_cells; ++column) {
    for (std::size_t cell = 0; cell < data_cells; ++cell) {
      result[column] ^= gf_mul(row[cell], inverse[cell * data_cells + column]);
    }
  }
  return result;
}

void combine(const Recipe& recipe, std::span<const std::string_view> inputs,
             std::span<char> output) {
  // Inputs differ in length, so each pass covers a range in which the same inputs have bytes.
  for (std::size_t done = 0; done < output.size();) {
    Recipe factors;
    std::vector<unsigned char*> sources;
    std::size_t end = output.size();
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      if (inputs[input].size() <= done || recipe[input] == 0) continue;
      end = std::min(end, inputs[input].size());
      factors.push_back(recipe[input]);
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

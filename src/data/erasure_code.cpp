#include "data/erasure_code.hpp"

#include <isa-l/erasure_code.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/units.hpp"

namespace railyard {
namespace {

constexpr std::size_t table_bytes = 32;
// Read in place of an input that has ended. The input cannot be left out of the tables instead,
// because their layout depends on ISA-L's version and on the processor.
constexpr std::array<char, 16 * kib> zeros{};

// ISA-L takes no pointer to const, even for what it only reads.
unsigned char* for_isal(const void* bytes) {
  return static_cast<unsigned char*>(const_cast<void*>(bytes));  // NOLINT(*-const-cast)
}

}  // namespace

Coefficients ErasureCode::coefficients(std::uint32_t fragment) const {
  Coefficients row(data_fragments);
  for (std::uint32_t column = 0; column < data_fragments; ++column) {
    if (fragment < data_fragments) {
      row[column] = column == fragment ? 1 : 0;
    } else {
      row[column] = parity_fragments > 1 ? gf_inv(static_cast<std::uint8_t>(fragment ^ column)) : 1;
    }
  }
  return row;
}

CodingMatrix::CodingMatrix(const std::vector<Coefficients>& rows) {
  if (rows.empty()) return;
  Coefficients matrix;
  for (const Coefficients& row : rows) std::ranges::copy(row, std::back_inserter(matrix));
  tables_.resize(table_bytes * matrix.size());
  ec_init_tables(static_cast<int>(rows.front().size()), static_cast<int>(rows.size()),
                 matrix.data(), tables_.data());
}

void CodingMatrix::apply(std::span<const std::string_view> inputs,
                         std::span<const std::span<char>> outputs) const {
  for (std::size_t done = 0; !outputs.empty() && done < outputs.front().size();) {
    std::size_t count = outputs.front().size() - done;
    std::vector<unsigned char*> sources;
    for (const std::string_view input : inputs) {
      const std::string_view rest =
          done < input.size() ? input.substr(done) : std::string_view(zeros.data(), zeros.size());
      count = std::min(count, rest.size());
      sources.push_back(for_isal(rest.data()));
    }
    std::vector<unsigned char*> targets;
    for (const std::span<char> output : outputs) targets.push_back(for_isal(&output[done]));
    ec_encode_data(static_cast<int>(count), static_cast<int>(sources.size()),
                   static_cast<int>(targets.size()), for_isal(tables_.data()), sources.data(),
                   targets.data());
    done += count;
  }
}

void Survivors::add(std::uint32_t number, std::string_view bytes) {
  if (are_enough()) return;
  numbers_.push_back(number);
  bytes_.push_back(bytes);
}

std::vector<Coefficients> Survivors::coefficients(const std::vector<std::uint32_t>& wanted) const {
  const std::size_t size = code_.data_fragments;
  Coefficients matrix;
  for (const std::uint32_t number : numbers_)
    std::ranges::copy(code_.coefficients(number), std::back_inserter(matrix));
  Coefficients inverse(matrix.size());
  if (!are_enough() || gf_invert_matrix(matrix.data(), inverse.data(), static_cast<int>(size)) != 0)
    fail(ErrorKind::damaged, "too few cells of a stripe are left to rebuild another");

  std::vector<Coefficients> rows;
  for (const std::uint32_t number : wanted) {
    const Coefficients from_data = code_.coefficients(number);
    Coefficients& row = rows.emplace_back(size);
    for (std::size_t column = 0; column < size; ++column) {
      for (std::size_t data = 0; data < size; ++data)
        row[column] ^= gf_mul(from_data[data], inverse[data * size + column]);
    }
  }
  return rows;
}

void Survivors::rebuild(const std::vector<std::uint32_t>& wanted,
                        const std::vector<std::span<char>>& outputs) const {
  CodingMatrix(coefficients(wanted)).apply(bytes_, outputs);
}

}  // namespace railyard

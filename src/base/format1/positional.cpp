#include "base/format1/positional.hpp"

#include "base/codec.hpp"

namespace railyard::format1 {

void Decoder::require(bool well_formed) const {
  if (!well_formed) fail_damaged(source_, "its content is malformed");
}

std::uint64_t Decoder::get_number(std::uint64_t largest) {
  std::uint64_t number = 0;
  for (unsigned shift = 0;; shift += 7) {
    require(!rest_.empty());
    const std::uint64_t byte = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    require(shift < 63 || byte <= 1);
    number |= (byte & 0x7f) << shift;
    if (byte < 0x80) break;
  }
  require(number <= largest);
  return number;
}

bool Decoder::get(std::string& text) {
  const std::uint64_t length = get_number(~0ULL);
  require(length <= rest_.size());
  text = rest_.substr(0, length);
  rest_.remove_prefix(length);
  return true;
}

}  // namespace railyard::format1

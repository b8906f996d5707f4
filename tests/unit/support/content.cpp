#include "support/content.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "base/checksum.hpp"

namespace railyard {
namespace {

// A prime, so that no two blocks start at the same place in the cycle.
constexpr std::size_t cycle_bytes = 250'007;

std::shared_ptr<const std::string> make_cycle() {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  std::string bytes(cycle_bytes, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return std::make_shared<const std::string>(std::move(bytes));
}

void for_each_run(std::string_view cycle, std::uint64_t start, std::uint64_t size,
                  const auto& visit) {
  while (size > 0) {
    const std::string_view run = cycle.substr(start % cycle.size(), size);
    visit(run);
    start += run.size();
    size -= run.size();
  }
}

}  // namespace

Content::Content(std::string bytes)
    : Content(Piece{bytes.size(), std::make_shared<const std::string>(std::move(bytes))}) {}

Content Content::computed(std::uint64_t size, std::uint64_t seed) {
  static const auto cycle = make_cycle();
  return Content(Piece{size, cycle, seed * 7919 % cycle_bytes});
}

Content Content::checksum_only(std::uint64_t size, std::uint32_t checksum) {
  return Content(Piece{.size = size, .checksum = checksum});
}

void Content::append(const Content& more) {
  pieces_.insert(pieces_.end(), more.pieces_.begin(), more.pieces_.end());
  size_ += more.size_;
}

std::uint32_t Content::checksum() const {
  std::uint32_t whole = 0;
  for (const Piece& piece : pieces_) {
    if (piece.cycle) {
      for_each_run(*piece.cycle, piece.start, piece.size,
                   [&](std::string_view run) { whole = crc32c(run, whole); });
    } else {
      whole = crc32c_join(whole, piece.checksum, piece.size);
    }
  }
  return whole;
}

std::string Content::bytes() const {
  std::string all(size_, '\0');
  read(0, all);
  return all;
}

void Content::read(std::uint64_t offset, std::span<char> buffer) const {
  for (const Piece& piece : pieces_) {
    const std::uint64_t skipped = std::min(offset, piece.size);
    const std::uint64_t count = std::min(buffer.size(), piece.size - skipped);
    offset -= skipped;
    if (count == 0) continue;
    if (!piece.cycle) throw std::logic_error("only the checksum of these bytes was kept");
    for_each_run(*piece.cycle, piece.start + skipped, count, [&](std::string_view run) {
      buffer = buffer.subspan(run.copy(buffer.data(), run.size()));
    });
  }
}

}  // namespace railyard

#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace railyard {

/// The bytes of an object in memory: kept, computed on demand, or known only by their checksum.
/// Cheap to copy.
class Content {
 public:
  Content() = default;
  explicit Content(std::string bytes);

  /// Takes no memory. Any two blocks of a file differ, and so do the files of different seeds.
  static Content computed(std::uint64_t size, std::uint64_t seed);
  /// Has only a size and a checksum. Reading it throws.
  static Content checksum_only(std::uint64_t size, std::uint32_t checksum);

  void append(const Content& more);

  [[nodiscard]] std::uint64_t size() const { return size_; }
  /// The CRC32C of all the bytes.
  [[nodiscard]] std::uint32_t checksum() const;
  [[nodiscard]] std::string bytes() const;
  void read(std::uint64_t offset, std::span<char> buffer) const;

 private:
  /// `size` bytes of `cycle`, beginning at `start` and wrapping around.
  struct Piece {
    std::uint64_t size = 0;
    std::shared_ptr<const std::string> cycle;
    std::uint64_t start = 0;
    std::uint32_t checksum = 0;  ///< If there is no cycle.
  };

  explicit Content(Piece piece) : size_(piece.size), pieces_{std::move(piece)} {}

  std::uint64_t size_ = 0;
  std::vector<Piece> pieces_;
};

/// Bytes that look random.
inline std::string noise(std::uint64_t size, std::uint64_t seed = 0) {
  return Content::computed(size, seed).bytes();
}

}  // namespace railyard

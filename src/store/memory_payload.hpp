#pragma once

#include "base/units.hpp"
#include "store/store.hpp"

namespace railyard {

/// A payload over bytes in memory, which the caller keeps alive.
class MemoryPayload : public Payload {
 public:
  explicit MemoryPayload(std::string_view bytes) : bytes_(bytes) {}

  [[nodiscard]] std::uint64_t size() const override { return bytes_.size(); }
  [[nodiscard]] std::uint64_t window_bytes() const override { return mib; }
  bool is_hole() override { return false; }
  [[nodiscard]] std::optional<std::string_view> in_memory() const override { return bytes_; }
  void read(std::uint64_t offset, std::span<char> buffer) override {
    bytes_.copy(buffer.data(), buffer.size(), offset);
  }

 private:
  std::string_view bytes_;
};

}  // namespace railyard

#pragma once

#include <map>

#include "store/source.hpp"

namespace railyard {

/// The caller's buffers, as files that a transfer can read. Memory has no fingerprint, so the
/// transfer reads it a second time to see that it has not changed.
class MemorySource final : public Source {
 public:
  /// A file's bytes, which may lie in several buffers.
  class Content {
   public:
    void append(std::string_view bytes) {
      if (!bytes.empty()) pieces_.emplace(size() + bytes.size(), bytes);
    }
    [[nodiscard]] std::uint64_t size() const {
      return pieces_.empty() ? 0 : pieces_.rbegin()->first;
    }
    void copy_to(std::span<char> buffer, std::uint64_t offset) const;

   private:
    std::map<std::uint64_t, std::string_view> pieces_;  ///< By the offset of their ends.
  };
  using Files = std::map<std::string, Content, std::less<>>;

  /// `name` stands for the source in messages. The bytes must outlive this object.
  MemorySource(std::string name, Files files) : name_(std::move(name)), files_(std::move(files)) {}

  [[nodiscard]] const Files& files() const { return files_; }

  [[nodiscard]] StoreTraits traits() const override;
  [[nodiscard]] std::string url(std::string_view key) const override;
  [[nodiscard]] bool is_remote() const override { return false; }
  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override;

 private:
  std::string name_;
  Files files_;
};

}  // namespace railyard

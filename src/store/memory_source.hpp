#pragma once

#include <map>

#include "store/source.hpp"

namespace railyard {

/// The caller's buffers, as files that a transfer can read. Memory has no fingerprint, so the
/// transfer reads it a second time to see that it has not changed.
class MemorySource final : public Source {
 public:
  using Files = std::map<std::string, std::string_view, std::less<>>;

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

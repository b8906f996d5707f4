#include "store/memory_source.hpp"

#include <algorithm>
#include <thread>

#include "base/error.hpp"

namespace railyard {
namespace {

class MemoryReader final : public Reader {
 public:
  explicit MemoryReader(const MemorySource::Content& content) : content_(content) {}

  void read(std::uint64_t offset, std::span<char> buffer) override {
    content_.copy_to(buffer, offset);
  }
  bool may_change_unseen() override { return true; }

 private:
  const MemorySource::Content& content_;
};

}  // namespace

void MemorySource::Content::copy_to(std::span<char> buffer, std::uint64_t offset) const {
  for (auto piece = pieces_.upper_bound(offset); piece != pieces_.end() && !buffer.empty();
       ++piece) {
    const auto& [end, bytes] = *piece;
    buffer =
        buffer.subspan(bytes.copy(buffer.data(), buffer.size(), bytes.size() - (end - offset)));
    offset = end;
  }
}

StoreTraits MemorySource::traits() const {
  return {.concurrency = std::clamp(std::thread::hardware_concurrency(), 1U, 32U)};
}

std::string MemorySource::url(std::string_view key) const {
  return key.empty() ? name_ : fmt::format("the buffer '{}'", key);
}

std::unique_ptr<Reader> MemorySource::open(std::string_view key, const Fingerprint& /*expected*/) {
  const auto file = files_.find(key);
  if (file == files_.end()) fail(ErrorKind::not_found, "there is no buffer named '{}'", key);
  return std::make_unique<MemoryReader>(file->second);
}

}  // namespace railyard

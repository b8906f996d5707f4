#include "store/s3/http.hpp"

namespace railyard::s3 {

std::size_t Body::read(std::size_t slot, std::uint64_t offset, std::span<char> buffer) {
  auto& [memory, loaded] = windows_[slot];
  if (offset < loaded.offset || offset >= loaded.offset + loaded.bytes.size()) {
    loaded = {};  // In case load() throws after overwriting some of it.
    // A hedge holds a path's credit, so it must not wait for memory.
    if (memory.span().empty())
      memory = buffers_.acquire_over_budget(windows_[0].memory.span().size());
    loaded = load(offset, memory.span());
  }
  return loaded.bytes.copy(buffer.data(), buffer.size(), offset - loaded.offset);
}

void append(Download& download, std::string_view bytes) {
  if (download.sink_failure) std::rethrow_exception(download.sink_failure);
  while (!bytes.empty()) {
    const std::size_t at = download.filled_bytes % download.buffer.size();
    const std::size_t count = bytes.copy(&download.buffer[at], download.buffer.size() - at);
    bytes.remove_prefix(count);
    download.filled_bytes += count;
    const auto held = download.buffer.first(at + count);
    const bool is_full =
        held.size() == download.buffer.size() || download.filled_bytes == download.size();
    if (!download.sink || !is_full) continue;
    try {
      download.sink(download.filled_bytes - held.size(), as_view(held));
    } catch (...) {
      download.sink_failure = std::current_exception();
      throw;
    }
  }
}

}  // namespace railyard::s3

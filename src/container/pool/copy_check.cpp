#include "container/pool/copy_check.hpp"

#include <algorithm>
#include <atomic>

#include "base/units.hpp"
#include "data/segment.hpp"
#include "io/parallel.hpp"

namespace railyard {
namespace {

constexpr std::size_t files_compared_together = 1024;
constexpr std::uint64_t window_bytes = 4 * mib;

bool holds_file(Store& copy, Store& original, const ObjectInfo& file, const Context& context) {
  const auto found = copy.stat(file.key, false);
  const std::uint64_t size = file.fingerprint.size;
  if (!found || found->type != FileType::file || found->fingerprint.size != size) return false;
  if (size == 0) return true;

  const auto left = original.open(file.key, file.fingerprint);
  const auto right = copy.open(file.key, found->fingerprint);
  const std::uint64_t window = std::min({size, window_bytes, context.buffers.fair_bytes() / 2});
  // One buffer for both, since a thread that holds one may not wait for another.
  const Buffer buffer = context.buffers.acquire(2 * window, context.stop);
  for (std::uint64_t offset = 0; offset < size; offset += window) {
    throw_if_stopped(context.stop);
    const std::uint64_t count = std::min(window, size - offset);
    left->read(offset, buffer.span().first(count));
    right->read(offset, buffer.span().last(count));
    if (buffer.view().substr(0, count) != buffer.view().substr(2 * window - count)) return false;
  }
  return true;
}

}  // namespace

bool holds_all_of(Store& copy, Store& original, const std::vector<std::string>& names,
                  const Context& context) {
  std::atomic<bool> holds = true;
  std::vector<ObjectInfo> files;
  const auto compare = [&] {
    parallel_for(files.size(), concurrency_for({&copy, &original}), [&](std::size_t index) {
      if (holds && !holds_file(copy, original, files[index], context)) holds = false;
    });
    files.clear();
  };
  for (const std::string& name : names) {
    original.list(name + '/', Listing::tree, [&](const ObjectInfo& info) {
      if (info.type == FileType::file) files.push_back(info);
      if (files.size() == files_compared_together) compare();
      return holds.load();
    });
  }
  compare();
  return holds;
}

}  // namespace railyard

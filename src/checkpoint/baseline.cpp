#include "checkpoint/baseline.hpp"

#include <algorithm>
#include <array>
#include <ctime>
#include <filesystem>
#include <set>

#include "base/error.hpp"
#include "store/posix/posix_store.hpp"

namespace railyard::checkpoint {
namespace {

constexpr Duration max_tick = 20ms;

Hash128 hash_of(Reader& reader, std::uint64_t size, const Context& context) {
  const Buffer window = context.buffers.acquire(mib, context.stop);
  Hash128 hash;
  for (std::uint64_t offset = 0; offset < size; offset += mib) {
    const auto bytes = window.span().first(std::min(mib, size - offset));
    reader.read(offset, bytes);
    hash += hash128(as_view(bytes), offset);
  }
  return hash;
}

bool has_one_link(const std::string& path) {
  std::error_code error;
  return std::filesystem::hard_link_count(path, error) == 1;
}

// File times come from the kernel's coarse clock, so a write in the same tick would not show.
void await_next_tick(Duration latest, const Context& context) {
  for (;; context.runtime.sleep(1ms, context.stop)) {
    timespec now{};
    ::clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const Duration ahead = latest - (std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
    if (ahead < 0s || ahead > max_tick) return;
  }
}

}  // namespace

std::string Change::text() const {
  constexpr auto verbs =
      std::to_array<std::string_view>({"kept", "removed", "changed", "changed", "added"});
  return fmt::format("{} was {}", path, verbs.at(static_cast<std::size_t>(kind)));
}

std::string_view Change::advice() const {
  if (kind == Kind::removed) return "keep cleaners away from a job's files";
  return "finish all writes, also those of other threads such as dcp.async_save's, before a "
         "dataset is completed";
}

Baseline::Baseline(std::string folder, const Context& context, bool has_trusted_writers)
    : folder_(std::move(folder)) {
  const auto store = posix::open_store(folder_, context);
  // On a network file system, dirty pages have just been written back, so the next write will
  // update the mtime. Only local files need a ctime or a hash.
  const bool is_local = posix::is_on_local_disk(folder_);
  std::int64_t latest_ns = 0;
  store->list("", Listing::tree, [&](const ObjectInfo& info) {
    const std::uint64_t size = info.fingerprint.size;
    File& file = files_[info.key] = {info.type, size, info.attributes.modified_ns, info.link_target,
                                     info.attributes.mode};
    if (size == 0 || info.type != FileType::file) return true;
    latest_ns = std::max(latest_ns, info.changed_ns);
    if (is_local && has_one_link(store->url(info.key))) file.changed_ns = info.changed_ns;
    const auto reader = is_local && !has_trusted_writers ? store->open(info.key, {size}) : nullptr;
    if (reader && reader->may_change_unseen()) file.hash = hash_of(*reader, size, context);
    return true;
  });
  await_next_tick(Duration(latest_ns), context);
}

std::vector<std::string> Baseline::paths() const {
  std::vector<std::string> all;
  all.reserve(files_.size());
  for (const auto& [path, file] : files_) all.push_back(path);
  return all;
}

Change::Kind Baseline::compare(const ObjectInfo& now, Store& store, const Context& context) const {
  const auto found = files_.find(now.key);
  if (found == files_.end()) return Change::Kind::added;
  const File& file = found->second;
  if (now.type != file.type || now.fingerprint.size != file.size ||
      now.link_target != file.link_target) {
    return Change::Kind::written;
  }
  try {
    if (file.hash) {
      const bool is_equal =
          hash_of(*store.open(now.key, {file.size}), file.size, context) == file.hash;
      return is_equal ? Change::Kind::none : Change::Kind::written;
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::not_found) return Change::Kind::removed;
    if (error.kind() == ErrorKind::source_changed) return Change::Kind::written;
    throw;
  }
  if (file.size == 0 || file.type != FileType::file) return Change::Kind::none;
  // A chmod or a new hard link also changes the ctime, but not the content.
  const bool is_retimed = now.attributes.modified_ns != file.modified_ns ||
                          (file.changed_ns && file.changed_ns != now.changed_ns &&
                           now.attributes.mode == file.mode && has_one_link(store.url(now.key)));
  return is_retimed ? Change::Kind::retimed : Change::Kind::none;
}

Change Baseline::find_change(const Context& context) const {
  // Open a new store: an existing one would still see the old folder if it has been replaced.
  const auto store = posix::open_store(folder_, context);
  Change gravest;
  std::set<std::string, std::less<>> seen;
  store->list("", Listing::tree, [&](const ObjectInfo& info) {
    seen.insert(info.key);
    const Change::Kind kind = compare(info, *store, context);
    if (kind > gravest.kind) gravest = {kind, store->url(info.key)};
    return true;
  });
  for (const auto& [key, file] : files_) {
    if (!gravest && !seen.contains(key)) gravest = {Change::Kind::removed, store->url(key)};
  }
  return gravest;
}

void Baseline::require_unchanged(const Context& context) const {
  if (const Change change = find_change(context)) {
    fail(ErrorKind::source_changed, "{} after the application had completed its dataset; {}",
         change.text(), change.advice());
  }
}

void Baseline::accept_times(const Context& context) {
  posix::open_store(folder_, context)->list("", Listing::tree, [&](const ObjectInfo& info) {
    if (const auto file = files_.find(info.key); file != files_.end()) {
      file->second.modified_ns = info.attributes.modified_ns;
      file->second.changed_ns.reset();
    }
    return true;
  });
}

}  // namespace railyard::checkpoint

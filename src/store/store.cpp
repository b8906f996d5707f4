#include "store/store.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "io/parallel.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

constexpr std::size_t keys_removed_at_once = 1000;

void stream_by_reading(auto& source, std::uint64_t offset, std::uint64_t length,
                       std::span<char> window, const WindowSink& sink) {
  for (std::uint64_t done = 0; done < length; done += window.size()) {
    const auto piece = window.first(std::min<std::uint64_t>(window.size(), length - done));
    source.read(offset + done, piece);
    sink(done, {piece.data(), piece.size()});
  }
}

}  // namespace

void Payload::stream(std::span<char> window, const WindowSink& sink) {
  stream_by_reading(*this, 0, size(), window, sink);
}

void Reader::stream(std::uint64_t offset, std::uint64_t length, std::span<char> window,
                    const WindowSink& sink) {
  stream_by_reading(*this, offset, length, window, sink);
}

TransferStateLost::TransferStateLost(std::string_view location)
    : Error(ErrorKind::unavailable,
            printable(fmt::format("the unfinished copy of {} has gone from the store; run the same "
                                  "command again",
                                  location))) {}

bool get_checked(Store& store, std::string_view key,
                 const std::function<void(const std::string&)>& check) {
  for (bool again = false;; again = true) {
    const auto bytes = store.get(key);
    if (!bytes) return false;
    try {
      check(*bytes);
      return true;
    } catch (const Error& error) {
      // A flipped bit can also turn a format's number into a newer one.
      if (again || (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::unsupported))
        throw;
    }
  }
}

void put_durably(Store& store, const std::vector<std::pair<std::string, std::string>>& objects,
                 std::string_view transfer_id) {
  if (objects.empty()) return;
  const auto writer = store.writer(transfer_id);
  for (const auto& [key, bytes] : objects) {
    MemoryPayload payload(bytes);
    writer->put({.key = key, .size = bytes.size()}, payload);
  }
  writer->flush();
}

void run_together(const Store& store, const std::vector<std::function<void()>>& steps) {
  parallel_for(steps.size(), store.traits().concurrency,
               [&](std::size_t index) { steps[index](); });
}

void require_folder_or_nothing(Store& store) {
  const auto info = store.stat("", true);
  if (info && info->type != FileType::folder) {
    fail(ErrorKind::invalid, "{} is a file; name a folder", store.url(""));
  }
}

bool is_empty_folder(Store& store, std::string_view folder) {
  bool empty = true;
  store.list_unsorted(folder, Listing::folder, [&](const ObjectInfo&) { return empty = false; });
  return empty;
}

std::vector<std::string> folders_in(Store& store, std::string_view folder) {
  std::vector<std::string> folders;
  store.list(folder, Listing::folder, [&](const ObjectInfo& info) {
    if (info.type == FileType::folder) folders.push_back(info.key);
    return true;
  });
  return folders;
}

void remove_tree(Store& store, std::string_view folder, const Store::Visitor& before_each) {
  std::vector<std::string> to_remove;
  std::vector<std::string> open_folders{std::string(folder)};
  const auto leave_folder = [&] {
    to_remove.push_back(std::move(open_folders.back()));
    open_folders.pop_back();
  };

  store.list(folder, Listing::all_names, [&](const ObjectInfo& info) {
    if (before_each) before_each(info);
    while (!info.key.starts_with(open_folders.back())) leave_folder();
    (info.type == FileType::folder ? open_folders : to_remove).push_back(info.key);
    if (to_remove.size() >= keys_removed_at_once) store.remove(std::exchange(to_remove, {}));
    return true;
  });
  while (!open_folders.empty()) leave_folder();
  store.remove(to_remove);
}

void remove_if_empty(Store& store, const std::string& folder) {
  bool empty = true;
  store.list_unsorted(folder, Listing::all_names, [&](const ObjectInfo&) { return empty = false; });
  if (empty) store.remove({folder});
}

void fail_changed(std::string_view location) {
  fail(ErrorKind::source_changed,
       "{} changed while it was being read; run the command again when nothing writes to it",
       location);
}

bool can_resume_after(const Error& error) {
  return error.kind() != ErrorKind::source_changed && error.kind() != ErrorKind::damaged &&
         error.kind() != ErrorKind::conflict;
}

}  // namespace railyard

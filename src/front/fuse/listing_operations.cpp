// FUSE operations on open folders.

#include <deque>
#include <memory>
#include <vector>

#include "mount.hpp"

namespace railyard::fuse {
namespace {

constexpr std::size_t entries_at_once = 1024;

/// A sliding window over a folder's entries, which are numbered from 0 for ".". It needs no lock:
/// the kernel reads an open folder from one thread at a time.
class Listing {
 public:
  /// Entries before `number` may be dropped. Seeking back to a dropped one restarts the listing.
  void seek(const Status& folder, std::uint64_t number) {
    if (number == 0 || number < first_) {
      *this = {};
      window_ = {{".", folder}, {"..", folder}};
    }
    wanted_ = number;
  }

  /// The entry with this number, or null past the end.
  const FolderEntry* at(const FileSystem& files, const std::string& path, std::uint64_t number) {
    while (number >= first_ + window_.size() && !ended_) {
      for (; first_ < wanted_ && !window_.empty(); ++first_) window_.pop_front();
      const auto entries = files.list(path, last_ ? &*last_ : nullptr, entries_at_once);
      ended_ = entries.size() < entries_at_once;
      if (!entries.empty()) last_ = entries.back();
      window_.insert(window_.end(), entries.begin(), entries.end());
    }
    return number < first_ + window_.size() ? &window_[number - first_] : nullptr;
  }

 private:
  std::deque<FolderEntry> window_;
  std::uint64_t first_ = 0;
  std::uint64_t wanted_ = 0;
  std::optional<FolderEntry> last_;
  bool ended_ = false;
};

Listing* listing_of(const fuse_file_info* info) { return reinterpret_cast<Listing*>(info->fh); }

void opendir(Mount& mount, fuse_req_t request, fuse_ino_t number, fuse_file_info* info) {
  auto listing = std::make_unique<Listing>();
  listing->seek(mount.inodes.at(number)->reported_status(), 0);
  info->fh = reinterpret_cast<std::uintptr_t>(listing.release());
  if (fuse_reply_open(request, info) != 0) delete listing_of(info);
}

void readdir(Mount& mount, fuse_req_t request, fuse_ino_t number, std::size_t room, off_t offset,
             fuse_file_info* info) {
  const auto [folder, path_lock] = mount.inodes.lock_path(number);
  Listing& listing = *listing_of(info);
  listing.seek(folder->reported_status(), offset);

  std::vector<char> buffer(room);
  std::size_t used = 0;
  while (const FolderEntry* entry = listing.at(mount.files, path_lock.path(), offset)) {
    const struct stat status = to_stat(entry->status);
    const std::size_t bytes = fuse_add_direntry(request, buffer.data() + used, room - used,
                                                entry->name.c_str(), &status, ++offset);
    if (bytes > room - used) break;
    used += bytes;
  }
  fuse_reply_buf(request, buffer.data(), used);
}

void fsyncdir(Mount& mount, fuse_req_t request, fuse_ino_t /*number*/, int /*data_only*/,
              fuse_file_info* /*info*/) {
  // Without write-back, every change of a name has been committed already.
  if (mount.options.commits == CommitPolicy::write_back) mount.commit();
  fuse_reply_err(request, 0);
}

void releasedir(fuse_req_t request, fuse_ino_t /*number*/, fuse_file_info* info) {
  delete listing_of(info);
  fuse_reply_err(request, 0);
}

}  // namespace

void add_listing_operations(fuse_lowlevel_ops& operations) {
  operations.opendir = operation<opendir>;
  operations.readdir = operation<readdir>;
  operations.fsyncdir = operation<fsyncdir>;
  operations.releasedir = releasedir;
}

}  // namespace railyard::fuse

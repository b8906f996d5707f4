#include "store/posix/folder_calls.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/error.hpp"
#include "base/path.hpp"
#include "store/access.hpp"
#include "store/posix/acl.hpp"
#include "store/posix/archive.hpp"
#include "store/posix/atomic_create.hpp"
#include "store/posix/file_output.hpp"
#include "store/posix/name_error.hpp"
#include "store/posix/walk.hpp"
#include "store/store.hpp"

namespace railyard::posix {
namespace {

constexpr const char* provenance_attribute = "user.railyard.from";
constexpr Duration lock_poll_interval = 20ms;
constexpr Duration lock_notice_after = 10s;

// The attribute survives a rewrite in place, so its value includes the size and the time, which a
// rewrite changes.
std::string provenance_value(const Descriptor& file, std::string_view provenance) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) return std::string(provenance);
  return fmt::format("{} {} {}.{}", provenance, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

/// A lock file that its holder unlinks before unlocking. The waiters still have the file open, and
/// read from it which job the holder has done. If it is not their job, they queue again on a new
/// file.
class QueueLock final : public FileLock {
 public:
  QueueLock(FolderTree& tree, std::string_view key, std::string_view job, const Context& context)
      : name_(leaf_of(key)), path_(tree.path_of(key)), job_(job) {
    do {
      tree.clear_cache();
      folder_ = tree.make(parent_of(key));
      file_ = Descriptor(
          ::openat(folder_->get(), name_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
      // ENOENT: the last holder has removed the folder, so try again. On any other error go on
      // without the lock, since the job itself will meet that error too.
      if (!file_ && errno != ENOENT) return;
    } while (!file_ || (!acquire(context) && !is_done_));
    if (is_done_) file_ = {};
  }

  ~QueueLock() override {
    if (file_) ::unlinkat(folder_->get(), name_.c_str(), 0);
  }

  [[nodiscard]] bool is_done() const { return is_done_; }

  // The file is unlinked before it is written, so that a kill cannot leave the text for a later
  // process to find.
  void release_as_done() override {
    if (!file_) return;
    const Descriptor file = std::move(file_);
    if (::unlinkat(folder_->get(), name_.c_str(), 0) != 0) return;
    // If this fails, those who wait do the work again.
    [[maybe_unused]] const ssize_t written = ::pwrite(file.get(), job_.data(), job_.size(), 0);
  }

 private:
  // False if the file has been removed by the time that it is locked.
  bool acquire(const Context& context) {
    struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    const Instant began = context.runtime.now();
    for (bool told = false; ::fcntl(file_.get(), F_OFD_SETLK, &whole) != 0;) {
      if (errno != EAGAIN && errno != EACCES) return true;
      if (context.runtime.now() - began > lock_notice_after && !std::exchange(told, true))
        context.notify(fmt::format("waiting for another process, which holds {}", path_));
      context.runtime.sleep(lock_poll_interval, context.stop);
    }

    struct stat held{};
    struct stat named{};
    if (::fstat(file_.get(), &held) == 0 &&
        ::fstatat(folder_->get(), name_.c_str(), &named, AT_SYMLINK_NOFOLLOW) == 0 &&
        held.st_ino == named.st_ino)
      return true;
    std::string text(job_.size() + 1, '\0');
    const ssize_t count = ::pread(file_.get(), text.data(), text.size(), 0);
    is_done_ = count > 0 && text.substr(0, count) == job_;
    return false;
  }

  std::string name_;
  std::string path_;
  std::string job_;
  FolderTree::Handle folder_;
  Descriptor file_;
  bool is_done_ = false;
};

}  // namespace

void FolderCalls::walk(std::string_view folder, Listing listing, const WalkRules& rules,
                       const std::function<bool(const ObjectInfo&)>& visit) {
  posix::walk(tree_, context_, folder, listing, visit, rules);
}

bool FolderCalls::rename(std::string_view from, std::string_view to) {
  const auto source = tree_.find(parent_of(from));
  if (!source) throw TransferStateLost(tree_.path_of(to));
  const auto target = tree_.make(parent_of(to));
  if (::renameat(source->get(), leaf_of(from).c_str(), target->get(), leaf_of(to).c_str()) == 0) {
    if (is_folder_key(from)) tree_.clear_cache();
    return true;
  }
  if (errno == ENOENT) throw TransferStateLost(tree_.path_of(to));
  if (is_folder_key(from) && (errno == ENOTEMPTY || errno == EEXIST)) return false;
  fail_on_name(errno, "write", tree_.path_of(to));
}

bool FolderCalls::link(std::string_view from, std::string_view to) {
  const auto source = tree_.find(parent_of(from));
  struct stat file{};
  if (!source || ::fstatat(source->get(), leaf_of(from).c_str(), &file, AT_SYMLINK_NOFOLLOW) != 0 ||
      file.st_uid != ::geteuid())
    return false;
  const auto target = tree_.make(parent_of(to));
  if (file.st_nlink == 1)
    ::linkat(source->get(), leaf_of(from).c_str(), target->get(), leaf_of(to).c_str(), 0);
  struct stat linked{};
  return ::fstatat(target->get(), leaf_of(to).c_str(), &linked, AT_SYMLINK_NOFOLLOW) == 0 &&
         linked.st_dev == file.st_dev && linked.st_ino == file.st_ino;
}

bool FolderCalls::replace_with_hard_link(std::string_view from, const FileSpec& to,
                                         std::string_view transfer_id) {
  return tree_.with_fresh_handles([&] {
    return posix::replace_with_hard_link(
        tree_, from, to, temporary_prefix(transfer_id) + context_.runtime.random_id());
  });
}

std::vector<ExtendedAttribute> FolderCalls::extended_attributes(std::string_view key) {
  return tree_.with_fresh_handles([&] { return read_extended_attributes(tree_, key); });
}

bool FolderCalls::has_only_inherited_rights(std::string_view key) {
  return posix::has_only_inherited_rights(extended_attributes(key),
                                          [&] { return extended_attributes(parent_of(key)); });
}

void FolderCalls::sync_folders(const std::set<std::string>& folders) {
  for (const std::string& folder : folders) {
    if (const auto handle = tree_.find(folder)) sync_folder(*handle, tree_.path_of(folder));
  }
}

bool FolderCalls::set_readers(std::string_view key, const Attributes& access) {
  constexpr mode_t readers = S_IRGRP | S_IROTH;
  const std::string path = tree_.path_of(key);
  const auto folder = tree_.find(parent_of(key));
  if (!folder) return true;
  const Descriptor file(::openat(folder->get(), leaf_of(key).c_str(),
                                 O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  // EACCES: it is another user's, and private already.
  if (!file && (errno == ENOENT || errno == EACCES)) return true;
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) fail_errno(errno, "look at", path);

  const mode_t wanted = mode_in_group(access, status.st_gid) & readers;
  if (wanted == (status.st_mode & readers)) return true;
  const bool closes = (status.st_mode & readers & ~wanted) != 0;
  if (::fchmod(file.get(), (status.st_mode & S_IRWXU) | wanted) != 0) {
    if (!is_refusal_of_attribute(errno)) fail_errno(errno, "set the mode of", path);
    // A file system with no modes refuses the owner too.
    return !closes || status.st_uid == ::geteuid();
  }
  if (closes) file.sync(path);
  return true;
}

std::optional<std::uint64_t> FolderCalls::free_bytes() {
  struct statvfs status{};
  if (::statvfs(tree_.path_of("").c_str(), &status) != 0 || status.f_blocks == 0)
    return std::nullopt;
  return (::geteuid() == 0 ? status.f_bfree : status.f_bavail) * status.f_frsize;
}

bool FolderCalls::has_provenance(std::string_view key, std::string_view provenance) {
  const Descriptor file = tree_.open_to_read(key, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
  if (!file) return false;
  const std::string expected = provenance_value(file, provenance);
  std::string found(expected.size(), '\0');
  return ::fgetxattr(file.get(), provenance_attribute, found.data(), found.size()) > 0 &&
         found == expected;
}

void FolderCalls::refuse_link_to_itself(std::string_view key, const std::string& target) {
  const auto folder = tree_.find(parent_of(key));
  struct stat present{};
  struct stat pointed_to{};
  if (folder &&
      ::fstatat(folder->get(), leaf_of(key).c_str(), &present, AT_SYMLINK_NOFOLLOW) == 0 &&
      present.st_nlink == 1 && ::fstatat(folder->get(), target.c_str(), &pointed_to, 0) == 0 &&
      present.st_dev == pointed_to.st_dev && present.st_ino == pointed_to.st_ino) {
    fail(ErrorKind::conflict,
         "cannot replace {} with a link to itself; move it away, or name another destination",
         tree_.path_of(key));
  }
}

std::unique_ptr<FileLock> FolderCalls::lock(std::string_view key, std::string_view job) {
  auto lock = std::make_unique<QueueLock>(tree_, key, job, context_);
  return lock->is_done() ? nullptr : std::move(lock);
}

bool FolderCalls::create_unsynced(std::string_view key, std::string_view bytes) {
  return create_if_absent(tree_, key, bytes, Durability::unsynced, context_);
}

void set_provenance(const Descriptor& file, std::string_view provenance) {
  const std::string value = provenance_value(file, provenance);
  ::fsetxattr(file.get(), provenance_attribute, value.data(), value.size(), 0);
}

}  // namespace railyard::posix

#include "store/posix/posix_store.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <thread>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/hash.hpp"
#include "store/posix/acl.hpp"
#include "store/posix/atomic_create.hpp"
#include "store/posix/file_output.hpp"
#include "store/posix/folder_calls.hpp"
#include "store/posix/name_error.hpp"
#include "store/posix/posix_transfer_calls.hpp"
#include "store/posix/posix_writer.hpp"
#include "store/posix/unseen_writes.hpp"
#include "store/posix/walk.hpp"

namespace railyard::posix {
namespace {

class PosixReader final : public Reader {
 public:
  PosixReader(Descriptor file, std::string path, Fingerprint expected, FileSystemKind kind)
      : file_(std::move(file)),
        path_(std::move(path)),
        expected_(std::move(expected)),
        kind_(kind) {}

  void read(std::uint64_t offset, std::span<char> buffer) override {
    try {
      if (file_.read_at(offset, buffer, path_) != buffer.size()) fail_changed(path_);
    } catch (const StaleHandle&) {
      fail_changed(path_);
    } catch (const Error&) {
      validate();  // A folder or a FIFO may have taken the file's place.
      throw;
    }
    validate();
  }

  bool is_hole(std::uint64_t offset, std::uint64_t length) override {
    const off_t data = ::lseek(file_.get(), static_cast<off_t>(offset), SEEK_DATA);
    const bool hole =
        (data < 0 ? errno == ENXIO : static_cast<std::uint64_t>(data) >= offset + length) &&
        (FileSystemKind(file_).has_sound_holes() || reads_as_zeros(offset, length));
    validate();
    return hole;
  }

  bool may_change_unseen() override { return posix::may_change_unseen(file_); }

 private:
  bool reads_as_zeros(std::uint64_t offset, std::uint64_t length) {
    std::string window(std::min(length, mib), '\0');
    for (std::uint64_t done = 0; done < length; done += window.size()) {
      window.resize(std::min<std::uint64_t>(window.size(), length - done));
      read(offset + done, window);
      if (!is_all_zeros(window)) return false;
    }
    return true;
  }

  // Call this after the read, since a write changes the times before it changes the bytes.
  void validate() const try {
    // Only a source has a tag. What a container holds is checked by its hashes.
    if (!kind_.is_local() && !expected_.tag.empty()) refresh_status(file_.get(), "", 0);
    const struct stat status = status_of(file_, path_);
    const Fingerprint found = fingerprint_of(status);
    if (!S_ISREG(status.st_mode) || found.size != expected_.size ||
        (!expected_.tag.empty() && found.tag != expected_.tag)) {
      fail_changed(path_);
    }
  } catch (const StaleHandle&) {
    fail_changed(path_);
  }

  Descriptor file_;
  std::string path_;
  Fingerprint expected_;
  FileSystemKind kind_;
};

class PosixStore final : public Store {
 public:
  PosixStore(std::string root, const Context& context, SharedWith group)
      : tree_(std::move(root), group), context_(context) {}

  [[nodiscard]] StoreTraits traits() const override {
    // Threads mostly wait, for a disk or for a file system's servers.
    static const auto concurrency =
        std::clamp<std::size_t>(4UL * std::thread::hardware_concurrency(), 4, 32);
    return {.file_system = true, .concurrency = concurrency};
  }

  [[nodiscard]] std::string url(std::string_view key) const override { return tree_.path_of(key); }

  [[nodiscard]] std::optional<std::string> validate_key(std::string_view key) const override {
    return validate_relative_path(key);
  }

  FileSystemCalls* file_system_calls() override { return &calls_; }
  TransferCalls& transfer_calls() override { return transfer_calls_; }

  std::optional<ObjectInfo> stat(std::string_view key, bool follow_link) override {
    return tree_.with_fresh_handles([&]() -> std::optional<ObjectInfo> {
      const Descriptor file = tree_.open_to_read(key, O_PATH | (follow_link ? 0 : O_NOFOLLOW));
      if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
      if (!file) fail_on_name(errno, "look at", url(key));
      if (!tree_.kind().is_local()) refresh_status(file.get(), "", 0);
      const struct stat status = status_of(file, url(key));
      auto info = describe(tree_, key, status, file.get(), "");
      if (!info) {
        fail(ErrorKind::invalid, "{} is a socket, a FIFO or a device; name a file or a folder",
             url(key));
      }
      // Only a transfer's source is examined with follow_link.
      if (follow_link) {
        require_sound_size(status, url(key));
        info->attributes.mode = mode_without_acl(info->attributes.mode, url(key), file.get(), "");
      }
      return info;
    });
  }

  void list(std::string_view folder, Listing listing, const Visitor& visit) override {
    walk(tree_, context_, folder, listing, visit);
  }

  std::unique_ptr<Reader> open(std::string_view key, const Fingerprint& expected) override {
    // O_NONBLOCK, so that the open does not hang if a FIFO has replaced the file.
    return tree_.with_fresh_handles([&] {
      Descriptor file = tree_.open_newest(key, O_RDONLY | O_NONBLOCK);
      if (!file) fail_errno(errno == ENOTDIR ? ENOENT : errno, "read", url(key));
      return std::make_unique<PosixReader>(std::move(file), url(key), expected, tree_.kind());
    });
  }

  std::optional<std::string> get(std::string_view key) override {
    return tree_.with_fresh_handles([&]() -> std::optional<std::string> {
      throw_if_stopped(context_.stop);
      const std::string path = url(key);
      const Descriptor file = tree_.open_newest(key, O_RDONLY | O_NONBLOCK);
      if (!file && errno == ENOENT) return std::nullopt;
      if (!file) fail_errno(errno, "read", path);
      // FUSE may keep the size of the file that this one has replaced.
      if (tree_.kind().is_fuse()) refresh_status(file.get(), "", 0);
      const auto size = static_cast<std::uint64_t>(status_of(file, path).st_size);
      if (size > max_frame_bytes) fail_damaged(path, "it is far too large");
      std::string bytes(size, '\0');
      bytes.resize(file.read_at(0, bytes, path));
      return bytes;
    });
  }

  bool create(std::string_view key, std::string_view bytes) override {
    return create_if_absent(tree_, key, bytes, Durability::synced, context_);
  }

  void put_unsynced(std::string_view key, std::string_view bytes) override {
    tree_.with_fresh_handles([&] {
      const std::string path = url(key);
      const std::string temporary = ".new-" + context_.runtime.random_id();
      const auto folder = tree_.make_announced(parent_of(key));
      Descriptor output =
          create_temporary(*folder, temporary, {.size = bytes.size()}, tree_.group(), path);
      try {
        output.write_at(0, bytes, path);
        output.close(path);
        rename_into_place(*folder, temporary, key, path);
      } catch (const Error&) {
        ::unlinkat(folder->get(), temporary.c_str(), 0);
        throw;
      }
      tree_.announce_change(*folder);
    });
  }

  std::unique_ptr<Writer> writer(std::string_view transfer_id) override {
    return std::make_unique<PosixWriter>(tree_, parallel_writes_, context_, transfer_id);
  }

  void remove(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) tree_.with_fresh_handles([&] { remove_once(key); });
  }

 private:
  void remove_once(const std::string& key) {
    const bool is_folder = is_folder_key(key);
    const auto unlink = [&] {
      if (key.empty()) return ::rmdir(url(key).c_str()) == 0 ? 0 : errno;
      const auto folder = tree_.find(parent_of(key));
      const int flags = is_folder ? AT_REMOVEDIR : 0;
      return !folder || ::unlinkat(folder->get(), leaf_of(key).c_str(), flags) == 0 ? 0 : errno;
    };
    int code = unlink();
    if (code == ENOENT && !tree_.kind().is_local() && tree_.open_newest(key, O_PATH | O_NOFOLLOW))
      code = unlink();
    if (code != 0 && code != ENOENT) fail_errno(code, "remove", url(key));
    if (is_folder) tree_.clear_cache();
  }

  FolderTree tree_;
  ParallelWrites parallel_writes_;
  const Context& context_;
  FolderCalls calls_{tree_, context_};
  PosixTransferCalls transfer_calls_{*this, tree_, context_};
};

}  // namespace

bool is_on_local_disk(std::string path) { return FileSystemKind(std::move(path)).is_local(); }

std::unique_ptr<Store> open_store(std::string root, const Context& context, SharedWith group) {
  return std::make_unique<PosixStore>(std::move(root), context, group);
}

}  // namespace railyard::posix

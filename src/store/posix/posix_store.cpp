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
#include "store/posix/file_output.hpp"
#include "store/posix/folder_calls.hpp"
#include "store/posix/posix_writer.hpp"
#include "store/posix/unseen_writes.hpp"
#include "store/posix/walk.hpp"

namespace railyard::posix {
namespace {

struct stat status_of(const Descriptor& file, std::string_view path) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail_on_handle(errno, "look at", path);
  return status;
}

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

  std::optional<ObjectInfo> stat(std::string_view key, bool follow_link) override {
    return tree_.with_fresh_handles([&] { return stat_once(key, follow_link); });
  }

  std::optional<ObjectInfo> stat_once(std::string_view key, bool follow_link) {
    const Descriptor file = tree_.open_to_read(key, O_PATH | (follow_link ? 0 : O_NOFOLLOW));
    if (!file && (errno == ENOENT || errno == ENOTDIR)) return std::nullopt;
    if (!file) fail_errno(errno, "look at", url(key));
    if (!tree_.kind().is_local()) refresh_status(file.get(), "", 0);
    auto info = describe(tree_, key, status_of(file, url(key)), file.get(), "");
    if (!info) {
      fail(ErrorKind::invalid, "{} is a socket, a FIFO or a device; name a file or a folder",
           url(key));
    }
    // Only a transfer's source is examined with follow_link, and only a source's ACL matters.
    if (follow_link)
      info->attributes.mode = mode_without_acl(info->attributes.mode, url(key), file.get(), "");
    return info;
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
    return tree_.with_fresh_handles([&] { return get_once(key); });
  }

  std::optional<std::string> get_once(std::string_view key) {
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
  }

  bool create(std::string_view key, std::string_view bytes) override {
    return tree_.with_fresh_handles([&] { return create_once(key, bytes); });
  }

  // O_EXCL would expose the file before its content, so the file is written in a temporary folder,
  // which is then renamed. On every file system, that fails if the target folder is not empty.
  bool create_once(std::string_view key, std::string_view bytes) {
    throw_if_stopped(context_.stop);
    const std::string_view folder = parent_of(key);
    const std::string_view above = parent_of(folder);
    const std::string path = url(key);
    const std::string staged = fmt::format("{}.new-{}/", above, context_.runtime.random_id());
    const std::string staged_file = staged + leaf_of(key);

    tree_.clear_cache();
    const auto parent = tree_.make(above);
    int refusal = 0;
    try {
      Descriptor output = create_temporary(*tree_.make(staged), leaf_of(key),
                                           {.size = bytes.size()}, tree_.group(), path);
      output.write_at(0, bytes, path);
      output.sync(path);
      output.close(path);
      tree_.sync(staged);
      if (::renameat(parent->get(), leaf_of(staged).c_str(), parent->get(),
                     leaf_of(folder).c_str()) != 0) {
        refusal = errno;
      }
    } catch (const Error&) {
      remove({staged_file, staged});
      throw;
    }
    if (refusal != 0) {
      remove({staged_file, staged});
      if (refusal == ENOTEMPTY || refusal == EEXIST) return false;
      fail_errno(refusal, "create", path);
    }

    try {
      sync_up_from(above);
    } catch (const Error& error) {
      fail(ErrorKind::outcome_unknown, "{} was written, but whether it lasts is unknown: {}", path,
           error.what());
    }
    return true;
  }

  void put_unsynced(std::string_view key, std::string_view bytes) override {
    tree_.with_fresh_handles([&] { put_once(key, bytes); });
  }

  void put_once(std::string_view key, std::string_view bytes) {
    const std::string path = url(key);
    const std::string temporary = ".new-" + context_.runtime.random_id();
    const auto folder = tree_.make(parent_of(key));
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
  }

  std::unique_ptr<Writer> writer(std::string_view transfer_id) override {
    return std::make_unique<PosixWriter>(tree_, write_locks_, context_, transfer_id);
  }

  std::string begin_upload(const FileSpec& file, std::string_view transfer_id) override {
    return tree_.with_fresh_handles([&] { return begin_once(file, transfer_id); });
  }

  std::string begin_once(const FileSpec& file, std::string_view transfer_id) {
    const std::string path = url(file.key);
    const std::string name = temporary_prefix(transfer_id) + context_.runtime.random_id();
    FileSpec unfinished = file;
    unfinished.read_only = false;
    Descriptor output =
        create_temporary(*tree_.make(parent_of(file.key)), name, unfinished, tree_.group(), path);
    const std::string upload = encode(UploadHandle{name, status_of(output, path).st_ino});
    try {
      set_size(output, file.size, path);
      output.sync(path);
      output.close(path);
    } catch (const Error&) {
      abort_upload(file.key, upload);
      throw;
    }
    return upload;
  }

  void finish_upload(const FileSpec& file, std::string_view upload,
                     const std::vector<std::string>& /*parts*/,
                     std::string_view transfer_id) override {
    tree_.with_fresh_handles([&] { finish_once(file, upload, transfer_id); });
  }

  void finish_once(const FileSpec& file, std::string_view upload, std::string_view transfer_id) {
    const std::string path = url(file.key);
    const UploadHandle handle = UploadHandle::parse(upload, path);
    const auto folder = tree_.make(parent_of(file.key));
    Descriptor output = tree_.open_in(*folder, parent_of(file.key), handle.name, O_RDONLY);
    if (!output && errno != ENOENT) fail_errno(errno, "open", path);
    if (output) {
      const struct stat status = status_of(output, path);
      if (static_cast<std::uint64_t>(status.st_size) != file.size) throw TransferStateLost(path);
      apply_attributes(output, file, path);
      if (file.read_only && ::fchmod(output.get(), status.st_mode & 0555) != 0 &&
          !is_refusal_of_attribute(errno))
        fail_errno(errno, "set the mode of", path);
      output.sync(path);
      output.close(path);
    }

    const std::string name = leaf_of(file.key);
    if (::renameat(folder->get(), handle.name.c_str(), folder->get(), name.c_str()) != 0) {
      if (errno != ENOENT) fail_errno(errno, "write", path);
      if (!upload_completed(file, upload, transfer_id)) throw TransferStateLost(path);
      return;
    }
    if (tree_.kind().is_fuse()) keep_time(*folder, file);
    sync_up_from(parent_of(file.key));
  }

  void abort_upload(std::string_view key, std::string_view upload) override {
    remove({staging_key(key, upload).value()});
  }

  [[nodiscard]] std::optional<std::string> staging_key(std::string_view key,
                                                       std::string_view upload) const override {
    return std::string(parent_of(key)) + UploadHandle::parse(upload, url(key)).name;
  }

  // An older file may well have the same size and time, but not the upload's inode.
  bool upload_completed(const FileSpec& file, std::string_view upload,
                        std::string_view /*transfer_id*/) override {
    const std::string path = url(file.key);
    const Descriptor found = tree_.open_newest(file.key, O_PATH | O_NOFOLLOW);
    if (!found) return false;
    if (!tree_.kind().is_local()) refresh_status(found.get(), "", 0);
    const struct stat status = status_of(found, path);
    if (status.st_ino != UploadHandle::parse(upload, path).inode ||
        static_cast<std::uint64_t>(status.st_size) != file.size) {
      return false;
    }
    // The process that renamed the file may have died before it synced the name.
    sync_up_from(parent_of(file.key));
    return true;
  }

  bool is_written(const FileSpec& file, std::string_view /*transfer_id*/) override {
    const auto found = stat(file.key, false);
    if (!found || found->type != file.type || found->link_target != file.link_target) return false;
    if (file.type != FileType::file) return true;
    if (found->fingerprint.size != file.size) return false;
    if (!file.attributes || file.attributes->modified_ns == Attributes::unknown_time) return true;
    // Some file systems keep whole seconds only.
    const std::int64_t lost = file.attributes->modified_ns - found->attributes.modified_ns;
    const bool coarse = found->attributes.modified_ns % Duration(1s).count() == 0;
    return lost == 0 || (coarse && lost > 0 && Duration(lost) < 1s);
  }

  void set_dir_attributes(const FileSpec& folder) override {
    if (const auto handle = tree_.find(folder.key)) {
      apply_attributes(*handle, folder, url(folder.key));
    }
  }

  void remove_temp_files(std::string_view folder, std::string_view transfer_id) override {
    Descriptor handle = tree_.open_to_read(folder, O_RDONLY | O_DIRECTORY);
    if (!handle && errno == ENOENT) return;
    const std::string prefix = temporary_prefix(transfer_id);
    std::vector<std::string> leftovers;
    read_folder(std::move(handle), url(folder), [&](std::string_view name, unsigned char) {
      if (name.starts_with(prefix)) leftovers.push_back(std::string(folder).append(name));
    });
    remove(leftovers);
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

  void sync_up_from(std::string_view folder) {
    for (; !folder.empty(); folder = parent_of(folder)) tree_.sync(folder);
    tree_.sync("");
  }

  FolderTree tree_;
  PosixWriter::FileWriteLocks write_locks_;
  const Context& context_;
  FolderCalls calls_{tree_, context_};
};

}  // namespace

bool is_on_local_disk(std::string path) { return FileSystemKind(std::move(path)).is_local(); }

std::unique_ptr<Store> open_store(std::string root, const Context& context, SharedWith group) {
  return std::make_unique<PosixStore>(std::move(root), context, group);
}

}  // namespace railyard::posix

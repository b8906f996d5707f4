#include "store/posix/posix_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "base/error.hpp"
#include "store/file_refusal.hpp"
#include "store/posix/archive.hpp"
#include "store/posix/file_output.hpp"
#include "store/posix/folder_calls.hpp"
#include "store/posix/name_error.hpp"

namespace railyard::posix {
namespace {

// Up to this many files get an fsync each. syncfs also waits for every other program's writes, so
// it pays only for many files.
constexpr std::size_t max_synced_singly = 16;
constexpr std::uint64_t max_small_file_bytes = mib;

// Null if the process's writers keep too many files open already for an fsync each.
std::shared_ptr<const void> permit_to_keep_open() {
  constexpr int max_permits = 256;
  static std::atomic<int> permits = 0;
  std::shared_ptr<const void> permit(&permits, [](const void*) { --permits; });
  return ++permits <= max_permits ? permit : nullptr;
}

}  // namespace

PosixWriter::PosixWriter(FolderTree& tree, ParallelWrites& parallel_writes, const Context& context,
                         std::string_view transfer_id)
    : tree_(tree),
      parallel_writes_(parallel_writes),
      context_(context),
      prefix_(fmt::format("{}{:016x}-", temporary_prefix(transfer_id), context.runtime.random())) {}

PosixWriter::~PosixWriter() {
  try {
    for (const PendingRename& file : pending_renames_) {
      const auto folder = tree_.find(parent_of(file.key));
      if (folder) ::unlinkat(folder->get(), file.temporary.c_str(), 0);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run removes them.
  }
}

void PosixWriter::put(const FileSpec& file, Payload& payload) {
  tree_.with_fresh_handles(
      [&] { file.type == FileType::folder ? put_folder(file) : put_file(file, payload); });
}

void PosixWriter::put_file(const FileSpec& file, Payload& payload) {
  const auto folder = tree_.make(parent_of(file.key));
  touch(parent_of(file.key), folder);
  const std::string path = tree_.path_of(file.key);
  const std::string temporary = prefix_ + std::to_string(count_++);
  try {
    if (file.type == FileType::link) {
      put_link(file, *folder, temporary);
    } else {
      Descriptor output = create_temporary(*folder, temporary, file, tree_.group(), path);
      if (file.attributes && file.attributes->sparse) set_size(output, file.size, path);
      write_payload(context_, output, file, 0, payload, path);
      apply_attributes(output, file, path);
      close_or_defer(std::move(output), file, path);
    }
  } catch (...) {
    ::unlinkat(folder->get(), temporary.c_str(), 0);
    throw;
  }
  const std::lock_guard lock(mutex_);
  pending_renames_.push_back({file.key, temporary, file.attributes});
}

void PosixWriter::put_folder(const FileSpec& folder) {
  const auto parent = folder.key.empty() ? nullptr : tree_.make(parent_of(folder.key));
  const mode_t mode = creation_mode(folder, parent.get());
  const auto handle = tree_.make(folder.key, mode);
  touch(folder.key, handle);

  struct stat status{};
  if (!folder.attributes || tree_.group() || ::fstat(handle->get(), &status) != 0) return;
  if (folder.archive && folder.attributes->mode != Attributes::unknown)
    return limit_to_source(*handle, folder, tree_.path_of(folder.key));
  // Correct the mode: another thread may have made the folder first, as a file's parent and so too
  // open, or an earlier restore may have left it read-only. set_dir_attributes() sets the final
  // mode.
  const mode_t wanted = (status.st_mode & (mode | 07000)) | (folder.exact_mode ? 0700 : 0);
  if (wanted != (status.st_mode & 07777)) ::fchmod(handle->get(), wanted);
}

void PosixWriter::put_link(const FileSpec& link, const Descriptor& folder,
                           const std::string& temporary) {
  FolderCalls(tree_, context_).refuse_link_to_itself(link.key, link.link_target);
  if (::symlinkat(link.link_target.c_str(), folder.get(), temporary.c_str()) != 0) {
    fail_on_name(errno, "create the link", tree_.path_of(link.key));
  }
  if (link.archive) set_owner_of_link(folder, temporary, link, tree_.path_of(link.key));
  if (link.attributes) {
    // Not every file system keeps a link's time.
    ::utimensat(folder.get(), temporary.c_str(), times_of(*link.attributes).data(),
                AT_SYMLINK_NOFOLLOW);
  }
}

void PosixWriter::sync_existing(const FileSpec& file) {
  const auto folder = tree_.make(parent_of(file.key));
  touch(parent_of(file.key), folder);
  const std::string path = tree_.path_of(file.key);
  Descriptor kept(::openat(folder->get(), leaf_of(file.key).c_str(),
                           O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  if (!kept && errno == ENOENT) throw TransferStateLost(path);
  if (!kept) fail_errno(errno, "open", path);
  apply_attributes(kept, file, path);
  close_or_defer(std::move(kept), file, path);
}

std::string PosixWriter::put_part(const FileSpec& file, std::string_view upload, Part part,
                                  Payload& payload) {
  tree_.with_fresh_handles([&] { write_part(file, upload, part, payload); });
  return {};
}

void PosixWriter::write_part(const FileSpec& file, std::string_view upload, Part part,
                             Payload& payload) {
  const std::string path = tree_.path_of(file.key);
  check_size_limit(file.size, path);
  const auto folder = tree_.make(parent_of(file.key));
  const std::string temporary = UploadHandle::parse(upload, path).name;
  // No O_CREAT: a late worker would make a file with one part and holes for the rest.
  Descriptor output = tree_.open_in(*folder, parent_of(file.key), temporary, O_RDWR);
  // EACCES: the worker that was finishing the upload has made the file read-only, and may have died
  // before the rename.
  if (!output && (errno == ENOENT || errno == EACCES)) {
    // If the upload was completed, the worker that did so may have died before it synced the name.
    touch(parent_of(file.key), folder);
    throw TransferStateLost(path);
  }
  if (!output) fail_errno(errno, "open", path);
  const FileSystemKind kind(output);
  // Bytes that land after the upload is finished are the right ones, but change the file's time. So
  // do the first bytes of a part that then fails.
  const auto set_attributes_if_late = [&] {
    if (::faccessat(folder->get(), temporary.c_str(), F_OK, 0) != 0 && errno == ENOENT)
      apply_attributes(output, file, path);
  };
  try {
    write_payload(context_, output, file, part.offset, payload, path,
                  kind.is_local() ? &parallel_writes_ : nullptr);
  } catch (const Error&) {
    set_attributes_if_late();
    throw;
  }
  set_attributes_if_late();
  const auto offset = static_cast<off_t>(part.offset);
  const auto length = static_cast<off_t>(payload.size());
  if (part.is_audited && kind.has_sound_range_sync()) {
    // This waits for the part's own pages and reports their errors, but leaves the journal and the
    // disk's cache to the one fsync of finish_upload().
    constexpr unsigned write_and_wait =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    if (::sync_file_range(output.get(), offset, length, write_and_wait) != 0)
      fail_errno(errno, "sync", path);
  } else {
    output.sync(path);
  }
  // A version's files are seldom read soon, and would push the job's own out of the page cache.
  if (file.read_only) ::posix_fadvise(output.get(), offset, length, POSIX_FADV_DONTNEED);
  output.close(path);
}

void PosixWriter::touch(std::string_view folder, const FolderTree::Handle& handle) {
  const std::lock_guard lock(mutex_);
  // Do not test `touched_` here: a folder above one that was written in may be on another file
  // system.
  if (!written_in_.emplace(folder).second) return;
  for (std::string_view above = folder; touched_.emplace(above).second;) above = parent_of(above);

  struct stat status{};
  if (::fstat(handle->get(), &status) != 0) fail_errno(errno, "look at", tree_.path_of(folder));
  if (!file_systems_.contains(status.st_dev)) {
    Descriptor own(::openat(handle->get(), ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!own) fail_errno(errno, "open the folder", tree_.path_of(folder));
    may_sync_all_ = may_sync_all_ && FileSystemKind(own).has_sound_syncfs();
    file_systems_.emplace(status.st_dev, std::move(own));
  }
}

void PosixWriter::close_or_defer(Descriptor output, const FileSpec& file, std::string_view path) {
  bool sync_now = true;
  if (file.size <= max_small_file_bytes) {
    const std::lock_guard lock(mutex_);
    const bool has_room = may_sync_all_ && unsynced_.size() < max_synced_singly;
    if (auto permit = has_room ? permit_to_keep_open() : nullptr) {
      descriptor_permits_.push_back(std::move(permit));
      unsynced_.emplace_back(std::move(output), path);
      return;
    }
    sync_now = !may_sync_all_;
    must_sync_all_ = must_sync_all_ || may_sync_all_;
  }
  if (sync_now) output.sync(path);
  output.close(path);
}

void PosixWriter::sync_file_systems() {
  for (const auto& [device, folder] : file_systems_) {
    if (::syncfs(folder.get()) != 0) fail_errno(errno, "sync", tree_.path_of(""));
  }
}

void PosixWriter::flush() try {
  for (auto& [output, path] : std::exchange(unsynced_, {})) {
    if (!must_sync_all_) output.sync(path);
    output.close(path);
  }
  descriptor_permits_.clear();
  if (std::exchange(must_sync_all_, false)) sync_file_systems();

  for (; !pending_renames_.empty(); pending_renames_.pop_back()) {
    const PendingRename& file = pending_renames_.back();
    const auto folder = tree_.make(parent_of(file.key));
    const auto refusal = catch_refusal(true, [&] {
      rename_into_place(*folder, file.temporary, file.key, tree_.path_of(file.key));
    });
    if (refusal) {
      ::unlinkat(folder->get(), file.temporary.c_str(), 0);
      std::string key = file.key;
      pending_renames_.pop_back();
      throw RenameRefused(*refusal, std::move(key));
    }
    if (tree_.kind().is_fuse())
      keep_time(*folder, {.key = file.key, .attributes = file.attributes});
  }

  if (may_sync_all_ && touched_.size() > max_synced_singly) {
    sync_file_systems();
  } else {
    for (const std::string& folder : touched_) tree_.sync(folder);
  }
  touched_.clear();
  written_in_.clear();
} catch (const StaleHandle&) {
  // Another node has removed what was written.
  tree_.clear_cache();
  throw TransferStateLost(tree_.path_of(""));
}

}  // namespace railyard::posix

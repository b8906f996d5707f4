#include "front/hdf5/stored_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "fs/internal.hpp"
#include "railyard/text.hpp"

namespace railyard::hdf5 {

StoredFile::StoredFile(places::Place place, int flags)
    : place_(std::move(place)),
      process_(::getpid()),
      files_(places::connect_to(place_, (flags & O_ACCMODE) == O_RDONLY, (flags & O_CREAT) != 0)),
      file_(open(flags)),
      size_(file_.status().bytes) {
  if ((flags & O_ACCMODE) != O_RDONLY) internal::commit_only_if_unchanged(file_);
}

StoredFile::Identity StoredFile::identity_of(const File& file) {
  return {file.status().id, internal::revision(file)};
}

// Truncating on open replaces the file with a new one, so two writers' bytes are never mixed.
File StoredFile::open(int flags) {
  const std::string& path = place_.path;
  const auto old = files_.status(path);
  if ((flags & O_CREAT) == 0 || (old && (flags & (O_TRUNC | O_EXCL)) == 0)) {
    File file = files_.open(path, flags & O_ACCMODE);
    known_ = identity_of(file);
    return file;
  }
  if (old && old->type == FileType::folder) refuse(EISDIR, "it is a folder", "give another name");
  StatusChange kept;
  if (old && old->type == FileType::file && (flags & O_EXCL) == 0) {
    kept = {old->mode, old->owner, old->group};
    files_.remove_file(path);
  }
  places::make_folders_above(files_, path);
  is_dirty_ = true;
  return files_.open(path, O_RDWR | O_CREAT | O_EXCL, kept);
}

std::size_t StoredFile::read(std::uint64_t offset, std::span<char> buffer) {
  std::size_t count = 0;
  poison_on_failure([&] {
    if (is_dirty_) require_own_process();
    count = file_.read(offset, buffer);
    // The connection switches to a later commit if the old bytes were freed, so check for a change.
    if (!is_dirty_) require_unchanged(identity_of(file_));
  });
  return count;
}

void StoredFile::write(std::uint64_t offset, std::string_view bytes) {
  poison_on_failure([&] {
    require_own_process();
    is_dirty_ = true;
    file_.write(offset, bytes);
    size_ = std::max<std::uint64_t>(size_, offset + bytes.size());
  });
}

void StoredFile::resize(std::uint64_t bytes) {
  if (bytes == size_) return;
  poison_on_failure([&] {
    require_own_process();
    is_dirty_ = true;
    file_.truncate(bytes);
    size_ = bytes;
  });
}

void StoredFile::commit() {
  if (!is_dirty_) return;
  if (is_poisoned_) {
    refuse(EIO, "an earlier call failed, so it stays as of its last flush",
           "open it again, and repeat what came after");
  }
  require_own_process();
  known_.reset();
  try {
    files_.commit();
  } catch (const FileError&) {
    // commit() reports a conflict only once, so a second call must not appear to succeed.
    is_poisoned_ = true;
    throw;
  }
  known_ = identity_of(file_);
  is_dirty_ = false;
}

void StoredFile::require_unchanged(const Identity& now) const {
  if (!known_ || now == *known_) return;
  refuse(ESTALE, "another process has changed, moved or removed it",
         "open it again, and let one process write it at a time");
}

// A forked child lacks the writes that its parent has not committed.
void StoredFile::require_own_process() const {
  if (::getpid() == process_) return;
  refuse(EBADF, "it was open for writing when this process was forked",
         "close it before the fork, or leave it to the parent");
}

void StoredFile::poison_on_failure(const std::function<void()>& step) {
  try {
    step();
  } catch (...) {
    is_poisoned_ = true;
    throw;
  }
}

void StoredFile::refuse(int code, std::string_view cause, std::string_view advice) const {
  std::string message = printable(place_.container + '/' + place_.path);
  throw FileError(ErrorKind::failed, message.append(": ").append(cause).append("; ").append(advice),
                  code);
}

}  // namespace railyard::hdf5

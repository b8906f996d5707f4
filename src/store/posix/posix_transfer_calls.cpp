#include "store/posix/posix_transfer_calls.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "store/posix/file_output.hpp"
#include "store/posix/folder_calls.hpp"
#include "store/posix/name_error.hpp"
#include "store/posix/walk.hpp"

namespace railyard::posix {

std::string PosixTransferCalls::begin_upload(const FileSpec& file, std::string_view transfer_id) {
  return tree_.with_fresh_handles([&] {
    const std::string path = tree_.path_of(file.key);
    const std::string name = temporary_prefix(transfer_id) + context_.runtime.random_id();
    FileSpec unfinished = file;
    unfinished.read_only = false;
    Descriptor output =
        create_temporary(*tree_.make(parent_of(file.key)), name, unfinished, tree_.group(), path);
    std::string upload = encode(UploadHandle{name, status_of(output, path).st_ino});
    try {
      set_size(output, file.size, path);
      output.sync(path);
      output.close(path);
    } catch (const Error&) {
      abort_upload(file.key, upload);
      throw;
    }
    return upload;
  });
}

void PosixTransferCalls::finish_upload(const FileSpec& file, std::string_view upload,
                                       const std::vector<std::string>& /*parts*/,
                                       std::string_view transfer_id) {
  tree_.with_fresh_handles([&] {
    const std::string path = tree_.path_of(file.key);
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
      if (errno != ENOENT) fail_on_name(errno, "write", path);
      if (!upload_completed(file, upload, transfer_id)) throw TransferStateLost(path);
      return;
    }
    if (tree_.kind().is_fuse()) keep_time(*folder, file);
    tree_.sync_up_from(parent_of(file.key));
  });
}

void PosixTransferCalls::abort_upload(std::string_view key, std::string_view upload) {
  store_.remove({staging_key(key, upload).value()});
}

std::optional<std::string> PosixTransferCalls::staging_key(std::string_view key,
                                                           std::string_view upload) const {
  return std::string(parent_of(key)) + UploadHandle::parse(upload, tree_.path_of(key)).name;
}

// An older file may well have the same size and time, but not the upload's inode.
bool PosixTransferCalls::upload_completed(const FileSpec& file, std::string_view upload,
                                          std::string_view /*transfer_id*/) {
  const std::string path = tree_.path_of(file.key);
  const Descriptor found = tree_.open_newest(file.key, O_PATH | O_NOFOLLOW);
  if (!found) return false;
  if (!tree_.kind().is_local()) refresh_status(found.get(), "", 0);
  const struct stat status = status_of(found, path);
  if (status.st_ino != UploadHandle::parse(upload, path).inode ||
      static_cast<std::uint64_t>(status.st_size) != file.size) {
    return false;
  }
  // The process that renamed the file may have died before it synced the name.
  tree_.sync_up_from(parent_of(file.key));
  return true;
}

bool PosixTransferCalls::is_written(const FileSpec& file, std::string_view /*transfer_id*/) {
  const auto found = store_.stat(file.key, false);
  if (!found || found->type != file.type || found->link_target != file.link_target) return false;
  if (file.type != FileType::file) return true;
  if (found->fingerprint.size != file.size) return false;
  if (!file.attributes || file.attributes->modified_ns == Attributes::unknown_time) return true;
  // Some file systems keep whole seconds only.
  const std::int64_t lost = file.attributes->modified_ns - found->attributes.modified_ns;
  const bool coarse = found->attributes.modified_ns % Duration(1s).count() == 0;
  return lost == 0 || (coarse && lost > 0 && Duration(lost) < 1s);
}

void PosixTransferCalls::set_dir_attributes(const FileSpec& folder) {
  if (const auto handle = tree_.find(folder.key)) {
    apply_attributes(*handle, folder, tree_.path_of(folder.key));
  }
}

void PosixTransferCalls::remove_temp_files(std::string_view folder, std::string_view transfer_id) {
  Descriptor handle = tree_.open_to_read(folder, O_RDONLY | O_DIRECTORY);
  if (!handle && errno == ENOENT) return;
  if (!handle && errno == EINVAL) fail_on_name(errno, "list", tree_.path_of(folder));
  const std::string prefix = temporary_prefix(transfer_id);
  std::vector<std::string> leftovers;
  read_folder(std::move(handle), tree_.path_of(folder), [&](std::string_view name, unsigned char) {
    if (name.starts_with(prefix)) leftovers.push_back(std::string(folder).append(name));
  });
  store_.remove(leftovers);
}

}  // namespace railyard::posix

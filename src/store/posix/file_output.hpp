#pragma once

#include <sys/stat.h>

#include <array>
#include <string>

#include "base/descriptor.hpp"
#include "io/context.hpp"
#include "store/posix/group_access.hpp"
#include "store/posix/parallel_writes.hpp"
#include "store/store.hpp"

// The steps of writing one file, shared by whole-file writes and uploads in parts.
namespace railyard::posix {

/// What the names of a transfer's temporary files start with.
std::string temporary_prefix(std::string_view transfer_id);

/// The mode to create a file or a folder with, before the umask. It depends on the group that it
/// will get from its `parent`, which may be null for a root.
mode_t creation_mode(const FileSpec& file, const Descriptor* parent);

/// Creates a new, empty file. Throws if `file` would pass the process's file-size limit, since the
/// kernel would answer that with a signal.
Descriptor create_temporary(const Descriptor& folder, const std::string& name, const FileSpec& file,
                            SharedWith group, std::string_view path);

void check_size_limit(std::uint64_t size, std::string_view path);
void set_size(const Descriptor& output, std::uint64_t size, std::string_view path);

/// Writes the payload at an offset. In a sparse file, pages of zeros are left unwritten. The writes
/// go through `parallel`, unless it is null.
void write_payload(const Context& context, const Descriptor& output, const FileSpec& file,
                   std::uint64_t offset, Payload& payload, std::string_view path,
                   ParallelWrites* parallel = nullptr);

void apply_attributes(const Descriptor& output, const FileSpec& file, std::string_view path);

/// Sets the time of a file that has just been renamed, if the rename has changed it, as in DAOS.
void keep_time(const Descriptor& folder, const FileSpec& file);

/// Renames a temporary file to the last name of `key`. Throws TransferStateLost if the file has
/// gone.
void rename_into_place(const Descriptor& folder, const std::string& temporary, std::string_view key,
                       std::string_view path);

/// For utimensat(): the time of last access becomes the present.
std::array<timespec, 2> times_of(const Attributes& attributes);

/// The name and the inode of an upload's temporary file. The inode identifies the file after it is
/// renamed.
struct UploadHandle {
  std::string name;
  std::uint64_t inode = 0;

  static UploadHandle parse(std::string_view upload, std::string_view path);
  static void fields(auto& self, auto& codec) { codec(self.name, self.inode); }
};

}  // namespace railyard::posix

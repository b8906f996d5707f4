#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "io/context.hpp"
#include "store/posix/folder_tree.hpp"
#include "store/posix/parallel_writes.hpp"
#include "store/store.hpp"

namespace railyard::posix {

/// Writes each file under a temporary name in its own folder. flush() then
///
///   1. makes the data durable: by one syncfs for many small files, else by an fsync each;
///   2. renames the files into place;
///   3. makes the names durable, up to the root, since another writer may have made the folders.
class PosixWriter final : public Writer {
 public:
  PosixWriter(FolderTree& tree, ParallelWrites& parallel_writes, const Context& context,
              std::string_view transfer_id);
  ~PosixWriter() override;

  void put(const FileSpec& file, Payload& payload) override;
  void sync_existing(const FileSpec& file) override;
  std::string put_part(const FileSpec& file, std::string_view upload, Part part,
                       Payload& payload) override;
  void flush() override;

 private:
  struct PendingRename {
    std::string key;
    std::string temporary;
    std::optional<Attributes> attributes;
  };

  void put_file(const FileSpec& file, Payload& payload);
  void write_part(const FileSpec& file, std::string_view upload, Part part, Payload& payload);
  void put_folder(const FileSpec& folder);
  void put_link(const FileSpec& link, const Descriptor& folder, const std::string& temporary);
  void touch(std::string_view folder, const FolderTree::Handle& handle);
  void close_or_defer(Descriptor output, const FileSpec& file, std::string_view path);
  void sync_file_systems();

  FolderTree& tree_;
  ParallelWrites& parallel_writes_;
  const Context& context_;
  std::string prefix_;
  std::atomic<std::uint64_t> count_ = 0;

  std::mutex mutex_;
  std::vector<PendingRename> pending_renames_;
  std::set<std::string, std::less<>> written_in_;
  std::set<std::string, std::less<>> touched_;  ///< written_in_, and the folders above.
  std::vector<std::pair<Descriptor, std::string>> unsynced_;
  /// One for each of `unsynced_`, from a supply that all writers of the process share.
  std::vector<std::shared_ptr<const void>> descriptor_permits_;
  /// A descriptor on each file system, for syncfs. It is opened before the first write, since
  /// syncfs reports only the errors that came after the open.
  std::map<dev_t, Descriptor> file_systems_;
  bool may_sync_all_ = true;
  bool must_sync_all_ = false;
};

}  // namespace railyard::posix

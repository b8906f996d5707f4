#pragma once

#include "io/context.hpp"
#include "store/posix/folder_tree.hpp"
#include "store/store.hpp"

namespace railyard::posix {

/// An upload is a hidden file of the full size beside its destination, and is finished by a rename.
class PosixTransferCalls final : public TransferCalls {
 public:
  PosixTransferCalls(Store& store, FolderTree& tree, const Context& context)
      : store_(store), tree_(tree), context_(context) {}

  std::string begin_upload(const FileSpec& file, std::string_view transfer_id) override;
  void finish_upload(const FileSpec& file, std::string_view upload,
                     const std::vector<std::string>& parts, std::string_view transfer_id) override;
  void abort_upload(std::string_view key, std::string_view upload) override;
  [[nodiscard]] std::optional<std::string> staging_key(std::string_view key,
                                                       std::string_view upload) const override;
  bool upload_completed(const FileSpec& file, std::string_view upload,
                        std::string_view transfer_id) override;
  bool is_written(const FileSpec& file, std::string_view transfer_id) override;
  void set_dir_attributes(const FileSpec& folder) override;
  void remove_temp_files(std::string_view folder, std::string_view transfer_id) override;

 private:
  Store& store_;
  FolderTree& tree_;
  const Context& context_;
};

}  // namespace railyard::posix

#pragma once

#include "io/context.hpp"
#include "store/file_system_calls.hpp"
#include "store/posix/folder_tree.hpp"

namespace railyard::posix {

/// FileSystemCalls for a POSIX folder. The tree and the context must outlive this object and the
/// locks that it returns.
class FolderCalls final : public FileSystemCalls {
 public:
  FolderCalls(FolderTree& tree, const Context& context) : tree_(tree), context_(context) {}

  void walk(std::string_view folder, Listing listing, const WalkRules& rules,
            const std::function<bool(const ObjectInfo&)>& visit) override;
  bool rename(std::string_view from, std::string_view to) override;
  bool link(std::string_view from, std::string_view to) override;
  bool replace_with_hard_link(std::string_view from, const FileSpec& to,
                              std::string_view transfer_id) override;
  std::vector<ExtendedAttribute> extended_attributes(std::string_view key) override;
  bool has_only_inherited_rights(std::string_view key) override;
  bool is_local() override { return tree_.kind().is_local(); }
  void sync_folders(const std::set<std::string>& folders) override;
  bool set_readers(std::string_view key, const Attributes& access) override;
  std::optional<std::uint64_t> free_bytes() override;
  bool has_provenance(std::string_view key, std::string_view provenance) override;
  void refuse_link_to_itself(std::string_view key, const std::string& target) override;
  std::unique_ptr<FileLock> lock(std::string_view key, std::string_view job) override;
  bool create_unsynced(std::string_view key, std::string_view bytes) override;

 private:
  FolderTree& tree_;
  const Context& context_;
};

/// Stores the provenance in an extended attribute, if the file system has those. Call it once the
/// file's bytes and time are final.
void set_provenance(const Descriptor& file, std::string_view provenance);

}  // namespace railyard::posix

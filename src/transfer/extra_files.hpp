#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "io/spill_vector.hpp"
#include "transfer/copy_list.hpp"
#include "transfer/failures.hpp"

namespace railyard {

/// Throws ErrorKind::invalid if the names alone show that `cp --delete` could remove a source, or
/// is not what the user meant. Only reads.
void refuse_unsafe_deletion(const CopyList& list, Store& destination);

/// What the copies of a list's folders hold, and their sources lack: what `cp --delete` removes.
class ExtraFiles {
 public:
  /// Lists the destination, and changes nothing. The plan must have left out no file for a failure.
  /// `is_copied` means that it has been carried out. Throws on any doubt about what is extra.
  ExtraFiles(const CopyList& list, const Plan& plan, bool is_copied, Store& destination,
             const Context& context);

  /// Visits what would be removed, each folder after its contents.
  void for_each(const std::function<void(const ObjectInfo&)>& visit) const;
  /// Removes all that it can, durably. Returns the number of files and links removed.
  std::uint64_t remove(Failures& failures);

 private:
  using Item = CopyList::Item;
  using Keys = std::set<std::string, std::less<>>;
  class PlanCursor;

  void protect_mounts();
  void protect_link_targets(const Item& item);
  void protect_target_of(const std::string& link, bool is_excluded);
  void scan(const Item& item, PlanCursor& planned);
  bool skips(std::string_view key);
  void refuse_source_at(const std::string& folder) const;
  void protect(std::string_view key, std::string_view reason = {});
  void keep(std::string_view key);
  [[nodiscard]] bool is_protected(std::string_view key) const;
  [[nodiscard]] bool stays(std::string_view key) const;
  void make_folders_writable() const;

  const CopyList& list_;
  bool is_copied_;
  Store& destination_;
  const Context& context_;
  SpillVector
      candidates_;     ///< In byte order. Some turn out to be protected, or in `kept_folders_`.
  Keys protected_;     ///< These stay, with all that is below them.
  Keys kept_folders_;  ///< Something in them stays.
};

}  // namespace railyard

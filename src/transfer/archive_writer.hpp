#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "store/archive_spec.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// What a plain copy with --archive does beyond any other. Thread-safe.
class ArchiveWriter {
 public:
  /// The destination must be a real folder. Both arguments must outlive this object.
  ArchiveWriter(Store& destination, const Context& context)
      : destination_(destination), context_(context) {}

  /// Makes `file` ask for what the entry has. It must then not outlive this object. The first
  /// refusal of each kind becomes a notice.
  void add_to(FileSpec& file, const Entry& entry) const;

  /// Once the plan's files are written, gives them their other names, durably. Where no hard link
  /// is possible, a name gets a copy. `file_spec_for` says where an entry lies just now.
  void make_hard_links(const Plan& plan, std::string_view transfer_id,
                       const std::function<FileSpec(const Entry&)>& file_spec_for) const;

 private:
  void refuse(Metadata kind, const std::string& path, std::string_view cause) const;

  Store& destination_;
  const Context& context_;
  mutable std::atomic<unsigned> refused_kinds_ = 0;  ///< A bit for each Metadata.
};

}  // namespace railyard

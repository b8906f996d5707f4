#pragma once

#include <atomic>
#include <functional>
#include <string>

#include "store/archive_spec.hpp"
#include "transfer/failures.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// What a plain copy with --archive does beyond any other. Thread-safe.
class ArchiveWriter {
 public:
  /// The destination must be a real folder. All arguments must outlive this object.
  ArchiveWriter(const Sources& sources, Store& destination, Failures& failures,
                const Context& context)
      : sources_(sources), destination_(destination), failures_(failures), context_(context) {}

  /// Makes `file` ask for what the entry has. It must then not outlive this object. The first
  /// refusal of each kind becomes a notice.
  void add_to(FileSpec& file, const Entry& entry) const;

  /// Once the plan's files are written, gives them their other names, durably. Where no hard link
  /// is possible, a name gets a copy. `file_spec_for` says where an entry lies just now. The
  /// names of a file that is among the failures are added to those instead. With
  /// `gives_files_up`, so is a name that the destination refuses.
  void make_hard_links(const Plan& plan, std::string_view transfer_id, bool gives_files_up,
                       const std::function<FileSpec(const Entry&)>& file_spec_for) const;

 private:
  void refuse(Metadata kind, const std::string& path, std::string_view cause) const;

  const Sources& sources_;
  Store& destination_;
  Failures& failures_;
  const Context& context_;
  mutable std::atomic<unsigned> refused_kinds_ = 0;  ///< A bit for each Metadata.
};

}  // namespace railyard

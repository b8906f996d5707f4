#include "transfer/archive_writer.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/segment_payload.hpp"
#include "io/parallel.hpp"
#include "store/file_refusal.hpp"
#include "store/file_system_calls.hpp"
#include "transfer/archive_planner.hpp"

namespace railyard {
namespace {

std::set<std::string> failed_first_names(const Plan& plan, const Sources& sources,
                                         const Store& destination, const Failures& failures,
                                         const std::function<bool(const Entry&)>& is_written) {
  std::set<std::string> locations;
  for (const FileFailure& failure : failures.listed) locations.insert(failure.location);
  const bool lists_all = failures.count == failures.listed.size();
  const auto is_listed = [&](const Segment& segment) {
    for (std::string_view path = segment.entry.path; !path.empty(); path = parent_of(path)) {
      if (locations.contains(destination.url(path))) return true;
    }
    return std::ranges::any_of(segment.sources, [&](const Extent& source) {
      return locations.contains(target_of(sources, source.targets.at(0)).url(source.key));
    });
  };
  std::set<std::string> names;
  for (std::size_t batch = 0; !failures.empty() && batch < plan.batch_count(); ++batch) {
    for (const Segment& segment : plan.batch(batch)) {
      if (segment.entry.hard_link.empty() || segment.is_hard_link) continue;
      if (is_listed(segment) || (!lists_all && !is_written(segment.entry)))
        names.insert(segment.entry.path);
    }
  }
  return names;
}

}  // namespace

void ArchiveWriter::add_to(FileSpec& file, const Entry& entry) const {
  file.archive = std::make_shared<const ArchiveSpec>(ArchiveSpec{
      entry.extended_attributes, [this, path = entry.path](Metadata kind, std::string_view cause) {
        refuse(kind, path, cause);
      }});
}

void ArchiveWriter::refuse(Metadata kind, const std::string& path, std::string_view cause) const {
  constexpr std::array<std::string_view, 5> outcomes{
      "belong to the user who copies them", "have the group that a new file gets",
      "have a mode that gives nobody more than the ACL did", "lack them", "are separate copies"};
  const auto number = static_cast<unsigned>(kind);
  if ((refused_kinds_.fetch_or(1U << number) & 1U << number) != 0) return;
  context_.notify(fmt::format("cannot keep {} (first at {}: {}); such files {}",
                              plural_name_of(kind), destination_.url(path), cause,
                              outcomes.at(number)));
}

void ArchiveWriter::make_hard_links(
    const Plan& plan, std::string_view transfer_id, bool gives_files_up,
    const std::function<FileSpec(const Entry&)>& file_spec_for) const {
  FileSystemCalls& calls = *destination_.file_system_calls();
  const Sources here{&destination_};
  // An older file may be in the place of one that has failed.
  const std::set<std::string> failed =
      failed_first_names(plan, sources_, destination_, failures_, [&](const Entry& entry) {
        return destination_.transfer_calls().is_written(file_spec_for(entry), transfer_id);
      });
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    std::vector<Segment> names;
    for (Segment& segment : plan.batch(batch)) {
      if (!segment.is_hard_link) continue;
      if (!failed.contains(segment.entry.hard_link)) {
        names.push_back(std::move(segment));
        continue;
      }
      const std::string location = destination_.url(segment.entry.path);
      failures_.add(
          {location, ErrorKind::failed,
           printable(fmt::format("cannot make {}: it is a hard link to {}, which was not copied",
                                 location, destination_.url(segment.entry.hard_link)))});
    }
    if (names.empty()) continue;
    const auto writer = destination_.writer(transfer_id);
    std::set<std::string> folders;
    std::mutex mutex;
    const auto make = [&](const Entry& entry) {
      Entry first = entry;
      first.path = entry.hard_link;
      const std::string from = file_spec_for(first).key;
      const FileSpec file = file_spec_for(entry);
      if (calls.replace_with_hard_link(from, file, transfer_id)) {
        context_.counters.skipped_bytes += entry.size;
        const std::lock_guard lock(mutex);
        for (std::string_view key = file.key; !key.empty();) folders.emplace(key = parent_of(key));
        return;
      }
      Segment whole{.entry = entry, .length = entry.size};
      if (entry.size > 0) whole.sources = {Extent::of_plain(0, from, {entry.size})};
      SegmentPayload payload(whole, here, false);
      writer->put(file, payload);
      context_.counters.moved_bytes += entry.size;
    };
    parallel_for(names.size(), destination_.traits().concurrency, [&](std::size_t index) {
      throw_if_stopped(context_.stop);
      const Entry& entry = names[index].entry;
      if (const auto refusal = catch_refusal(gives_files_up, [&] { make(entry); })) {
        const std::lock_guard lock(mutex);
        failures_.add(FileFailure::of(destination_.url(entry.path), *refusal));
      }
    });
    flush_past_refusals(*writer, [&](const RenameRefused& error) {
      if (!gives_files_up) throw;
      failures_.add(FileFailure::of(destination_.url(error.key), error));
    });
    calls.sync_folders(folders);
  }
}

}  // namespace railyard

#include "transfer/replacement.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "io/parallel.hpp"
#include "store/file_system_calls.hpp"
#include "store/memory_payload.hpp"

namespace railyard {
namespace {

constexpr std::size_t marker_digits = 8;

// Sockets, FIFOs and devices are replaced as files are.
std::optional<ObjectInfo> look_at(Store& store, std::string_view path) {
  try {
    return store.stat(without_slash(path), false);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid) throw;
    return ObjectInfo{std::string(without_slash(path))};
  }
}

std::uint64_t data_bytes_of(const Plan& plan, const std::set<std::string>& but) {
  std::uint64_t bytes = 0;
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    for (const Segment& segment : plan.batch(batch)) {
      if (but.contains(segment.entry.path)) continue;
      for (const Extent& extent : segment.sources) bytes += extent.length;
    }
  }
  return bytes;
}

}  // namespace

void refuse_incomplete_marker(const Store& source, std::string_view key) {
  if (!name_in_parent(key).starts_with(incomplete_marker)) return;
  fail(ErrorKind::conflict,
       "{} shows that a restore has not finished, so the folder may be a mix of versions; run that "
       "restore again, or remove the file if you have made the folder whole",
       source.url(key));
}

std::string provenance_of(std::string_view container_id, std::string_view path) {
  return short_digest(fmt::format("{} {}", container_id, path));
}

Replacement::Replacement(const Plan& plan, const ReplacementRequest& request,
                         Inspection& inspection, Store& destination, std::string name)
    : plan_(plan),
      request_(request),
      found_(inspection),
      destination_(destination),
      name_(std::move(name)),
      tree_prefix_(fmt::format("{}{}-", staged_prefix, name_)),
      tree_name_(tree_prefix_ + short_digest(plan.digest())),
      marker_prefix_(fmt::format("{}-{}", incomplete_marker,
                                 short_digest(request.container).substr(0, marker_digits))),
      marker_(request.selection.empty()
                  ? marker_prefix_
                  : marker_prefix_ + '-' +
                        short_digest(request.selection).substr(0, marker_digits)),
      tree_(destination, tree_name_, inspection.existing_folders) {}

void Replacement::inspect() {
  found_ = {.existing_folders = {""}, .stale = request_.find_stale()};
  stale_keys_.clear();
  for (const Inspected& file : found_.stale) stale_keys_.insert(file.key);
  list_leftovers();
  if (destination_.file_system_calls() == nullptr) {
    // A single object is replaced atomically, and needs no marker.
    if (plan_.files() > 1 || !found_.stale.empty()) found_.markers.push_back(marker_);
    return;
  }
  found_.staged = !request_.in_place && std::ranges::count(found_.markers, marker_) == 0;
  found_.markers.push_back(marker_);
  for_each_present([&](const Entry& entry, const ObjectInfo& present) {
    refuse_obstacle(entry, present);
    if (present.type != FileType::folder) {
      found_.replaces_files = true;
    } else if (entry.type == FileType::folder) {
      found_.existing_folders.push_back(entry.path);
      if ((present.attributes.mode & S_IRWXU) != S_IRWXU)
        found_.read_only_folders.push_back({entry.path, 0, present.attributes});
    }
  });
  found_.replaces_files = found_.replaces_files || !found_.stale.empty();
}

void Replacement::list_leftovers() {
  destination_.list("", Listing::folder, [&](const ObjectInfo& info) {
    if (info.key.starts_with(tree_prefix_)) old_trees_.emplace(staged_tree_of(info.key));
    const bool is_marker = info.key.starts_with(marker_prefix_);
    if (info.key == marker_ || (is_marker && request_.selection.empty()))
      found_.markers.push_back(info.key);
    return is_marker || info.key < marker_prefix_;
  });
}

// Visits each existing file or folder that has the path of one of the plan's entries. Folders come
// in order, each before its contents.
void Replacement::for_each_present(
    const std::function<void(const Entry&, const ObjectInfo&)>& visit) {
  for (std::size_t batch = 0; batch < plan_.batch_count(); ++batch) {
    std::vector<Entry> files;
    for (Segment& segment : plan_.batch(batch)) {
      Entry& entry = segment.entry;
      if (segment.part > 0 || entry.path.empty() || !tree_.exists(parent_of(entry.path))) continue;
      if (entry.type != FileType::folder) {
        files.push_back(std::move(entry));
      } else if (const auto present = look_at(destination_, entry.path)) {
        visit(entry, *present);
      }
    }
    std::vector<std::optional<ObjectInfo>> present(files.size());
    parallel_for(files.size(), destination_.traits().concurrency, [&](std::size_t index) {
      present[index] = look_at(destination_, files[index].path);
    });
    for (std::size_t index = 0; index < files.size(); ++index) {
      if (const auto& info = present[index]) visit(files[index], *info);
    }
  }
}

void Replacement::refuse_obstacle(const Entry& entry, const ObjectInfo& present) const {
  const bool is_folder = present.type == FileType::folder;
  const std::string name(without_slash(entry.path));
  if (stale_keys_.contains(is_folder ? name + '/' : name)) return;
  if (is_folder != (entry.type == FileType::folder)) {
    fail(ErrorKind::conflict, "{} must be a {} is there; move it away", destination_.url(name),
         is_folder ? "file, but a folder" : "folder, but a file or a symbolic link");
  }
  if (entry.type == FileType::link)
    destination_.file_system_calls()->refuse_link_to_itself(entry.path, entry.link_target);
}

std::optional<std::string> Replacement::lack_of_room(const std::set<std::string>& kept) const {
  if (!found_.replaces_files) return std::nullopt;
  const auto free = destination_.file_system_calls()->free_bytes();
  if (!free || *free >= plan_.bytes()) return std::nullopt;
  const std::uint64_t needed = data_bytes_of(plan_, kept);
  if (*free >= needed) return std::nullopt;
  return fmt::format("{} is needed and {} is free", format_size(needed), format_size(*free));
}

void Replacement::require_room_in_place(const std::set<std::string>& kept) {
  std::uint64_t room = destination_.file_system_calls()->free_bytes().value_or(0);
  // A file's blocks are freed with its last name.
  std::map<ino_t, nlink_t> names_removed;
  const auto count = [&](const std::string& key) {
    struct stat status{};
    if (::lstat(destination_.url(key).c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
    if (status.st_nlink == 1 || ++names_removed[status.st_ino] == status.st_nlink)
      room += static_cast<std::uint64_t>(status.st_blocks) * S_BLKSIZE;
  };
  for (const Inspected& stale : found_.stale) count(stale.key);
  for_each_present([&](const Entry& entry, const ObjectInfo&) {
    if (!kept.contains(entry.path)) count(entry.path);
  });
  if (const std::uint64_t needed = data_bytes_of(plan_, kept); needed > room) {
    fail(ErrorKind::no_space,
         "{} has no room for version '{}', even without the files that it replaces ({} is needed "
         "and {} would be free); free some space",
         destination_.url(""), request_.version, format_size(needed), format_size(room));
  }
}

void Replacement::advise_in_place(std::string_view cause) const {
  if (!found_.staged || !found_.replaces_files) return;
  fail(ErrorKind::no_space,
       "{} has no room for version '{}' beside the files that it replaces ({}); free some space, "
       "or give --in-place, which replaces them as it goes",
       destination_.url(""), request_.version, cause);
}

void Replacement::while_staging(const std::function<void()>& writes) const {
  try {
    writes();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::no_space) advise_in_place(error.what());
    throw;
  }
}

void Replacement::begin(bool resumed,
                        const std::function<bool(std::size_t, const Segment&)>& is_there) {
  if (found_.staged) old_trees_.erase(tree_name_);
  for (const std::string& name : std::exchange(old_trees_, {}))
    remove_staged_tree(destination_, name);
  // A resumed run skips the space check, since part of its data is on the disk already.
  std::set<std::string> kept;
  auto lack = resumed ? std::nullopt : lack_of_room(kept);
  for (std::size_t batch = 0; lack && batch < plan_.batch_count(); ++batch) {
    for (const Segment& segment : plan_.batch(batch)) {
      if (segment.part == 0 && is_there(batch, segment)) kept.insert(segment.entry.path);
    }
  }
  if (!kept.empty()) lack = lack_of_room(kept);
  if (lack) {
    require_room_in_place(kept);
    advise_in_place(*lack);
    for (std::size_t batch = 0; batch < plan_.batch_count(); ++batch) {
      std::vector<Extent> extents;
      for (const Segment& segment : plan_.batch(batch)) {
        if (!kept.contains(segment.entry.path))
          std::ranges::copy(segment.sources, std::back_inserter(extents));
      }
      request_.require_readable(extents);
    }
  }

  std::vector<std::string> read_only;
  for (const Inspected& folder : found_.read_only_folders) read_only.push_back(folder.key);
  make_folders_writable(read_only);
  if (found_.staged) return while_staging([&] { tree_.begin(name_); });

  write_marker();
  remove_stale();
  if (!lack) return;
  // Even in place, a file is written beside the one it replaces, and a single file may be most of
  // the version. So the old files are removed first when space is short.
  for_each_present([&](const Entry& entry, const ObjectInfo& present) {
    if (entry.type == FileType::file && present.type == FileType::file &&
        !kept.contains(entry.path))
      destination_.remove({entry.path});
  });
}

std::string Replacement::key_of(const std::string& path) const {
  if (!found_.staged) return path;
  const std::lock_guard lock(mutex_);
  written_in_.emplace(tree_.base_of(path));
  return tree_.key_of(path);
}

// A file that was there already is staged as a second name of it. Its mode and time change only
// under the marker, so that a failure leaves them as they were.
void Replacement::finish_linked_files(const std::function<FileSpec(const Entry&)>& spec_for) {
  const auto writer = destination_.writer(name_);
  for_each_present([&](const Entry& entry, const ObjectInfo& present) {
    if (entry.type != FileType::file || present.type != FileType::file ||
        present.fingerprint.size != entry.size)
      return;
    FileSpec file = spec_for(entry);
    file.key = tree_.key_of(entry.path);
    const auto staged = look_at(destination_, file.key);
    if (staged && staged->attributes == present.attributes) writer->sync_existing(file);
  });
  writer->flush();
}

void Replacement::rename_all(const std::function<FileSpec(const Entry&)>& spec_for) {
  if (!found_.staged) return;
  if (found_.replaces_files) tree_.require_all(plan_);
  write_marker();
  if (found_.replaces_files) finish_linked_files(spec_for);
  remove_stale();
  tree_.rename_all(plan_);
  discard(true);
}

void Replacement::make_folders_writable(const std::vector<std::string>& folders) {
  if (folders.empty()) return;
  const auto writer = destination_.writer(name_);
  MemoryPayload nothing("");
  for (const std::string& key : folders) {
    writer->put(
        {.key = key, .type = FileType::folder, .attributes = Attributes{}, .exact_mode = true},
        nothing);
  }
}

void Replacement::restore_read_only_folders() {
  for (const Inspected& folder : found_.read_only_folders) {
    destination_.transfer_calls().set_dir_attributes({.key = folder.key,
                                                      .type = FileType::folder,
                                                      .attributes = folder.attributes,
                                                      .exact_mode = true});
  }
}

void Replacement::write_marker() {
  if (found_.markers.empty()) return;
  const auto write = [&](const std::string& text) {
    put_durably(destination_, {{marker_, text}}, name_);
  };
  try {
    write(fmt::format(
        "A restore of version '{}' of {} into this folder has not finished, so the files here may "
        "be a mix of versions. Run the same command again. That removes this file.\n",
        request_.version, printable(request_.container)));
  } catch (const Error& error) {
    // A full disk still takes an empty file, and the name says enough.
    if (error.kind() != ErrorKind::no_space) throw;
    write("");
  }
}

void Replacement::remove_stale() {
  FileSystemCalls* const calls = destination_.file_system_calls();
  std::vector<std::string> files;
  std::vector<std::string> folders;
  std::set<std::string> parents;
  for (const Inspected& stale : found_.stale) {
    if (calls != nullptr && !is_folder_key(stale.key)) {
      // A file that has changed since it was inspected is the user's, and stays.
      const auto now = look_at(destination_, stale.key);
      if (!now || now->fingerprint.size != stale.size ||
          now->attributes.modified_ns != stale.attributes.modified_ns)
        continue;
    }
    (is_folder_key(stale.key) ? folders : files).push_back(stale.key);
    parents.emplace(parent_of(stale.key));
  }
  if (calls != nullptr) make_folders_writable({parents.upper_bound(""), parents.end()});
  if (!files.empty()) destination_.remove(files);
  for (const std::string& folder : folders) ignore_races([&] { destination_.remove({folder}); });
  if (calls != nullptr) calls->sync_folders(parents);
}

void Replacement::remove_markers() {
  if (found_.markers.empty()) return;
  const std::set<std::string> distinct(found_.markers.begin(), found_.markers.end());
  destination_.remove({distinct.begin(), distinct.end()});
  if (FileSystemCalls* const calls = destination_.file_system_calls()) calls->sync_folders({""});
}

bool Replacement::is_unfinished() const {
  return destination_.stat(marker_, false) ||
         (found_.staged && destination_.stat(tree_.key_of(""), false));
}

void Replacement::discard(bool all) {
  if (!found_.staged) return;
  const std::lock_guard lock(mutex_);
  // Without locks, another process may have replaced or removed the stored list of folders.
  tree_.remove_in(written_in_);
  if (all) remove_staged_tree(destination_, tree_name_);
}

}  // namespace railyard

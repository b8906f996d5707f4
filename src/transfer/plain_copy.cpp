#include "transfer/plain_copy.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "cluster/start_over.hpp"
#include "store/file_refusal.hpp"
#include "store/memory_payload.hpp"
#include "transfer/match.hpp"
#include "transfer/path_conflicts.hpp"
#include "transfer/uploads.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

constexpr std::string_view hidden_prefix = ".railyard-";
constexpr std::string_view crew_prefix = ".railyard-crew-";
constexpr std::string_view lock_prefix = ".railyard-lock-";
constexpr std::string_view owns_root_suffix = "-root/";

}  // namespace

std::string home_of_copy(std::string_view origin) {
  return fmt::format("{}{}/", hidden_prefix, short_digest(origin));
}

std::string lock_of_copy(std::string_view origin) {
  return fmt::format("{}{}", lock_prefix, short_digest(origin));
}

bool is_bookkeeping(std::string_view path) {
  constexpr std::size_t digits = 16;
  return std::ranges::any_of(split(path, '/'), [](std::string_view name) {
    for (const std::string_view prefix : {staged_prefix, lock_prefix, crew_prefix, hidden_prefix}) {
      if (name.starts_with(prefix))
        return name.size() >= prefix.size() + digits &&
               name.find_first_not_of("0123456789abcdef", prefix.size()) >= prefix.size() + digits;
    }
    return false;
  });
}

std::string crew_home_for(std::string_view what) {
  return fmt::format("{}{}/", crew_prefix, short_digest(what));
}

PlainCopy::PlainCopy(const Plan& plan, Sources sources, std::string_view origin, Store& destination,
                     Context& context, std::optional<ReplacementRequest> request)
    : plan_(plan),
      sources_(std::move(sources)),
      destination_(destination),
      context_(context),
      request_(std::move(request)) {
  set_origin(origin);
}

void PlainCopy::set_origin(std::string_view origin) {
  transfer_id_ = short_digest(origin) + plan_.digest();
  home_ = home_of_copy(origin);
  if (request_)
    replacement_.emplace(plan_, *request_, destination_state.inspection, destination_,
                         short_digest(origin));
}

// Staged and in-place copies have different work folders: one's receipts are not valid for the
// other. The name also tells a rerun whether the root is to become the archive's.
std::string PlainCopy::work_folder() const {
  const bool owns_root = plan_.head().archive && destination_state.root.mode != Attributes::unknown;
  return fmt::format("{}{}{}{}", home_, plan_.digest(),
                     destination_state.inspection.staged ? "-staged" : "",
                     owns_root ? owns_root_suffix : "/");
}

FileSpec PlainCopy::spec_for(Entry entry) const {
  if (entry.path.empty()) {
    entry.attributes = destination_state.root;
    entry.extended_attributes = destination_state.root_extended_attributes;
  }
  FileSpec file = spec_of(entry, entry.path);
  file.exact_mode = file.attributes.has_value();
  if (plan_.head().archive && file.attributes) archive_.add_to(file, entry);
  if (request_ && !entry.path.empty())
    file.provenance = provenance_of(request_->container_id, entry.path);
  return file;
}

FileSpec PlainCopy::file_spec_for(const Segment& segment) const {
  if (segment.entry.type == FileType::file) {
    const std::lock_guard lock(mutex_);
    current_file_ = segment.entry;
  }
  FileSpec file = spec_for(segment.entry);
  if (replacement_) file.key = replacement_->key_of(file.key);
  return file;
}

std::optional<FileFailure> PlainCopy::obstacle_for(const Segment& segment) const {
  const std::vector<std::string>& blocked = destination_state.blocked_folders;
  for (std::string_view path = segment.entry.path; !path.empty(); path = parent_of(path)) {
    if (std::binary_search(blocked.begin(), blocked.end(), path))
      return blocked_path(destination_, path);
  }
  // A large file should not be sent only for its rename to fail.
  if (segment.parts > 1 && destination_state.has_files && is_blocked(destination_, segment.entry))
    return blocked_path(destination_, segment.entry.path);
  return std::nullopt;
}

Transfer PlainCopy::transfer(const Team* team) {
  const bool skips_matches = destination_state.has_files;
  return {plan_,
          sources_,
          &destination_,
          *this,
          work_folder(),
          transfer_id_,
          destination_state.resumed,
          skips_matches,
          team,
          /*bytes_per_second=*/0,
          on_sent ? &failures_ : nullptr,
          keeps_bookkeeping_};
}

// A lone copy needs its bookkeeping only to resume, so in S3 it goes on without any if it may not
// list, read or remove that.
bool PlainCopy::drops_bookkeeping_after(const Error& error) {
  if (error.kind() != ErrorKind::denied || !is_alone_ || destination_.traits().file_system)
    return false;
  keeps_bookkeeping_ = destination_state.resumed = false;
  return true;
}

void PlainCopy::unless_denied(const std::function<void()>& step) {
  try {
    step();
  } catch (const Error& error) {
    if (!drops_bookkeeping_after(error)) throw;
  }
}

// Where the listing is not in order, ending it early may only leave a dead launch for later.
void PlainCopy::list_root() {
  destination_.list_unsorted("", Listing::folder, [&](const ObjectInfo& info) {
    const bool own = info.key.starts_with(hidden_prefix) || info.key.starts_with(incomplete_marker);
    had_home_ = had_home_ || info.key == home_;
    if (info.key.starts_with(crew_prefix)) {
      if (info.type == FileType::folder) crew_homes_.push_back(info.key);
    } else if (!info.key.starts_with(lock_prefix)) {
      destination_state.has_leftovers = true;
      destination_state.has_files = destination_state.has_files || !own;
    }
    return own || info.key < hidden_prefix;
  });
}

// The copy must not change the attributes of a shared folder, such as /tmp or a project's. A new
// folder in a project's is set-group-id too, and an archive's root does replace that.
void PlainCopy::choose_root_attributes(const Entry& root,
                                       const std::optional<ObjectInfo>& present) {
  const bool archive = plan_.head().archive;
  const bool shared =
      present && (present->attributes.mode & (archive ? S_ISVTX : S_ISVTX | S_ISGID)) != 0;
  // Most folders have the same mode, which is too little reason to give one to another owner.
  const auto is_earlier_archive = [&](const Attributes& has) {
    const auto is_met = [](std::uint32_t wanted, std::uint32_t id) {
      return wanted == Attributes::unknown || wanted == id;
    };
    // A user who could not keep the owner must still be able to fill a read-only copy again.
    return (is_met(root.attributes.owner, has.owner) && is_met(root.attributes.group, has.group)) ||
           (::geteuid() != 0 && (has.mode & S_IWUSR) == 0);
  };
  const auto was_empty_at_first = [&] {
    return archive && present &&
           std::ranges::any_of(folders_in(destination_, home_), [](const std::string& folder) {
             return folder.ends_with(owns_root_suffix);
           });
  };
  const bool restored_before = present && present->attributes.mode == root.attributes.mode &&
                               (!archive || is_earlier_archive(present->attributes));
  if (restored_before || (!shared && (!destination_state.has_files || was_empty_at_first()))) {
    destination_state.root = root.attributes;
    destination_state.root_extended_attributes = root.extended_attributes;
  } else if (archive && root.attributes.mode != Attributes::unknown) {
    context_.notify(fmt::format(
        "{} itself keeps its owner, mode and attributes, as it is shared or was not empty",
        destination_.url("")));
  }
}

void PlainCopy::prepare_destination(bool afresh) {
  if (replacement_) replacement_->inspect();
  const Entry root = plan_.segment_count() == 0 ? Entry{} : plan_.batch(0).front().entry;
  // One small file should cost no more than its own requests.
  if (!replacement_ && plan_.files() <= 1 && plan_.bytes() <= mib &&
      root.attributes.mode == Attributes::unknown) {
    destination_state.has_files = true;
  } else {
    unless_denied([&] { list_root(); });
    const auto present = destination_.stat("", true);
    if (root.path.empty()) choose_root_attributes(root, present);
    if (destination_state.has_files) present ? put_folders(true) : find_blocked_folders();
    if (destination_state.has_leftovers)
      unless_denied([&] { destination_state.resumed = discard_stale_attempts(); });
    destination_state.has_files = destination_state.has_leftovers;
  }
  if (afresh) discard(true);
  if (replacement_) begin_replacement(destination_state.resumed);
}

void PlainCopy::find_blocked_folders() {
  std::vector<std::string>& blocked = destination_state.blocked_folders;
  blocked = folders_blocked_by_objects(plan_, destination_);
  if (!on_sent && !blocked.empty())
    throw Error(ErrorKind::conflict, blocked_path(destination_, blocked.front()).message);
}

void PlainCopy::begin_replacement(bool resumed) {
  replacement_.value().begin(resumed, [&](std::size_t batch, const Segment& segment) {
    return destination_matches(transfer(), batch, segment, context_, true);
  });
}

// Putting a folder that exists makes it writable for its owner, and removes the permissions that
// its source lacks. `read_only_ones` selects the folders that an earlier copy has left read-only.
void PlainCopy::put_folders(bool read_only_ones) {
  const std::vector<std::string>& existing = destination_state.inspection.existing_folders;
  std::vector<FileSpec> folders;
  plan_.for_each_folder([&](const Entry& folder) {
    if (read_only_ones && (folder.attributes.mode & S_IRWXU) == S_IRWXU) return;
    // Until the renames, a staged copy leaves all but the root to the Replacement.
    if (!destination_state.inspection.staged ||
        (read_only_ones ? folder.path.empty() : std::ranges::binary_search(existing, folder.path)))
      folders.push_back(spec_for(folder));
  });
  const auto writer = destination_.writer(transfer_id_);
  MemoryPayload nothing("");
  for (const FileSpec& folder : folders | std::views::reverse)
    catch_refusal(on_sent != nullptr, [&] { writer->put(folder, nothing); });
}

// Discards work that was begun from an earlier state of the source. Returns whether there is work
// of the current plan to resume.
bool PlainCopy::discard_stale_attempts() {
  std::vector<std::string> found = folders_in(destination_, home_);
  const bool begun = std::erase(found, work_folder()) > 0;
  for (const std::string& stale : found) ignore_races([&] { discard_work(destination_, stale); });
  if (!begun && !found.empty()) ignore_races([&] { remove_if_empty(destination_, home_); });
  return begun;
}

void PlainCopy::send(const Team* team) {
  is_shared_ = team != nullptr;
  const auto writes = [&] {
    if (team == nullptr && plan_.head().archive) make_folders_early(transfer());
    run_transfer(transfer(team), context_);
  };
  replacement_ ? replacement_->while_staging(writes) : writes();
}

void PlainCopy::finish(bool remove_temp_files) {
  if (on_sent && is_shared_) failures_ = failures_of_work(transfer());
  if (!failures_.empty() && keeps_bookkeeping_) Uploads::abort_all(destination_, work_folder());
  if (plan_.head().hard_links > 0) {
    archive_.make_hard_links(plan_, transfer_id_, on_sent != nullptr,
                             [&](const Entry& entry) { return file_spec_for({entry}); });
  }
  has_failed_ = on_sent && !on_sent(failures_);
  if (destination_state.inspection.staged) {
    // Restrict the folders first, so that no file is ever in one that is more open than its source.
    put_folders(false);
    replacement_.value().rename_all([&](const Entry& entry) { return spec_for(entry); });
  }
  if (destination_.traits().file_system) {
    const auto finish_folder = [&](const Entry& folder) {
      if (remove_temp_files)
        destination_.transfer_calls().remove_temp_files(folder.path, transfer_id_);
      // Earlier attempts may have left theirs here, or in a folder that another process renamed.
      if (shared_id_) destination_.transfer_calls().remove_temp_files(folder.path, *shared_id_);
      if (!folder.path.empty()) destination_.transfer_calls().set_dir_attributes(spec_for(folder));
    };
    plan_.for_each_folder(
        [&](const Entry& folder) { catch_refusal(has_failed_, [&] { finish_folder(folder); }); });
  }
  if (replacement_) replacement_->remove_markers();
}

void PlainCopy::set_root_attributes() {
  destination_.transfer_calls().set_dir_attributes(spec_for({.type = FileType::folder}));
}

void PlainCopy::run_alone() {
  is_alone_ = true;
  run_attempts<std::monostate>([&](int starts) -> AttemptResult<std::monostate> {
    bool began = false;
    try {
      starts == 0 ? prepare_destination(false) : start_over(starts == max_fresh_starts);
      began = true;
      send(nullptr);
      finish(destination_state.has_leftovers || !crew_homes_.empty());
      return std::monostate();
    } catch (const TransferStateLost&) {
      discard(true);
      return StartOver{std::current_exception()};
    } catch (const Error& error) {
      if (destination_state.resumed && drops_bookkeeping_after(error))
        return StartOver{std::current_exception()};
      // Data missing from a version is ErrorKind::damaged, so not_found means that one of this
      // copy's folders has been removed.
      const bool lost_work = replacement_ && error.kind() == ErrorKind::not_found;
      if (began) lost_work ? discard(true) : give_up(error);
      if (!lost_work) throw;
      return StartOver{std::current_exception()};
    }
  });
  try {
    if (has_failed_) {
      discard(true);
    } else if (keeps_bookkeeping_ &&
               (plan_.batch_count() > 1 || destination_state.resumed || had_home_)) {
      remove_bookkeeping();
    }
    remove_dead_launches();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::denied) throw;
    context_.notify(fmt::format("could not tidy up after the copy: {}", error.what()));
  }
}

// Where the file system has no locks, processes share their unfinished work, and the first to
// finish removes it. With `apart`, this process works under a random name, which is safe from that
// but cannot be resumed by a later run.
void PlainCopy::start_over(bool apart) {
  if (!replacement_) return;
  if (apart) {
    shared_id_ = transfer_id_;
    set_origin(context_.runtime.random_id());
  }
  destination_state.has_leftovers = true;
  replacement_.value().inspect();
  begin_replacement(false);
}

bool PlainCopy::is_in_place(const FileSpec& file) {
  // An object that was skipped as matching does not carry this transfer's id.
  if (destination_state.has_files && destination_.traits().file_system)
    return destination_.transfer_calls().is_written(file, transfer_id_);
  const auto present = destination_.stat(file.key, false);
  return present && present->fingerprint.size == file.size;
}

// Whoever empties the destination removes the launch and the markers too. Then this worker's
// current file, or the plan's last file, is missing.
void PlainCopy::require_signs_of_success(bool delivered) {
  const auto fail_unknown = [&](std::string_view key) {
    fail(ErrorKind::outcome_unknown,
         "the crew's records have gone from {}, and {} is not as the crew was to leave it; run the "
         "same command again if the copy is still wanted",
         destination_.url(""), destination_.url(key));
  };
  if (replacement_ && replacement_->is_unfinished()) fail_unknown("");
  if (delivered && !destination_state.inspection.staged) return;
  for (const Entry& file : {current_file_, last_file}) {
    if (!file.path.empty() && !is_in_place(spec_for(file))) fail_unknown(file.path);
  }
}

void PlainCopy::remove_dead_launches() {
  for (const std::string& home : crew_homes_) {
    const auto launch = newest_launch(destination_, home);
    if (launch && !has_heartbeat(destination_, *launch, context_))
      remove_launch(destination_, *launch);
  }
}

void PlainCopy::remove_bookkeeping() {
  ignore_races([&] { remove_tree(destination_, home_); });
}

void PlainCopy::discard(bool everyones) {
  destination_state.resumed = false;
  destination_state.has_files = true;
  unless_denied([&] { ignore_races([&] { discard_work(destination_, work_folder()); }); });
  if (destination_.traits().file_system) ignore_races([&] { destination_.remove({home_}); });
  if (replacement_) replacement_->discard(everyones);
}

void PlainCopy::give_up(const Error& error) {
  try {
    // Staged files kept for a rerun would keep the disk full, after the error has advised
    // --in-place.
    const bool fills_disk = error.kind() == ErrorKind::no_space &&
                            destination_state.inspection.staged &&
                            destination_state.inspection.replaces_files;
    if (has_failed_ || !can_resume_after(error) || fills_disk) discard(true);
    if (replacement_) replacement_->restore_read_only_folders();
    // A rerun knows the root by its owner.
    if (plan_.head().archive) set_root_attributes();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the first error is the one to tell.
  }
}

}  // namespace railyard

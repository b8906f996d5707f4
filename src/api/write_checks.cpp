#include "api/write_checks.hpp"

#include <map>
#include <mutex>
#include <set>

#include "base/error.hpp"
#include "base/per_process.hpp"
#include "container/format/layout.hpp"
#include "container/ops/version_guard.hpp"
#include "transfer/cp.hpp"

namespace railyard {
namespace {

// The checks catch mistaken names. They were never atomic with the write, so they may be this old.
constexpr Duration max_check_age = 5s;
// Less than a page of a listing, so that the survey is one request.
constexpr std::size_t max_surveyed_entries = 900;

/// What is known of a folder in S3.
struct Survey {
  std::mutex mutex;     ///< Held while the store is asked, so that threads share the answer.
  bool is_fit = false;  ///< To be written in.
  bool is_listed = false;
  bool is_denied = false;  ///< Credentials that may only write cannot list.
  /// The names that are known to be folders. Nothing if the folder is too large to tell.
  std::optional<std::set<std::string>> subfolders;
  std::set<std::string> files;

  [[nodiscard]] bool lacks(const std::string& name) const {
    return is_listed && !is_denied && subfolders && !subfolders->contains(name) &&
           !files.contains(name);
  }
};

class Surveys {
 public:
  /// With `makes`, never null.
  std::shared_ptr<Survey> of(Call& call, const Location& folder, bool makes) {
    const std::pair<const void*, std::string> key(&call.s3_client(), folder.text());
    const Instant now = call.context().runtime.now();
    const std::lock_guard lock(mutex_);
    if (now >= expiry_) {
      known_.clear();
      expiry_ = now + max_check_age;
    }
    if (const auto found = known_.find(key); found != known_.end()) return found->second;
    return makes ? known_[key] = std::make_shared<Survey>() : nullptr;
  }

 private:
  std::mutex mutex_;
  Instant expiry_ = Instant::min();
  std::map<std::pair<const void*, std::string>, std::shared_ptr<Survey>> known_;
};

void list_names(Store& folder, Survey& survey) try {
  std::set<std::string> names;
  std::size_t count = 0;
  folder.list_unsorted("", Listing::folder, [&](const ObjectInfo& info) {
    (info.type == FileType::folder ? names : survey.files).emplace(without_slash(info.key));
    return ++count <= max_surveyed_entries;
  });
  survey.subfolders = count <= max_surveyed_entries ? std::optional(names) : std::nullopt;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::denied) throw;
  survey.is_denied = true;
  survey.subfolders.emplace();
}

// Programs such as zarr fill one new folder after another. So the folder above is listed too, in
// the same round trip, and a new folder beside one that is fit then needs no request.
void survey_folder(Call& call, Store& store, const Location& folder, Survey& survey) {
  const auto above = folder.is_root() ? std::make_shared<Survey>()
                                      : process_wide<Surveys>().of(call, folder.parent(), true);
  std::unique_lock lock(above->mutex);
  if (above->lacks(folder.name()) && !folder.name().starts_with(without_slash(layout::home))) {
    if (!survey.is_listed) survey.subfolders.emplace();
  } else {
    const bool lists_above = !folder.is_root() && !above->is_listed;
    if (!lists_above) lock.unlock();
    run_together(
        store, {[&] { check_destination(call, store, folder); }, [&] { list_names(store, survey); },
                [&] {
                  if (lists_above) list_names(*call.open(folder.parent()), *above);
                }});
    if (lists_above) above->is_listed = true;
  }
  survey.is_fit = survey.is_listed = true;
}

void check_object(Call& call, Store& parent, const Location& where) {
  auto& surveys = process_wide<Surveys>();
  const auto survey = surveys.of(call, where.parent(), true);
  std::unique_lock lock(survey->mutex);
  if (!survey->is_fit) survey_folder(call, parent, where.parent(), *survey);
  if (survey->subfolders) survey->files.insert(where.name());
  const bool may_be_folder = !survey->subfolders || survey->subfolders->contains(where.name());
  lock.unlock();
  if (may_be_folder && is_known_prefix(*call.open(where))) fail_is_folder(where);
  // Only Railyard's own names are protected in a folder that is not.
  if (where.name().starts_with(without_slash(layout::home)))
    refuse_removing_versions(call, where, /*is_folder=*/false);

  for (Location folder = where.parent(); !folder.is_root(); folder = folder.parent()) {
    const auto above = surveys.of(call, folder.parent(), false);
    if (!above) continue;
    const std::lock_guard own(above->mutex);
    if (above->subfolders) above->subfolders->insert(folder.name());
  }
}

}  // namespace

FileSpec check_plain_write(Call& call, const Location& where) {
  if (where.names_folder) fail_is_folder(where);
  FileSpec file{.key = where.name()};
  const auto parent = call.open(where.parent());
  if (const auto reason = parent->validate_key(file.key))
    fail(ErrorKind::invalid, "cannot write {}: {}; use another name", where.text(), *reason);
  if (where.bucket) {
    check_object(call, *parent, where);
    return file;
  }

  // Bytes from memory have no mode. As after a shell's `>`, a file that was private stays so.
  if (const auto present = call.open(where)->stat("", true)) {
    if (present->type == FileType::folder) fail_is_folder(where);
    file.attributes = {.mode = present->attributes.mode & 0777, .group = present->attributes.group};
    file.exact_mode = true;
  }
  refuse_removing_versions(call, where, /*is_folder=*/false);
  return file;
}

}  // namespace railyard

// Client::copy_each, which groups pairs of files into transfers.
//
// The grouping depends on names and permissions alone, not on the sources or on what has been
// copied. So a rerun finds the same bookkeeping, and so does a call that abandons the copy.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <list>
#include <map>
#include <set>
#include <span>

#include "api/call.hpp"
#include "api/version_guard.hpp"
#include "base/error.hpp"
#include "base/umask.hpp"
#include "io/parallel.hpp"
#include "transfer/copy.hpp"
#include "transfer/planner.hpp"

namespace railyard {
namespace {

struct FileCopy {
  Location source;
  Location destination;
};

/// The file copies of one transfer, in byte order, and the folder that holds its bookkeeping.
struct Bundle {
  Location root;
  std::span<const FileCopy> file_copies;

  [[nodiscard]] std::string key_of(const FileCopy& file_copy) const {
    return root.path_to(file_copy.destination);
  }

  [[nodiscard]] std::string origin() const {
    std::string text;
    for (const FileCopy& file_copy : file_copies)
      text += file_copy.source.text() + '\0' + key_of(file_copy) + '\0';
    return text;
  }
};

Location parse_file(std::string_view text) {
  Location location = Location::parse(text);
  if (location.names_folder) fail(ErrorKind::invalid, "{} is a folder; name a file", text);
  return location;
}

std::vector<FileCopy> sorted_file_copies(const std::vector<FilePair>& pairs) {
  std::map<std::string, FileCopy> by_destination;
  for (const FilePair& pair : pairs) {
    const FileCopy file_copy{parse_file(pair.source), parse_file(pair.destination)};
    const auto& [name, known] =
        *by_destination.try_emplace(file_copy.destination.text(), file_copy).first;
    if (known.source.text() != file_copy.source.text()) {
      fail(ErrorKind::invalid, "{} and {} would both land on {}; give each a name of its own",
           known.source.text(), file_copy.source.text(), name);
    }
  }
  std::vector<FileCopy> file_copies;
  for (auto& [name, file_copy] : by_destination) file_copies.push_back(std::move(file_copy));
  return file_copies;
}

// Whether bookkeeping may go in a folder that is not itself the destination of any file. The root
// of a bucket is often closed to those who may write below it, and S3 has no way to ask.
bool may_hold_bookkeeping(Location folder) {
  if (folder.is_root()) return false;
  if (folder.bucket) return true;
  while (::faccessat(AT_FDCWD, folder.text().c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0) {
    if (errno != ENOENT || folder.is_root()) return false;
    folder = folder.parent();
  }
  return true;
}

// Takes from the front as many file copies as one transfer can make.
Bundle next_bundle(std::span<const FileCopy> file_copies) {
  Bundle bundle;
  const Location own = file_copies.front().destination.parent();
  for (Location folder = own;; folder = folder.parent()) {
    const auto end = std::ranges::partition_point(file_copies, [&](const FileCopy& file_copy) {
      return folder.contains(file_copy.destination.parent());
    });
    const std::span<const FileCopy> below(file_copies.begin(), end);
    if (below.size() > bundle.file_copies.size() &&
        (folder.path == own.path || may_hold_bookkeeping(folder))) {
      bundle = {folder, below};
    }
    if (folder.is_root() || end == file_copies.end()) return bundle;
  }
}

std::vector<Bundle> bundles_of(std::span<const FileCopy> file_copies) {
  std::vector<Bundle> bundles;
  for (; !file_copies.empty();
       file_copies = file_copies.subspan(bundles.back().file_copies.size())) {
    bundles.push_back(next_bundle(file_copies));
  }
  return bundles;
}

void abandon(Call& call, const Bundle& bundle) {
  std::set<std::string> folders;
  for (const FileCopy& file_copy : bundle.file_copies)
    folders.emplace(parent_of(bundle.key_of(file_copy)));
  abandon_plain_copy(bundle.origin(), *call.open(bundle.root), {folders.begin(), folders.end()});
}

/// A bundle whose sources have been found and planned.
class PlannedCopy {
 public:
  PlannedCopy(Call& call, const Bundle& bundle, bool keep_attributes)
      : bundle_(bundle),
        context_(call.context()),
        keep_attributes_(keep_attributes),
        destination_(call.open(bundle.root)) {
    const std::vector<std::uint32_t> numbers = open_sources(call);
    std::vector<ObjectInfo> files(numbers.size());
    parallel_for(files.size(), concurrency_for(sources_), [&](std::size_t index) {
      files[index] = look_at(*sources_[numbers[index]], bundle.file_copies[index]);
    });

    plan_.emplace(any_remote(sources_) || any_remote({destination_.get()}), context_.counters);
    Planner planner(*plan_, destination_.get(), context_);
    for (std::size_t index = 0; index < files.size(); ++index) {
      planner.add_file(*sources_[numbers[index]], numbers[index], files[index],
                       bundle.key_of(bundle.file_copies[index]));
    }
    planner.close();
    refuse_changing_versions(call, bundle.root, *plan_, sources_);
  }

  void run() {
    copy_plainly(*plan_, sources_, bundle_.origin(), *destination_, context_);
    if (!keep_attributes_ && !bundle_.root.bucket) touch_files();
  }

 private:
  // Files of one folder share a store. Returns each file copy's index in `sources_`.
  std::vector<std::uint32_t> open_sources(Call& call) {
    std::vector<std::uint32_t> numbers;
    std::map<std::string, std::uint32_t> by_folder;
    for (const FileCopy& file_copy : bundle_.file_copies) {
      const Location folder = file_copy.source.parent();
      const auto [known, fresh] = by_folder.try_emplace(folder.text(), sources_.size());
      if (fresh) sources_.push_back(owned_.emplace_back(call.open(folder)).get());
      numbers.push_back(known->second);
    }
    return numbers;
  }

  [[nodiscard]] ObjectInfo look_at(Store& store, const FileCopy& file_copy) const {
    throw_if_stopped(context_.stop);
    const std::string name = file_copy.source.text();
    auto file = store.stat(file_copy.source.name(), true);
    if (!file) fail(ErrorKind::not_found, "{} does not exist; check the name", name);
    if (file->type != FileType::file) fail(ErrorKind::invalid, "{} is a folder; name a file", name);
    if (file_copy.source.resolved().text() == file_copy.destination.text()) {
      fail(ErrorKind::invalid, "cannot copy {} onto itself; name another destination", name);
    }
    if (!keep_attributes_) file->attributes.mode = mode_of_copy(file->attributes.mode);
    return std::move(*file);
  }

  // A copy gets the default mode for new files, unless its source is more private.
  [[nodiscard]] std::uint32_t mode_of_copy(std::uint32_t source) const {
    constexpr std::uint32_t read_by_all = S_IRGRP | S_IROTH;
    if ((source & read_by_all) == read_by_all) return Attributes::unknown;
    return (source & DEFFILEMODE & ~umask_) | S_IRUSR | S_IWUSR;
  }

  // Until the transfer ends, the copies have their source's time, by which a rerun tells them from
  // older files.
  void touch_files() const {
    parallel_for(bundle_.file_copies.size(), destination_->traits().concurrency,
                 [&](std::size_t index) {
                   const std::string& path = bundle_.file_copies[index].destination.path;
                   if (::utimensat(AT_FDCWD, path.c_str(), nullptr, AT_SYMLINK_NOFOLLOW) != 0) {
                     fail_errno(errno, "set the time of", path);
                   }
                 });
  }

  const Bundle& bundle_;
  Context& context_;
  bool keep_attributes_;
  std::uint32_t umask_ = current_umask();
  std::unique_ptr<Store> destination_;
  std::vector<std::unique_ptr<Store>> owned_;
  Stores sources_;
  std::optional<Plan> plan_;
};

}  // namespace

Summary Client::copy_each(const std::vector<FilePair>& pairs, const CopyEachOptions& options,
                          const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const std::vector<FileCopy> file_copies = sorted_file_copies(pairs);
  const std::vector<Bundle> bundles = bundles_of(file_copies);
  if (options.abandon) {
    for (const Bundle& bundle : bundles) abandon(call, bundle);
    return call.summary();
  }

  // All are planned first, so that a wrong name is refused before any byte has moved.
  std::list<PlannedCopy> copies;
  for (const Bundle& bundle : bundles) copies.emplace_back(call, bundle, options.keep_attributes);

  for (; !copies.empty(); copies.pop_front()) copies.front().run();
  return call.summary();
}

}  // namespace railyard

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

struct Move {
  Location source;
  Location destination;
};

/// The file copies of one transfer, in byte order, and the folder that holds its bookkeeping.
struct Bundle {
  Location root;
  std::span<const Move> moves;

  [[nodiscard]] std::string key_of(const Move& move) const {
    return root.path_to(move.destination);
  }

  [[nodiscard]] std::string origin() const {
    std::string text;
    for (const Move& move : moves) text += move.source.text() + '\0' + key_of(move) + '\0';
    return text;
  }
};

Location parse_file(std::string_view text) {
  Location location = Location::parse(text);
  if (location.names_folder) fail(ErrorKind::invalid, "{} is a folder; name a file", text);
  return location;
}

std::vector<Move> sorted_moves(const std::vector<FilePair>& pairs) {
  std::map<std::string, Move> by_destination;
  for (const FilePair& pair : pairs) {
    const Move move{parse_file(pair.source), parse_file(pair.destination)};
    const auto& [name, known] = *by_destination.try_emplace(move.destination.text(), move).first;
    if (known.source.text() != move.source.text()) {
      fail(ErrorKind::invalid, "{} and {} would both land on {}; give each a name of its own",
           known.source.text(), move.source.text(), name);
    }
  }
  std::vector<Move> moves;
  for (auto& [name, move] : by_destination) moves.push_back(std::move(move));
  return moves;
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
Bundle next_bundle(std::span<const Move> moves) {
  Bundle bundle;
  const Location own = moves.front().destination.parent();
  for (Location folder = own;; folder = folder.parent()) {
    const auto end = std::ranges::partition_point(
        moves, [&](const Move& move) { return folder.contains(move.destination.parent()); });
    const std::span<const Move> below(moves.begin(), end);
    if (below.size() > bundle.moves.size() &&
        (folder.path == own.path || may_hold_bookkeeping(folder))) {
      bundle = {folder, below};
    }
    if (folder.is_root() || end == moves.end()) return bundle;
  }
}

std::vector<Bundle> bundles_of(std::span<const Move> moves) {
  std::vector<Bundle> bundles;
  for (; !moves.empty(); moves = moves.subspan(bundles.back().moves.size())) {
    bundles.push_back(next_bundle(moves));
  }
  return bundles;
}

void abandon(Call& call, const Bundle& bundle) {
  std::set<std::string> folders;
  for (const Move& move : bundle.moves) folders.emplace(parent_of(bundle.key_of(move)));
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
    parallel_for(files.size(), width_for(sources_), [&](std::size_t index) {
      files[index] = look_at(*sources_[numbers[index]], bundle.moves[index]);
    });

    plan_.emplace(any_remote(sources_) || any_remote({destination_.get()}), context_.tally);
    Planner planner(*plan_, destination_.get(), context_);
    for (std::size_t index = 0; index < files.size(); ++index) {
      planner.add_file(*sources_[numbers[index]], numbers[index], files[index],
                       bundle.key_of(bundle.moves[index]));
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
    for (const Move& move : bundle_.moves) {
      const Location folder = move.source.parent();
      const auto [known, fresh] = by_folder.try_emplace(folder.text(), sources_.size());
      if (fresh) sources_.push_back(owned_.emplace_back(call.open(folder)).get());
      numbers.push_back(known->second);
    }
    return numbers;
  }

  [[nodiscard]] ObjectInfo look_at(Store& store, const Move& move) const {
    throw_if_stopped(context_.stop);
    const std::string name = move.source.text();
    auto file = store.stat(move.source.name(), true);
    if (!file) fail(ErrorKind::not_found, "{} does not exist; check the name", name);
    if (file->type != FileType::file) fail(ErrorKind::invalid, "{} is a folder; name a file", name);
    if (move.source.resolved().text() == move.destination.text()) {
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
    parallel_for(bundle_.moves.size(), destination_->traits().width, [&](std::size_t index) {
      const std::string& path = bundle_.moves[index].destination.path;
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
  Sources sources_;
  std::optional<Plan> plan_;
};

}  // namespace

Summary Client::copy_each(const std::vector<FilePair>& pairs, const CopyEachOptions& options,
                          const Monitor& monitor) const {
  Call call(state_->config, state_->on_notice, *monitor.state_);
  const std::vector<Move> moves = sorted_moves(pairs);
  const std::vector<Bundle> bundles = bundles_of(moves);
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

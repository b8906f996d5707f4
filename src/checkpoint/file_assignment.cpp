#include "checkpoint/file_assignment.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "checkpoint/stream_io.hpp"
#include "transfer/planner.hpp"

namespace railyard::checkpoint {
namespace {

constexpr std::uint64_t min_range_bytes = 4 * mib;

struct Report {
  std::vector<FileRange> named;
  /// What a listing of the whole folder found. Only the rank that lists it has any.
  std::vector<FileRange> found;

  static void fields(auto& self, auto& codec) { codec(self.named, self.found); }
};

struct Totals {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;

  static void fields(auto& self, auto& codec) { codec(self.files, self.bytes); }
};

Report list_and_sync(Store& store, const std::string& folder, const Written& written, bool lists) {
  Report report;
  const auto add = [&](std::vector<FileRange>& ranges, const ObjectInfo& info) {
    ranges.push_back({{info.key.substr(folder.size()), info.type, info.fingerprint.size,
                       info.attributes, info.link_target}});
    return true;
  };
  std::set<std::string_view> folders;
  for (const std::string& path : written.paths) {
    // Record each parent folder that other users cannot enter, so that the files below it are as
    // private in the container.
    for (auto above = parent_of(path); !above.empty() && folders.insert(above).second;
         above = parent_of(above)) {
      const auto info = store.stat(folder + std::string(above), false);
      if (info && info->type == FileType::folder && (info->attributes.mode & S_IXOTH) == 0)
        report.named.push_back({{std::string(above), info->type, 0, info->attributes}});
    }
    const auto info = store.stat(folder + path, false);
    if (!info) {
      fail(ErrorKind::not_found, "{} was routed but never written; write every file that is routed",
           path);
    }
    if (info->type != FileType::folder) {
      add(report.named, *info);
    } else {
      store.list(folder + path + '/', Listing::tree,
                 [&](const ObjectInfo& below) { return add(report.named, below); });
    }
  }
  if (lists) {
    store.list(folder, Listing::tree,
               [&](const ObjectInfo& info) { return add(report.found, info); });
  }
  make_durable(store, folder, report.named);
  make_durable(store, folder, report.found);
  return report;
}

class FileAssignment {
 public:
  FileAssignment(const std::vector<Report>& reports, const Dataset& dataset)
      : dataset_(dataset), files_of_ranks_(reports.size()), ranks_of_part_(dataset.parts) {
    for (Rank rank = 0; rank < reports.size(); ++rank) {
      files_of_ranks_[rank].rank = rank;
      ranks_of_part_[dataset.part_of_rank[rank]].push_back(rank);
      for (const FileRange& range : reports[rank].named)
        add_file(range.entry, rank).writers.push_back(rank);
    }
    for (Rank rank = 0; rank < reports.size(); ++rank) {
      for (const FileRange& range : reports[rank].found) add_file(range.entry, rank);
      if (!reports[rank].found.empty()) keep_together(ranks_of_part_[dataset.part_of_rank[rank]]);
    }
    for (const auto& [path, file] : files_) divide(file);
  }

  std::vector<RankFiles>& files_of_ranks() { return files_of_ranks_; }
  Totals totals;

 private:
  struct File {
    Entry entry;
    Rank first = 0;
    std::vector<Rank> writers;
  };

  File& add_file(const Entry& entry, Rank rank) {
    File& file = files_.try_emplace(entry.path, File{entry, rank}).first->second;
    if (entry.type != FileType::folder &&
        dataset_.part_of_rank[file.first] != dataset_.part_of_rank[rank]) {
      fail(ErrorKind::conflict,
           "ranks {} and {} both wrote {}, but do not share a cache; give each its own file, use a "
           "cache that they share, or bypass the cache",
           file.first, rank, entry.path);
    }
    // A client of a shared file system may not have seen the others' writes yet.
    if (entry.size > file.entry.size) file.entry = entry;
    return file;
  }

  void keep_together(const std::vector<Rank>& ranks) {
    for (const Rank rank : ranks) {
      std::vector<Rank>& co_writers = files_of_ranks_[rank].co_writers;
      if (rank != ranks.front() && std::ranges::count(co_writers, ranks.front()) == 0) {
        co_writers.push_back(ranks.front());
      }
    }
  }

  void divide(const File& file) {
    const Entry& entry = file.entry;
    const auto& ranks =
        file.writers.empty() ? ranks_of_part_[dataset_.part_of_rank[file.first]] : file.writers;
    if (entry.type == FileType::file) {
      ++totals.files;
      totals.bytes += entry.size;
      keep_together(file.writers);
    }
    const std::uint64_t range_bytes =
        std::max(min_range_bytes, divide_up(entry.size, ranks.size() * mib) * mib);
    for (FileRange& range : cut_into_ranges(entry, range_bytes)) {
      RankFiles& rank_files = files_of_ranks_[ranks[turn_++ % ranks.size()]];
      rank_files.bytes += range.length;
      rank_files.pieces.push_back(std::move(range));
    }
  }

  const Dataset& dataset_;
  std::vector<RankFiles> files_of_ranks_;
  std::vector<std::vector<Rank>> ranks_of_part_;
  std::map<std::string, File> files_;
  std::size_t turn_ = 0;
};

}  // namespace

RankFiles assign_files(Collectives& peers, Store& store, const std::string& folder,
                       const Written& written, Dataset& dataset) {
  const bool adopts = !peers.all(!written.whole_folder);
  Report own;
  peers.run_all(
      [&] { own = list_and_sync(store, folder, written, adopts && written.lists_folder); });
  const std::vector<Report> reports = peers.gather(own);
  Totals totals;
  auto rank_files = peers.scatter<RankFiles>([&] {
    FileAssignment assignment(reports, dataset);
    totals = assignment.totals;
    return std::move(assignment.files_of_ranks());
  });
  totals = peers.broadcast<Totals>([&] { return totals; });
  dataset.files = totals.files;
  dataset.bytes = totals.bytes;
  return rank_files;
}

void plan_rank_files(Plan& plan, const std::vector<RankFiles>& files_of_ranks, const Source& origin,
                     const std::string& folder, const Context& context) {
  std::map<std::string_view, std::pair<Entry, std::vector<Extent>>> files;
  for (const RankFiles& rank_files : files_of_ranks) {
    for (const FileRange& range : rank_files.pieces) {
      auto& [entry, extents] = files[range.entry.path];
      if (range.offset == 0) {
        entry = range.entry;
        entry.writer = rank_files.rank;
      }
      if (range.length > 0) extents.push_back(range.extent(0, folder + range.entry.path));
    }
  }
  Planner planner(plan, nullptr, context);
  planner.add({.type = FileType::folder}, {}, origin, folder);
  for (auto& [path, file] : files) {
    std::ranges::sort(file.second, {}, &Extent::file_offset);
    planner.add(file.first, file.second, origin, folder + file.first.path);
  }
  planner.close();
}

}  // namespace railyard::checkpoint

#include "container/ops/browse.hpp"

#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "data/stream.hpp"
#include "transfer/memory_sink.hpp"

namespace railyard {
namespace {

constexpr int max_links_followed = 40;

// The first keys that come after a path's own rows, and after all that is in a folder.
std::string after_entry(std::string path) { return path.append(1, '\1'); }
std::string after_subtree(std::string folder) {
  ++folder.back();
  return folder;
}

std::string key_of(std::string_view path) {
  const std::string key = std::filesystem::path(path).relative_path().lexically_normal();
  return key == "." ? "" : key;
}

}  // namespace

std::string Browser::describe(std::string_view path) const {
  return fmt::format("'{}' in version '{}' of {}", path, name_, store_.url(""));
}

// A version that was saved from S3 has no entries for its folders.
IndexEntry Browser::find(std::string_view path) {
  std::string key = key_of(path);
  if (!is_folder_key(key)) {
    if (auto file = index_.find(key)) return std::move(*file);
    key += '/';
  }
  if (!key.empty()) {
    const auto first = index_.first_from(key);
    if (!first || !first->entry.path.starts_with(key)) {
      fail(ErrorKind::not_found, "there is no {}; railyard ls --name lists what there is",
           describe(path));
    }
  }
  return {{.path = key, .type = FileType::folder}};
}

IndexEntry Browser::follow(std::string_view path) {
  IndexEntry file = find(path);
  for (int links = 0; file.entry.type == FileType::link; ++links) {
    const std::string& target = file.entry.link_target;
    const std::string next = key_of(std::string(parent_of(file.entry.path)) + target);
    if (target.starts_with('/') || next == ".." || next.starts_with("../") ||
        links == max_links_followed) {
      fail(ErrorKind::invalid, "{} is a link to {}, which leads to no file of the version",
           describe(path), target);
    }
    file = find(next);
  }
  return file;
}

void Browser::list(std::string_view path, bool recursive,
                   const std::function<void(const Entry&)>& visit) {
  Entry top = find(path).entry;
  if (top.type != FileType::folder) {
    top.path = std::string(name_in_parent(top.path));
    return visit(top);
  }
  const std::string& folder = top.path;
  for (std::string from = after_entry(folder);;) {
    auto next = index_.first_from(from);
    if (!next || !next->entry.path.starts_with(folder)) return;
    Entry& entry = next->entry;
    const std::size_t slash = recursive ? entry.path.npos : entry.path.find('/', folder.size());
    if (slash != entry.path.npos && slash + 1 < entry.path.size()) {
      entry = {.path = entry.path.substr(0, slash + 1), .type = FileType::folder};
    }
    from = slash == entry.path.npos ? after_entry(entry.path) : after_subtree(entry.path);
    entry.path.erase(0, folder.size());
    visit(entry);
  }
}

IndexEntry Browser::find_file(std::string_view path) {
  IndexEntry file = follow(path);
  if (file.entry.type == FileType::folder) {
    fail(ErrorKind::invalid, "{} is a folder; name a file", describe(path));
  }
  return file;
}

void Browser::read(const std::vector<ReadRange>& ranges, Context& context) {
  std::map<std::string_view, std::vector<MemorySink::Target>> files;
  for (const auto& [path, offset, buffer] : ranges) files[path].push_back({offset, buffer});
  MemorySink memory(context);
  // In the index's order, so that each shard is loaded once.
  for (auto& [path, targets] : files) {
    const IndexEntry file = find_file(path);
    memory.add(file.entry, file.extents, std::move(targets), describe(path));
  }
  context.counters.files += files.size();
  memory.fill_from(store_.with_targets());
}

void Browser::read(std::string_view path, const std::function<void(std::string_view)>& sink,
                   Context& context) {
  const IndexEntry file = find_file(path);
  ++context.counters.files;
  context.counters.bytes += file.entry.size;
  try {
    stream_extents(file.extents, file.entry.size, store_.with_targets(), sink, context);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::unavailable) throw;
    fail(error.kind(), "cannot read '{}' in version '{}': {}", path, name_, error.what());
  }
}

}  // namespace railyard

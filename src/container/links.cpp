#include "container/links.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "base/error.hpp"
#include "base/parallel.hpp"
#include "container/catalogue.hpp"
#include "container/index.hpp"
#include "container/layout.hpp"

namespace railyard {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t files_at_once = 4096;

void for_each_file(Store& store, const VersionRecord& version,
                   const std::function<bool(const std::string&)>& is_wanted,
                   const std::function<void(const std::string&)>& visit) {
  std::vector<std::string> paths;
  const auto visit_all = [&] {
    parallel_for(paths.size(), store.traits().width, [&](std::size_t at) { visit(paths[at]); });
    paths.clear();
  };
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.type == FileType::file && is_wanted(file.entry.path)) {
      paths.push_back(file.entry.path);
    }
    if (paths.size() == files_at_once) visit_all();
  });
  visit_all();
}

void link(const fs::path& stored, const fs::path& named, const std::string& unique) {
  std::error_code error;
  if (fs::equivalent(stored, named, error)) return;
  const fs::path temporary = named.parent_path() / fmt::format(".new-{}", unique);
  fs::create_directories(named.parent_path(), error);
  fs::create_hard_link(stored, temporary, error);
  if (error) fs::create_symlink(stored.lexically_relative(named.parent_path()), temporary, error);
  if (!error) fs::rename(temporary, named, error);
  // A rename onto another link to the same file does nothing.
  std::error_code ignored;
  fs::remove(temporary, ignored);
  if (error) fail_errno(error.value(), "make the link", named.native());
}

std::string promise_key(const VersionRecord& version) {
  return layout::data_of(version.transfer.id) + "links-due";
}

}  // namespace

bool has_links(const VersionRecord& version) {
  return version.transfer.folder.starts_with(layout::data);
}

void promise_links(Store& store, const VersionRecord& version) {
  if (has_links(version)) store.put_note(promise_key(version), "links");
}

bool are_links_due(Store& store, const VersionRecord& version) {
  return has_links(version) && store.stat(promise_key(version), false);
}

void make_links(const Container& container, const VersionRecord& version) {
  if (!has_links(version)) return;
  Store& store = container.store();
  std::vector<TreeReader> later;
  if (container.require("").transfer.id != version.transfer.id) {
    for (const VersionRecord& other : container.versions()) {
      if (has_links(other) && is_newer(other, version)) later.emplace_back(store, other.tree);
    }
  }

  std::map<std::string, bool> is_reserved;
  const auto is_free = [&](const std::string& path) {
    const std::string top = path.substr(0, path.find('/'));
    if (top != path && is_reserved.emplace(top, false).second) {
      container.consult([&](const Record&, Catalogue& catalogue) {
        is_reserved[top] = catalogue.folders_used(top.substr(0, top.find('~'))) > 0;
      });
      if (is_reserved[top]) {
        container.context().notify(fmt::format(
            "made no links in {}: it is the folder of a saved version", store.locate(top)));
      }
    }
    return (top == path || !is_reserved[top]) && std::ranges::none_of(later, [&](TreeReader& tree) {
             return tree.find(path).has_value();
           });
  };
  for_each_file(store, version, is_free, [&](const std::string& path) {
    link(store.locate(version.transfer.folder + path), store.locate(path),
         container.context().runtime.random_id());
  });
  store.remove({promise_key(version)});
}

void leave_at_named_paths(const Container& container, const VersionRecord& version) {
  if (!has_links(version)) return;
  Store& store = container.store();
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    const Entry& entry = file.entry;
    const fs::path named = store.locate(entry.path);
    std::error_code error;
    if (entry.type == FileType::file && !fs::is_regular_file(named, error)) {
      link(store.locate(version.transfer.folder + entry.path), named,
           container.context().runtime.random_id());
    } else if (entry.type == FileType::link && !fs::exists(fs::symlink_status(named, error))) {
      fs::create_directories(named.parent_path(), error);
      fs::create_symlink(entry.link_target, named, error);
      if (error) fail_errno(error.value(), "make the link", named.native());
    }
  });
}

void remove_links(Store& store, const VersionRecord& version) {
  if (!has_links(version)) return;
  const auto all = [](const std::string&) { return true; };
  for_each_file(store, version, all, [&](const std::string& path) {
    const fs::path stored = store.locate(version.transfer.folder + path);
    const fs::path named = store.locate(path);
    std::error_code error;
    if (!fs::equivalent(stored, named, error)) return;
    version.leaves_files ? fs::rename(stored, named, error) : void(fs::remove(named, error));
    if (error) fail_errno(error.value(), "remove the link", named.native());
    std::string_view folder = parent_of(path);
    while (!folder.empty() && ::rmdir(store.locate(folder).c_str()) == 0)
      folder = parent_of(folder);
  });
}

}  // namespace railyard

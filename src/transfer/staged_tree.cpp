#include "transfer/staged_tree.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/codec.hpp"
#include "cluster/rendezvous.hpp"
#include "io/parallel.hpp"
#include "store/file_system_calls.hpp"

namespace railyard {
namespace {

constexpr std::string_view folder_list_suffix = ".folders";

std::string folder_list_key(std::string_view name) {
  return std::string(name).append(folder_list_suffix);
}

std::vector<Entry> entries_in(const Plan& plan, std::size_t batch) {
  std::vector<Entry> entries;
  for (Segment& segment : plan.batch(batch)) {
    if (segment.part == 0) entries.push_back(std::move(segment.entry));
  }
  return entries;
}

std::set<std::string> read_folder_list(Store& store, std::string_view name) {
  std::vector<std::string> folders;
  try {
    if (const auto content = read_framed(store, folder_list_key(name)))
      folders = decode<std::vector<std::string>>(*content, store.url(folder_list_key(name)));
  } catch (const Error& error) {
    // With a damaged list, the hidden folders below the root stay behind, which is harmless.
    if (error.kind() != ErrorKind::damaged) throw;
  }
  folders.emplace_back();
  return {folders.begin(), folders.end()};
}

}  // namespace

bool StagedTree::exists(std::string_view folder) const {
  return std::binary_search(existing_.begin(), existing_.end(), folder);
}

std::string_view StagedTree::base_of(std::string_view path) const {
  while (!path.empty() && !exists(path)) path = parent_of(path);
  return path;
}

std::string StagedTree::key_of(std::string_view path) const {
  const std::string_view base = base_of(path);
  return fmt::format("{}{}/{}", base, name_, path.substr(base.size()));
}

void StagedTree::begin(std::string_view transfer_id) {
  if (existing_.size() > 1)
    put_durably(store_, {{folder_list_key(name_), to_frame(encode(existing_))}}, transfer_id);
}

void StagedTree::require_present(const std::vector<Entry>& entries, bool staged) const {
  parallel_for(entries.size(), store_.traits().concurrency, [&](std::size_t index) {
    const Entry& entry = entries[index];
    const auto found = store_.stat(staged ? key_of(entry.path) : entry.path, false);
    if (!found || found->type != entry.type ||
        (entry.type == FileType::file && found->fingerprint.size != entry.size))
      throw TransferStateLost(store_.url(entry.path));
  });
}

void StagedTree::require_all(const Plan& plan) const {
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch)
    require_present(entries_in(plan, batch), true);
}

void StagedTree::rename_all(const Plan& plan) {
  FileSystemCalls& calls = *store_.file_system_calls();
  // Folders that existed, or that another process has made since. Their files are renamed singly.
  std::set<std::string> merged(existing_.begin(), existing_.end());
  for (std::size_t batch = 0; batch < plan.batch_count(); ++batch) {
    std::vector<std::string> files;
    std::vector<Entry> moved_with_folder;
    for (Entry& entry : entries_in(plan, batch)) {
      const std::string& path = entry.path;
      if (exists(path)) continue;
      if (!merged.contains(std::string(parent_of(path)))) {
        moved_with_folder.push_back(std::move(entry));
      } else if (entry.type != FileType::folder) {
        files.push_back(path);
      } else if (!calls.rename(key_of(path), path)) {
        merged.insert(path);
      }
    }
    parallel_for(files.size(), store_.traits().concurrency,
                 [&](std::size_t index) { calls.rename(key_of(files[index]), files[index]); });
    require_present(moved_with_folder, false);
  }
  calls.sync_folders(merged);
}

void StagedTree::remove_in(const std::set<std::string>& folders) {
  const std::vector<std::string> all(folders.begin(), folders.end());
  parallel_for(all.size(), store_.traits().concurrency, [&](std::size_t index) {
    ignore_races([&] { remove_tree(store_, fmt::format("{}{}/", all[index], name_)); });
  });
}

void remove_staged_tree(Store& store, std::string_view name) {
  const std::vector<std::string> root{""};
  StagedTree(store, std::string(name), root).remove_in(read_folder_list(store, name));
  store.remove({folder_list_key(name)});
}

std::string_view staged_tree_of(std::string_view key) {
  if (key.ends_with(folder_list_suffix)) key.remove_suffix(folder_list_suffix.size());
  return without_slash(key);
}

}  // namespace railyard

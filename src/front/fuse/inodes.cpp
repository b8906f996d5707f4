#include "inodes.hpp"

#include <fuse_lowlevel.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "fs/internal.hpp"

namespace railyard::fuse {

std::shared_ptr<void> Handle::before_write(std::uint64_t from, std::uint64_t to) const {
  return uses_tokens ? internal::before_write(file, {from, to}, this) : nullptr;
}

std::shared_ptr<void> Handle::before_resize(std::uint64_t size) const {
  // The wait may show that another node has shrunk the file.
  for (;;) {
    const std::uint64_t from = std::min(size, file.status().bytes);
    auto permit = before_write(from, UINT64_MAX);
    if (file.status().bytes >= from) return permit;
  }
}

bool Handle::has_missed_writes() {
  if (!uses_tokens || internal::sharing_of(file) != internal::WriteSharing::contended) return false;
  const std::uint64_t changes = internal::outside_changes(file);
  return changes_shown.exchange(changes) != changes;
}

std::optional<File> Inode::file() const {
  const std::scoped_lock lock(mutex_);
  if (handles_.empty() || internal::is_fenced(handles_.back().file)) return std::nullopt;
  return handles_.back().file;
}

std::optional<File> Inode::file_with_tokens() const {
  const std::scoped_lock lock(mutex_);
  for (const Handle& handle : handles_) {
    if (handle.uses_tokens && !internal::is_fenced(handle.file)) return handle.file;
  }
  return std::nullopt;
}

double Inode::status_timeout_seconds() const {
  const auto file = file_with_tokens();
  return file && internal::sharing_of(*file) != internal::WriteSharing::none
             ? 0
             : cache_timeout_seconds;
}

bool Inode::is_open() const {
  const std::scoped_lock lock(mutex_);
  return !handles_.empty();
}

bool Inode::is_gone_or_flushed(const void* handle, Duration lately) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::none_of(handles_, [&](const Handle& each) {
    return &each == handle && std::chrono::steady_clock::now() - each.flushed_at.load() > lately;
  });
}

bool Inode::has_writer() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(handles_, &Handle::writes);
}

Handle& Inode::add(const File& file, bool writes, std::uint64_t revision, bool uses_tokens) {
  const std::scoped_lock lock(mutex_);
  return handles_.emplace_back(shared_from_this(), file, writes, revision, uses_tokens);
}

void Inode::remove(const Handle& handle) {
  std::list<Handle> removed;  // Destroyed after the mutex is unlocked.
  const std::scoped_lock lock(mutex_);
  removed.splice(removed.end(), handles_, std::ranges::find(handles_, &handle, [](auto& each) {
                   return static_cast<const Handle*>(&each);
                 }));
}

Status Inode::reported_status() const {
  const std::scoped_lock lock(mutex_);
  return reported_status_;
}

void Inode::set_reported_status(const Status& status) {
  const std::scoped_lock lock(mutex_);
  reported_status_ = status;
}

void Inode::note_write(std::uint64_t end) {
  const std::scoped_lock lock(mutex_);
  reported_status_.bytes = std::max(reported_status_.bytes, end);
  pages_revision_ = 0;
}

void Inode::follow_merge() {
  const auto opened = file();
  if (!opened) return;
  const std::uint64_t id = opened->status().id;
  const std::scoped_lock lock(mutex_);
  reported_status_.id = id;
}

bool Inode::is(const Status& status) const {
  const std::scoped_lock lock(mutex_);
  // Its cached pages may hold writes that are lost, so a new open must get a new inode.
  if (!handles_.empty() && internal::is_fenced(handles_.front().file)) return false;
  return status.type == type_ && (type_ == FileType::folder || status.id == reported_status_.id);
}

bool Inode::keeps_pages_for(std::uint64_t revision) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(pages_revision_, revision) != revision) are_older_pages_gone_ = false;
  return revision != 0 && are_older_pages_gone_;
}

void Inode::note_read(const Handle& handle, std::uint64_t revision) {
  const std::scoped_lock lock(mutex_);
  if (revision != pages_revision_) pages_revision_ = 0;
  // Only a read proves that the kernel has finished the open, and so has dropped the older pages.
  if (handle.revision_at_open == pages_revision_) are_older_pages_gone_ = true;
}

void Inode::mark_pages_stale() {
  const std::scoped_lock lock(mutex_);
  pages_revision_ = 0;
}

Inodes::PathLock::PathLock(Inodes& table, std::initializer_list<Name> names, bool moves)
    : table_(table), moves_(moves) {
  std::unique_lock lock(table_.mutex_);
  table_.released_.wait(lock, [&] {
    paths_.clear();
    for (const Name& name : names) {
      if (auto path = path_of(name)) paths_.push_back(std::move(*path));
    }
    if (paths_.size() < names.size()) paths_.clear();
    return std::ranges::none_of(table_.path_locks_, [&](const PathLock* other) {
      return other->moves_ && (other->covers(*this) || (moves_ && covers(*other)));
    });
  });
  position_ = table_.path_locks_.insert(table_.path_locks_.end(), this);
  if (!moves_) return;
  table_.released_.wait(lock, [&] {
    return std::ranges::none_of(
        table_.path_locks_, [&](const PathLock* other) { return other != this && covers(*other); });
  });
}

Inodes::PathLock::~PathLock() {
  const std::scoped_lock lock(table_.mutex_);
  table_.path_locks_.erase(position_);
  table_.released_.notify_all();
}

const std::string& Inodes::PathLock::path(std::size_t index) const {
  if (!has_path()) throw PosixError{ESTALE};
  return paths_.at(index);
}

bool Inodes::PathLock::covers(const PathLock& other) const {
  for (const std::string& top : paths_) {
    for (const std::string& path : other.paths_) {
      if (path == top || (path.starts_with(top) && path[top.size()] == '/')) return true;
    }
  }
  return false;
}

Inodes::Inodes(const Status& root) : last_number_(FUSE_ROOT_ID) {
  inodes_[FUSE_ROOT_ID] = std::make_shared<Inode>(FUSE_ROOT_ID, root);
}

InodePtr Inodes::at(std::uint64_t number) const {
  const std::scoped_lock lock(mutex_);
  const auto found = inodes_.find(number);
  if (found == inodes_.end()) throw PosixError{ESTALE};
  return found->second;
}

InodePtr Inodes::find(const Name& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = name.inode.children_.find(name.name);
  return found == name.inode.children_.end() ? nullptr : inodes_.at(found->second->number_);
}

InodePtr Inodes::find(std::uint64_t id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = by_id_.find(id);
  return found == by_id_.end() ? nullptr : inodes_.at(found->second->number_);
}

std::string Inodes::replaced_at(const Inode& inode) const {
  const std::scoped_lock lock(mutex_);
  if (!inode.replaced_at_) throw PosixError{ESTALE};
  return *inode.replaced_at_;
}

bool Inodes::is_cached(const Name& name) const {
  const InodePtr inode = find(name);
  const std::scoped_lock lock(mutex_);
  return inode &&
         to_seconds(std::chrono::steady_clock::now() - inode->looked_up_) < cache_timeout_seconds;
}

std::vector<InodePtr> Inodes::open_files() const {
  std::vector<InodePtr> open;
  const std::scoped_lock lock(mutex_);
  for (const auto& [number, inode] : inodes_) {
    if (inode->is_open()) open.push_back(inode);
  }
  return open;
}

void Inodes::unindex(const Inode& inode) {
  const auto indexed = by_id_.find(inode.indexed_id_);
  if (indexed != by_id_.end() && indexed->second == &inode) by_id_.erase(indexed);
}

InodePtr Inodes::remember(const Name& name, const Status& status) {
  const std::scoped_lock lock(mutex_);
  Inode* inode = detach(name);
  if (inode == nullptr || !inode->is(status)) {
    if (inode != nullptr) inode->replaced_at_ = path_of(name);
    const auto linked = status.links > 1 ? by_id_.find(status.id) : by_id_.end();
    if (linked != by_id_.end() && linked->second->is(status)) {
      inode = linked->second;
    } else {
      const std::uint64_t number = ++last_number_;
      inode = (inodes_[number] = std::make_shared<Inode>(number, status)).get();
    }
  }
  if (status.type != FileType::folder) {
    unindex(*inode);
    by_id_[inode->indexed_id_ = status.id] = inode;
  }
  attach(*inode, name);
  inode->set_reported_status(status);
  ++inode->lookups_;
  inode->looked_up_ = std::chrono::steady_clock::now();
  return inodes_.at(inode->number_);
}

void Inodes::forget(std::uint64_t number, std::uint64_t lookups) {
  const std::scoped_lock lock(mutex_);
  const auto found = inodes_.find(number);
  if (found == inodes_.end() || number == FUSE_ROOT_ID) return;
  Inode& inode = *found->second;
  inode.lookups_ -= std::min(lookups, inode.lookups_);
  if (inode.lookups_ > 0) return;
  for (const auto& [parent, name] : std::exchange(inode.names_, {})) parent->children_.erase(name);
  for (const auto& [name, child] : std::exchange(inode.children_, {}))
    std::erase(child->names_, std::pair(&inode, name));
  unindex(inode);
  inodes_.erase(found);
}

void Inodes::move(const Name& from, const Name& to) {
  const std::scoped_lock lock(mutex_);
  Inode* inode = detach(from);
  if (Inode* replaced = detach(to)) replaced->replaced_at_ = path_of(to);
  if (inode != nullptr) attach(*inode, to);
}

void Inodes::remove(const Name& name) {
  const std::scoped_lock lock(mutex_);
  detach(name);
}

std::optional<std::string> Inodes::path_of(const Name& name) {
  std::vector<std::string_view> names;
  if (!name.name.empty()) names.push_back(name.name);
  for (const Inode* inode = &name.inode; inode->number_ != FUSE_ROOT_ID;) {
    if (inode->names_.empty()) return std::nullopt;
    names.emplace_back(inode->names_.back().second);
    inode = inode->names_.back().first;
  }
  std::string path;
  for (auto each = names.rbegin(); each != names.rend(); ++each) path.append("/").append(*each);
  return path.empty() ? "/" : path;
}

Inode* Inodes::detach(const Name& name) {
  const auto found = name.inode.children_.find(name.name);
  if (found == name.inode.children_.end()) return nullptr;
  Inode* inode = found->second;
  std::erase(inode->names_, std::pair(&name.inode, found->first));
  name.inode.children_.erase(found);
  return inode;
}

void Inodes::attach(Inode& inode, const Name& name) {
  inode.names_.emplace_back(&name.inode, name.name);
  name.inode.children_[std::string(name.name)] = &inode;
}

}  // namespace railyard::fuse

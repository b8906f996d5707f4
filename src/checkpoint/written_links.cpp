#include "checkpoint/written_links.hpp"

#include <filesystem>
#include <vector>

#include "base/error.hpp"
#include "checkpoint/stream_io.hpp"
#include "store/posix/file_copy.hpp"
#include "store/posix/posix_store.hpp"
#include "transfer/links.hpp"

namespace railyard::checkpoint {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> paths_in(const std::string& folder, FileType type,
                                  const Context& context) {
  const auto store = posix::open_store(folder, context);
  std::vector<std::string> paths;
  store->list("", Listing::tree, [&](const ObjectInfo& info) {
    if (info.type == type) paths.push_back(store->url(info.key));
    return true;
  });
  return paths;
}

void remove_link(const fs::path& link) {
  std::error_code error;
  fs::remove(link, error);
  if (error) fail_errno(error.value(), "replace the link", link.native());
}

void make_link(const fs::path& target, const fs::path& link) {
  std::error_code error;
  fs::create_symlink(target, link, error);
  if (error) fail_errno(error.value(), "make the link", link.native());
}

void follow(const fs::path& link, const Context& context) {
  std::error_code error;
  const fs::path target = fs::canonical(link, error);
  if (fs::is_regular_file(target, error)) return posix::replace_with_copy(target, link);
  if (!fs::is_directory(target, error)) return;

  // List the target before the link is removed, so that a loop through the link is detected.
  const auto source = posix::open_store(target, context);
  std::vector<ObjectInfo> entries;
  source->list("", Listing::source_by_links, [&](const ObjectInfo& info) {
    entries.push_back(info);
    return true;
  });
  remove_link(link);
  make_folders_like(link.native() + '/', target.native() + '/', "");
  for (const ObjectInfo& info : entries) {
    if (info.type == FileType::folder)
      make_folders_like(link.native() + '/', target.native() + '/', info.key);
    if (info.type == FileType::file) posix::copy_file(source->url(info.key), link / info.key);
    if (info.type == FileType::link) make_link(info.link_target, link / info.key);
  }
}

void make_relative(const fs::path& link, const std::string& folder) {
  std::error_code error;
  const fs::path target = fs::read_symlink(link, error).lexically_normal();
  if (!target.native().starts_with(folder + '/')) return;
  remove_link(link);
  make_link(target.lexically_relative(link.parent_path()), link);
}

}  // namespace

void resolve_symbolic_links(const std::string& folder, OutsideLinks policy,
                            const Context& context) {
  for (const std::string& link : paths_in(folder, FileType::link, context)) {
    if (policy == OutsideLinks::follow) follow(link, context);
    const auto outside =
        policy == OutsideLinks::refuse ? target_outside(link, folder) : std::nullopt;
    if (outside) {
      fail(ErrorKind::invalid,
           "{} is a link to {}, outside the dataset, which would lack that; set follow_links "
           "(SCR_FOLLOW_LINKS=1) to save what it leads to, or keep_links (SCR_KEEP_LINKS=1) to "
           "save the link alone",
           link.substr(folder.size() + 1), *outside);
    }
    make_relative(link, folder);
  }
}

void break_hard_links(const std::string& folder, const Context& context) {
  for (const std::string& file : paths_in(folder, FileType::file, context)) {
    std::error_code error;
    if (fs::hard_link_count(file, error) > 1) posix::replace_with_copy(file, file);
  }
}

}  // namespace railyard::checkpoint

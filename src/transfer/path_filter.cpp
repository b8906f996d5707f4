#include "transfer/path_filter.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <clocale>
#include <filesystem>
#include <utility>

#include "base/checksum.hpp"
#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/path.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

bool is_for_names(std::string_view glob) {
  return without_slash(glob).find('/') == std::string_view::npos;
}

std::string_view without_anchor(std::string_view glob) {
  return glob.substr(glob.starts_with("./") ? 2 : glob.starts_with('/') ? 1 : 0);
}

bool matches(std::string_view glob, std::string_view key) {
  // As in rsync and .gitignore, "**/" may stand for no folder at all.
  constexpr std::string_view any_folders = "**/";
  for (std::size_t at = 0; at + any_folders.size() < glob.size(); ++at) {
    if (!glob.substr(at).starts_with(any_folders) || (at > 0 && glob[at - 1] != '/')) continue;
    if (matches(std::string(glob).erase(at, any_folders.size()), key)) return true;
  }
  // A glob that ends in a slash is for folders.
  if (glob.ends_with('/') && !is_folder_key(key)) key = parent_of(key);
  if (key.empty()) return false;
  if (!is_for_names(glob)) return matches_from_top(without_anchor(glob), key);
  return std::ranges::any_of(split(without_slash(key), '/'),
                             [&](std::string_view name) { return matches_from_top(glob, name); });
}

bool any_matches(const std::vector<std::string>& globs, std::string_view key) {
  return std::ranges::any_of(globs, [&](const std::string& glob) { return matches(glob, key); });
}

// Judges by the glob's text up to its first wildcard.
bool may_match_below(std::string_view glob, std::string_view folder) {
  if (is_for_names(glob)) return true;
  glob = without_anchor(glob);
  const std::string_view stem = glob.substr(0, glob.find_first_of("*?[\\"));
  return stem.starts_with(folder) || (stem.size() < glob.size() && folder.starts_with(stem));
}

// An exclusion that silently matched nothing would let --delete remove what it was meant to keep.
std::vector<std::string> checked(std::vector<std::string> globs) {
  for (const std::string& glob : globs) {
    const std::string_view path = without_anchor(glob);
    const auto is_no_name = [](std::string_view name) {
      return name.empty() || name == "." || name == "..";
    };
    if (glob.starts_with("--")) {
      fail(ErrorKind::invalid,
           "'{0}' stands where a glob should; give the glob or, for a file of that name, '\\{0}'",
           glob);
    }
    // The shell leaves the tilde of --exclude=~/a as it is.
    if (glob.starts_with("~/") || path.find('\0') != std::string_view::npos ||
        std::ranges::any_of(split(without_slash(path), '/'), is_no_name)) {
      fail(ErrorKind::invalid,
           "no path can match '{}'; give a name, such as '*.tmp', or a path below the source",
           glob);
    }
  }
  std::ranges::sort(globs);
  return globs;
}

}  // namespace

bool matches_from_top(std::string_view glob, std::string_view key) {
  if (glob.starts_with("./")) glob.remove_prefix(2);
  const std::string pattern(without_slash(glob));
  const std::string path(without_slash(key));
  // Names are bytes. In a host program's locale, one that is not valid text might match nothing.
  static const locale_t bytes = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const locale_t usual = ::uselocale(bytes);
  const int result = ::fnmatch(pattern.c_str(), path.c_str(), FNM_LEADING_DIR);
  ::uselocale(usual);
  return result == 0;
}

PathFilter::PathFilter(std::vector<std::string> include, std::vector<std::string> exclude)
    : include_(checked(std::move(include))), exclude_(checked(std::move(exclude))) {}

bool PathFilter::chooses(std::string_view key) const {
  return key.empty() ||
         (!any_matches(exclude_, key) && (include_.empty() || any_matches(include_, key)));
}

bool PathFilter::rules_out(std::string_view key) const {
  if (chooses(key)) return false;
  if (!is_folder_key(key) || any_matches(exclude_, key)) return true;
  return std::ranges::none_of(include_,
                              [&](const std::string& glob) { return may_match_below(glob, key); });
}

void PathFilter::refuse_full_paths_in(const std::string& location) const {
  const auto names_location = [&](std::string_view folder) {
    std::error_code unknown;
    return folder != "." && (folder == location || folder == name_in_parent(location) ||
                             std::filesystem::equivalent(folder, location, unknown));
  };
  for (const std::string& glob : exclude_) {
    const std::string_view path = without_slash(glob);
    for (auto end = path.find('/', 1); end < path.size(); end = path.find('/', end + 1)) {
      if (!names_location(path.substr(0, end))) continue;
      fail(ErrorKind::invalid, "--exclude {} is matched below {}; write .{}{}", glob, location,
           glob.substr(end),
           glob.starts_with('/') ? ""
                                 : fmt::format(" or, if that is meant, /{}", without_anchor(glob)));
    }
  }
}

std::string PathFilter::signature() const {
  const auto part = [](std::string_view flag, const std::vector<std::string>& globs) {
    return globs.empty() ? "" : fmt::format(" --{} {}", flag, short_digest(encode(globs)));
  };
  return part("include", include_) + part("exclude", exclude_);
}

}  // namespace railyard

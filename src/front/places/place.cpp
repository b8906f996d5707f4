#include "front/places/place.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/log.hpp"

namespace railyard::places {
namespace {

constexpr std::string_view prefix = "railyard:";

// S3 keys are not normalised, and some servers refuse those with these names.
bool has_odd_names(const std::string& key) {
  return std::ranges::any_of(std::array{"//", "/./", "/../"}, [&](const char* name) {
    return (key + '/').find(name) != std::string::npos;
  });
}

bool is_container(const std::string& scheme, const std::string& folder) {
  try {
    std::ignore = FileSystem(scheme + folder, {.read_only = true}).status("");
    return true;
  } catch (const Error& error) {
    // A user may well lack access to the folders nearer the root.
    if (error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::denied) return false;
    if (error.kind() == ErrorKind::invalid && has_odd_names(folder)) return false;
    throw;
  }
}

[[noreturn]] void refuse(std::string_view location, std::string_view reason, int code) {
  throw FileError(ErrorKind::invalid,
                  printable(std::string(prefix).append(location)).append(": ").append(reason),
                  code);
}

}  // namespace

std::optional<std::string_view> location_in(const char* name) {
  if (name == nullptr || !std::string_view(name).starts_with(prefix)) return std::nullopt;
  return name + prefix.size();
}

Place find_place(std::string_view location) {
  const std::size_t scheme_end = location.find("://");
  const std::string scheme(scheme_end == location.npos ? "" : location.substr(0, scheme_end + 3));
  std::string file(location.substr(scheme.size()));
  if (scheme.empty() && !file.empty()) file = std::filesystem::absolute(file);
  if (file.starts_with('/')) file = std::filesystem::path(file).lexically_normal();
  const std::string_view name = std::string_view(file).substr(file.rfind('/') + 1);
  if (file.size() <= name.size() + 1 || name.empty() || name == "." || name == "..")
    refuse(location, "this names no file in a container; write railyard:CONTAINER/FILE", EISDIR);

  // The container's key stays as it is written. What follows it is a path.
  std::optional<Place> own_folder;
  for (auto end = file.rfind('/'); end != 0 && end != file.npos; end = file.rfind('/', end - 1)) {
    const std::string folder = file.substr(0, end);
    if (folder.ends_with('/')) continue;
    Place place{scheme + folder, std::filesystem::path("." + file.substr(end)).lexically_normal()};
    place.has_container = is_container(scheme, folder);
    if (place.has_container) {
      if (!place.path.starts_with("../")) return place;
      refuse(location, "'..' leads out of the container; write the name without it", EINVAL);
    }
    if (!own_folder && !folder.ends_with("/.")) own_folder = std::move(place);
  }
  if (!own_folder || file.find("/../") != file.npos)
    refuse(location, "'..' means nothing in an S3 key; write the name without it", EINVAL);
  return *own_folder;
}

FileSystem connect_to(const Place& place, bool read_only, bool create) {
  const Settings settings(place.environment);
  return FileSystem(place.container,
                    {.read_only = read_only, .create = create, .commits = CommitPolicy::on_request},
                    settings,
                    settings.get("quiet").text == "0" ? log_stderr : Client::NoticeHandler());
}

void make_folders_above(const FileSystem& files, const std::string& path) {
  for (auto end = path.find('/'); end != std::string::npos; end = path.find('/', end + 1)) {
    if (!files.status(path.substr(0, end))) files.make_folder(path.substr(0, end));
  }
}

void delete_file(const Place& place) {
  const FileSystem files = connect_to(place, false, false);
  files.remove_file(place.path);
  files.commit();
}

}  // namespace railyard::places

#include "front/places/place.hpp"

#include <cerrno>
#include <filesystem>

#include "base/log.hpp"

namespace railyard::places {
namespace {

constexpr std::string_view prefix = "railyard:";

bool is_container(const std::string& location) {
  try {
    std::ignore = FileSystem(location, {.read_only = true}).status("");
    return true;
  } catch (const Error& error) {
    // A user may well lack access to the folders nearer the root.
    if (error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::denied) return false;
    throw;
  }
}

}  // namespace

std::optional<std::string_view> location_in(const char* name) {
  if (name == nullptr || !std::string_view(name).starts_with(prefix)) return std::nullopt;
  return name + prefix.size();
}

Place find_place(std::string_view location) {
  const std::size_t scheme_end = location.find("://");
  const std::string scheme(scheme_end == location.npos ? "" : location.substr(0, scheme_end + 3));
  std::filesystem::path file = location.substr(scheme.size());
  if (scheme.empty() && !file.empty()) file = std::filesystem::absolute(file);
  file = file.lexically_normal();
  if (!file.has_filename() || !file.parent_path().has_filename()) {
    throw FileError(ErrorKind::invalid,
                    printable(std::string(prefix).append(location)) +
                        ": this names no file in a container; write railyard:CONTAINER/FILE",
                    EISDIR);
  }
  for (auto folder = file.parent_path(); folder.has_filename(); folder = folder.parent_path()) {
    const std::string container = scheme + folder.string();
    if (is_container(container)) return {container, file.lexically_relative(folder)};
  }
  return {scheme + file.parent_path().string(), file.filename()};
}

FileSystem connect_to(const Place& place, bool read_only, bool create) {
  const Settings settings;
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

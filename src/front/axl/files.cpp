#include "front/axl/files.hpp"

#include <filesystem>

#include "front/axl/failure.hpp"
#include "railyard/error.hpp"

namespace railyard::axl {
namespace {

namespace fs = std::filesystem;

/// Paths relative to a source folder. A source that is a file has the single path "".
using Names = std::vector<std::string>;

std::string joined(const std::string& folder, const std::string& name) {
  return name.empty() || folder.ends_with('/') ? folder + name : folder + '/' + name;
}

std::string base_name(const std::string& location) {
  return fs::path(location.substr(0, location.find_last_not_of('/') + 1)).filename();
}

// Links are followed, as AXL does.
void walk(const std::string& root, const std::string& name, Names& found) {
  const std::string path = joined(root, name);
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (fs::is_regular_file(status)) return found.push_back(name);
  if (!error && !fs::is_directory(status)) {
    refuse("{} is a socket, a FIFO or a device; add only files and folders", path);
  }
  if (!error) {
    for (const auto& entry : fs::directory_iterator(path, error)) {
      walk(root, fs::path(name) / entry.path().filename(), found);
    }
  }
  if (error) refuse("cannot read {}: {}; check the path", path, error.message());
}

Names files_at(const Client& client, const std::string& source) {
  Names found;
  if (!is_s3(source)) {
    walk(source, "", found);
    return found;
  }
  const auto note = [&](const FileInfo& file) {
    if (file.type == FileType::file) found.push_back(file.path);
  };
  try {
    client.list(source.ends_with('/') ? source : source + '/', note, {.recursive = true});
    return found;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
  }
  client.list(source, note);
  return {""};
}

// Whether the source goes inside the destination, under its base name. An S3 prefix does not count
// as a folder just because it has objects: other ranks may be putting them there.
bool takes_base_name(const std::string& destination, bool source_is_file) {
  if (is_s3(destination)) {
    const bool is_bucket =
        destination.find('/', std::string_view("s3://").size()) == destination.npos;
    return is_bucket || destination.ends_with('/');
  }
  std::error_code absent;
  const fs::file_status status = fs::status(destination, absent);
  if (!source_is_file && fs::is_regular_file(status)) {
    refuse("{} is a file; name a folder to copy a folder into", destination);
  }
  return fs::is_directory(status) || (source_is_file && destination.ends_with('/'));
}

std::string absolute_location(const std::string& location) {
  if (is_s3(location)) return location;
  if (location.empty() || location.find("://") != std::string::npos) {
    refuse("'{}' is not a location; give a path or s3://BUCKET/KEY", location);
  }
  return fs::absolute(location);
}

}  // namespace

std::vector<FilePair> expand_file_pairs(const Client& client, const std::string& source,
                                        const std::string& destination) {
  const std::string from = absolute_location(source);
  std::string to = absolute_location(destination);
  const Names names = files_at(client, from);
  const std::string base = base_name(from);
  if (takes_base_name(to, names == Names{""}) && base != "." && base != "..") to = joined(to, base);

  std::vector<FilePair> files;
  for (const std::string& name : names) files.push_back({joined(from, name), joined(to, name)});
  return files;
}

}  // namespace railyard::axl

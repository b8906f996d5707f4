#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "railyard/file_system.hpp"

// Shared by the MPI-IO and HDF5 front ends: splits one name into a container and a path in it.
namespace railyard::places {

/// The part of `name` after the prefix "railyard:". Nothing if it lacks that prefix.
std::optional<std::string_view> location_in(const char* name);

struct Place {
  std::string container;
  std::string path;
  bool has_container = false;  ///< find_place() has found that the container exists.
  Environment environment = Settings().environment();
};

/// Splits a file's location at the nearest container above the file or, if there is none, at the
/// file's own folder. Throws if the location cannot name a file in a container. In S3 only the path
/// is normalised, and never the container's key.
Place find_place(std::string_view location);

/// Connects with CommitPolicy::on_request, so that no half-written file is committed implicitly.
FileSystem connect_to(const Place& place, bool read_only, bool create);

void make_folders_above(const FileSystem& files, const std::string& path);

void delete_file(const Place& place);

}  // namespace railyard::places

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "railyard/file_system.hpp"

// What the MPI-IO and HDF5 front ends share: one name gives both a container and a file in it.
namespace railyard::places {

/// What follows "railyard:". Nothing for any other name.
std::optional<std::string_view> location_in(const char* name);

struct Place {
  std::string container;
  std::string path;
};

/// The container is the nearest one above the file or, if there is none, the file's own folder.
Place find_place(std::string_view location);

/// Commits are on request, so that nothing else can publish a file half-written.
FileSystem connect_to(const Place& place, bool read_only, bool create);

void make_folders_above(const FileSystem& files, const std::string& path);

void delete_file(const Place& place);

}  // namespace railyard::places

#pragma once

#include <string>

#include "io/context.hpp"
#include "railyard/client.hpp"

// Handles the links that an application has made among a dataset's files, before assign_files().
namespace railyard::checkpoint {

/// Refuses, follows or keeps the symbolic links below a folder. An absolute link to another file in
/// the folder is made relative, since the files will move.
void resolve_symbolic_links(const std::string& folder, OutsideLinks policy, const Context& context);

/// Replaces each file that has other hard links with a copy, so that no write through those links
/// can change the dataset.
void break_hard_links(const std::string& folder, const Context& context);

}  // namespace railyard::checkpoint

#pragma once

#include <string>

#include "io/context.hpp"
#include "railyard/client.hpp"

// Links that an application has made among a dataset's files, before those are counted.
namespace railyard::checkpoint {

/// Refuses, follows or keeps the symbolic links below a folder. An absolute one that leads to
/// another of its files is made relative, since the folder will not stay where it is.
void resolve_symbolic_links(const std::string& folder, OutsideLinks policy, const Context& context);

/// Replaces each file that has other names with a copy, so that those cannot change it.
void break_hard_links(const std::string& folder, const Context& context);

}  // namespace railyard::checkpoint

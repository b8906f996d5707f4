#pragma once

#include "io/context.hpp"
#include "store/file_system_calls.hpp"
#include "store/store.hpp"

namespace railyard {

/// Store::list() under rules, for any store. S3 lists even what is skipped, and fails only as a
/// whole.
void list_with_rules(Store& store, std::string_view folder, Listing listing, const WalkRules& rules,
                     const Store::Visitor& visit);

/// Like list_with_rules(), for a transfer's source. It shows other tools' folder markers as the
/// folders that they stand for. If the destination `needs_tree`, an object whose name is also a
/// folder's is a marker if it is empty, and otherwise a failure.
void list_source(Store& source, std::string_view folder, Listing listing, const WalkRules& rules,
                 bool needs_tree, const Context& context,
                 const std::function<void(const ObjectInfo&)>& visit);

}  // namespace railyard

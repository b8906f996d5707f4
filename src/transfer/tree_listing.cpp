#include "transfer/tree_listing.hpp"

#include <set>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "store/listing_sorter.hpp"
#include "transfer/prefix_checker.hpp"

namespace railyard {
namespace {

// Some tools put a few bytes in a marker, and gateways to file systems give a folder's own size.
// Anything larger may be somebody's data.
constexpr std::uint64_t max_marker_bytes = 4 * kib;

// Wraps `visit`, so that it gets a folder for each marker, and nothing that the rules skip.
Store::Visitor object_visitor(const Store& source, const WalkRules& rules, const Context& context,
                              std::function<void(const ObjectInfo&)> visit) {
  return [&source, &rules, &context, visit = std::move(visit)](const ObjectInfo& info) {
    if (rules.skips && rules.skips(info.key)) return true;
    if (!is_folder_key(info.key) || info.fingerprint.size > max_marker_bytes) {
      visit(info);
      return true;
    }
    if (info.fingerprint.size > 0) {
      context.notify(fmt::format("took {} for a folder marker, and left out its content",
                                 source.url(info.key)));
    }
    if (!validate_relative_path(info.key))
      visit({.key = info.key, .type = FileType::folder, .attributes = info.attributes});
    return true;
  };
}

}  // namespace

void list_with_rules(Store& store, std::string_view folder, Listing listing, const WalkRules& rules,
                     const Store::Visitor& visit) {
  FileSystemCalls* const calls = store.file_system_calls();
  if (calls != nullptr && (rules.skips || rules.on_failure))
    return calls->walk(folder, listing, rules, visit);
  store.list(folder, listing, [&](const ObjectInfo& info) {
    return (rules.skips && rules.skips(info.key)) || visit(info);
  });
}

void list_source(Store& source, std::string_view folder, Listing listing, const WalkRules& rules,
                 bool needs_tree, const Context& context,
                 const std::function<void(const ObjectInfo&)>& visit) {
  if (source.traits().file_system) {
    return list_with_rules(source, folder, listing, rules, [&](const ObjectInfo& info) {
      visit(info);
      return true;
    });
  }
  if (!needs_tree)
    return source.list(folder, listing, object_visitor(source, rules, context, visit));

  // Any number of keys may come between "a" and "a/b", so the whole listing is read first.
  ListingSorter objects;
  source.list_unsorted(folder, listing,
                       object_visitor(source, rules, context, [&](const ObjectInfo& info) {
                         ++context.counters.listing_steps;
                         objects.add(info);
                       }));
  PrefixChecker files;
  std::set<std::string> also_folders;
  objects.visit_sorted([&](const ObjectInfo& info) {
    ++context.counters.listing_steps;
    for (const PrefixChecker::File& file : files.add(info.key)) also_folders.insert(file.path);
    return true;
  });
  objects.visit_sorted([&](const ObjectInfo& info) {
    if (!also_folders.contains(info.key)) {
      visit(info);
    } else if (info.fingerprint.size > 0) {
      const Error error(
          ErrorKind::invalid,
          printable(fmt::format("cannot copy {}: it would be both a file and a folder; rename it",
                                source.url(info.key))));
      if (!rules.on_failure) throw Error(error);
      rules.on_failure(info.key, error);
    }
    return true;
  });
}

}  // namespace railyard

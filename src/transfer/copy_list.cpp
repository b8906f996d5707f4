#include "transfer/copy_list.hpp"

#include "base/error.hpp"
#include "transfer/planner.hpp"

namespace railyard {

std::uint32_t CopyList::open_source(EngineHandle& engine, const Location& root) {
  const auto [known, fresh] = numbers_.try_emplace(root.text(), stores.size());
  if (fresh) stores.push_back(owned_.emplace_back(engine.open(root)).get());
  return known->second;
}

Location CopyList::target_of(const Item& item) const {
  return item.path.empty() ? folder : folder.child(without_slash(item.path));
}

std::string CopyList::origin() const {
  std::string text = filter.signature();
  for (const Item& item : items) text += item.source.text() + '\0' + item.path + '\0';
  return text;
}

void CopyList::fill(Plan& plan, const Store& destination, const PlanGuard& guard,
                    const Context& context, Failures* failures) const {
  Planner planner(plan, &destination, context, filter, failures);
  if (archive) planner.choose_archive(*archive);
  for (const Item& item : items) {
    Store& store = *stores[item.number];
    const bool is_tree = item.info.type == FileType::folder;
    if (filter.rules_out(is_tree ? item.path : item.source.name())) continue;
    try {
      if (item.failure) throw Error(*item.failure);
      if (!is_tree) {
        planner.add_file(store, item.number, item.info, item.path);
      } else if (!planner.add_tree(store, item.number, "", item.path)) {
        fail(ErrorKind::not_found, "there is nothing at {}; check the name", item.source.text());
      }
    } catch (const Error& error) {
      const bool is_out_of_reach =
          item.failure || error.kind() == ErrorKind::not_found || error.kind() == ErrorKind::denied;
      if (failures == nullptr || items.size() == 1 || !is_out_of_reach) throw;
      failures->add(FileFailure::of(item.source.text(), error));
    }
  }
  planner.close();
  if (filter.has_includes() && plan.files() == 0 && (failures == nullptr || failures->empty())) {
    fail(ErrorKind::not_found,
         "no file in {} matches --include without matching --exclude; check the globs",
         items.size() == 1 ? items.front().source.text() : "the sources");
  }
  guard(folder, plan, stores);
}

std::unique_ptr<Plan> CopyList::make_plan(Store& destination, const PlanGuard& guard,
                                          const Context& context, Failures* failures) const {
  auto plan =
      std::make_unique<Plan>(any_remote(stores) || any_remote({&destination}), context.counters);
  fill(*plan, destination, guard, context, failures);
  return plan;
}

}  // namespace railyard

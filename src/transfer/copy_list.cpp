#include "transfer/copy_list.hpp"

#include "base/error.hpp"
#include "transfer/planner.hpp"

namespace railyard {

std::uint32_t CopyList::open_source(EngineHandle& engine, const Location& root) {
  const auto [known, fresh] = numbers_.try_emplace(root.text(), stores.size());
  if (fresh) stores.push_back(owned_.emplace_back(engine.open(root)).get());
  return known->second;
}

std::string CopyList::origin() const {
  std::string text;
  for (const Item& item : items) text += item.source.text() + '\0' + item.path + '\0';
  return text;
}

void CopyList::fill(Plan& plan, const Store& destination, const PlanGuard& guard,
                    const Context& context) const {
  Planner planner(plan, &destination, context);
  for (const Item& item : items) {
    Store& store = *stores[item.number];
    if (item.info.type != FileType::folder) {
      planner.add_file(store, item.number, item.info, item.path);
    } else if (!planner.add_tree(store, item.number, "", item.path)) {
      fail(ErrorKind::not_found, "there is nothing at {}; check the name", item.source.text());
    }
  }
  planner.close();
  guard(folder, plan, stores);
}

std::unique_ptr<Plan> CopyList::make_plan(Store& destination, const PlanGuard& guard,
                                          const Context& context) const {
  auto plan =
      std::make_unique<Plan>(any_remote(stores) || any_remote({&destination}), context.counters);
  fill(*plan, destination, guard, context);
  return plan;
}

}  // namespace railyard

#pragma once

#include <functional>
#include <map>
#include <optional>

#include "store/engine.hpp"
#include "transfer/failures.hpp"
#include "transfer/path_filter.hpp"
#include "transfer/plan.hpp"

namespace railyard {

/// Throws if a plan must not be carried out in this folder.
using PlanGuard = std::function<void(const Location& folder, const Plan&, const Sources&)>;

/// The files and folders that one plain copy puts below `folder`.
class CopyList {
 public:
  struct Item {
    Location source;
    std::string path;  ///< Its key in the destination.
    ObjectInfo info;
    std::uint32_t number = 0;      ///< The index of its store in `stores`.
    std::optional<Error> failure;  ///< Why the source was not found. Its type is then a guess.
  };

  /// Returns the index in `stores` of the store with this root. Files of one folder share it.
  std::uint32_t open_source(EngineHandle& engine, const Location& root);

  [[nodiscard]] Location target_of(const Item& item) const;

  /// Identifies the copy by its names and its filter, so that a rerun finds its bookkeeping.
  [[nodiscard]] std::string origin() const;

  /// Fills and closes the plan, and passes it to the guard. What cannot be read or named is added
  /// to `failures` and left out or, if that is null, thrown.
  void fill(Plan& plan, const Store& destination, const PlanGuard& guard, const Context& context,
            Failures* failures = nullptr) const;
  /// Like fill(), with a new plan for a lone worker.
  [[nodiscard]] std::unique_ptr<Plan> make_plan(Store& destination, const PlanGuard& guard,
                                                const Context& context,
                                                Failures* failures = nullptr) const;

  Location folder;
  std::vector<Item> items;  ///< In byte order of their paths, by the time that they are planned.
  Stores stores;
  PathFilter filter;            ///< For paths in the destination.
  std::optional<bool> archive;  ///< Unset for a copy that has no such option.

 private:
  std::vector<std::unique_ptr<Store>> owned_;
  std::map<std::string, std::uint32_t> numbers_;
};

}  // namespace railyard

#include "container/ops/afresh.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/crew.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/ops/first_run.hpp"
#include "container/ops/history.hpp"
#include "container/ops/verify.hpp"
#include "transfer/plan.hpp"

namespace railyard {
namespace {

bool decide(Container& container, const Context& context) {
  Store& store = container.store();
  container.open();
  require_all_targets(store);
  std::vector<VersionRecord> versions;
  container.read_txn([&](const Record&, Catalogue& catalogue) { versions = catalogue.in_use(); });
  if (has_held_versions(container, is_restartable)) std::erase_if(versions, is_only_edits);
  for (const VersionRecord& version : versions | std::views::reverse) {
    if (std::ranges::all_of(damage_in(store, version, context, false), &Damage::repairable)) {
      context.notify(
          printable(fmt::format("not starting afresh, as version '{}' is whole; --name restores it",
                                version.transfer.name)));
      return false;
    }
  }
  require_all_targets(store);
  spare_from_keep(container);
  context.notify(fmt::format("starting afresh, as no version of {} is usable", store.url("")));
  return true;
}

class SharedDecision final : public CollectiveJob {
 public:
  explicit SharedDecision(Container& container) : container_(container) {}

  void work(Crew& crew, bool /*afresh*/) override {
    crew.commit_once([&] { return decide(container_, crew.context()) ? "yes" : "no"; });
  }
  void clean_up(bool /*first*/) override {}
  void give_up(const Error& /*error*/) override {}
  std::optional<std::string> recover_result() override { return std::nullopt; }

 private:
  Container& container_;
};

}  // namespace

bool may_start_afresh(Store& store, const std::optional<WorkerSetup>& worker, std::string_view job,
                      Context& context) {
  Container container(store, context);
  if (!container.open() || !has_held_versions(container)) return false;
  if (!worker) return decide(container, context);
  SharedDecision decision(container);
  const std::string home = layout::crew_home("afresh-" + short_digest(job));
  return run_collective(store, home, "start afresh", *worker, decision, context) == "yes";
}

}  // namespace railyard

#include "checkpoint/lineage.hpp"

#include "base/error.hpp"
#include "checkpoint/container_history.hpp"

namespace railyard::checkpoint {
namespace {

constexpr const char* lineage_property = "lineage";

const std::string& lineage_in(const Record& record) {
  const auto found = record.properties.find(lineage_property);
  return found == record.properties.end() ? record.container : found->second;
}

}  // namespace

std::string lineage_of(const Container& container) { return lineage_in(container.state()); }

bool is_foreign(const Container& container, const Dataset& dataset) {
  return !dataset.lineage.empty() && container.state().last_sequence > 0 &&
         dataset.lineage != lineage_of(container);
}

void open_for_lineage(Container& container, const std::string& lineage, IfGone if_gone) {
  if (lineage.empty()) return void(container.open_or_create());
  if (if_gone == IfGone::create) {
    if (!open_unless_first_run(container)) container.open_or_create();
  } else if (!container.open()) {
    fail(ErrorKind::unavailable, "{} has gone while the job ran; mount its file system",
         container.store().url(""));
  }
  if (lineage == lineage_of(container)) return;
  container.write_txn([&](Record& next, Catalogue&) {
    if (lineage_in(next) == lineage) return;
    if (next.last_sequence > 0) {
      fail(ErrorKind::conflict,
           "{} is not the container that the job had, but a later one at its location; check the "
           "endpoint, or move that one away",
           container.store().url(""));
    }
    next.properties[lineage_property] = lineage;
    next.operations.emplace_back("continue");
  });
}

}  // namespace railyard::checkpoint

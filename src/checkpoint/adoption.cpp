#include "checkpoint/adoption.hpp"

#include "base/error.hpp"
#include "checkpoint/container_history.hpp"

namespace railyard::checkpoint {
namespace {

constexpr const char* adopted_property = "adopted";
constexpr const char* through_property = "adopted.through";

// The highest sequence that the container has adopted from the dataset's, or 0.
std::uint64_t adopted_through(const Record& record, const Dataset& dataset) {
  const auto adopted = record.properties.find(adopted_property);
  return adopted != record.properties.end() && adopted->second == dataset.container_id
             ? number_in(record, through_property).value_or(0)
             : 0;
}

bool belongs(const Record& record, const Dataset& dataset) {
  return dataset.container_id.empty() || dataset.container_id == record.container ||
         dataset.sequence <= adopted_through(record, dataset);
}

// A replica that has been moved into its place has the lost one's history.
bool may_adopt(const Record& record, const Dataset& dataset) {
  const auto original = record.newest ? record.newest->transfer.original : std::nullopt;
  return record.last_sequence <= adopted_through(record, dataset) ||
         (original && original->container == dataset.container_id);
}

}  // namespace

bool is_foreign(const Container& container, const Dataset& dataset) {
  return !belongs(container.state(), dataset) && !may_adopt(container.state(), dataset);
}

void open_for(Container& container, const Dataset& dataset, IfGone if_gone) {
  const std::string location = container.store().url("");
  if (dataset.container_id.empty()) return void(container.open_or_create());
  if (if_gone == IfGone::create) {
    if (!open_unless_first_run(container, {dataset})) container.open_or_create();
  } else if (!container.open()) {
    fail(ErrorKind::unavailable,
         "{} has gone while the job ran; mount its file system or, if it was removed, stop the job",
         location);
  }
  if (belongs(container.state(), dataset)) return;
  container.write_txn([&](Record& next, Catalogue&) {
    if (belongs(next, dataset)) return;
    if (!may_adopt(next, dataset)) {
      fail(ErrorKind::conflict,
           "{} is not the container that the job had, but a later one at its location; check the "
           "endpoint, or move that one away",
           location);
    }
    next.properties[adopted_property] = dataset.container_id;
    next.properties[through_property] = std::to_string(dataset.sequence);
    next.last_sequence = std::max(next.last_sequence, dataset.sequence);
    next.operations.emplace_back("adopt");
  });
}

}  // namespace railyard::checkpoint

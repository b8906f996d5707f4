#include "checkpoint/halt.hpp"

#include "base/text.hpp"

namespace railyard::checkpoint {
namespace {

using std::chrono::seconds;

std::int64_t to_epoch(Timestamp time) {
  return std::chrono::floor<seconds>(time).time_since_epoch().count();
}

}  // namespace

Halt read_halt(const Record& record) {
  Halt halt{.now = record.properties.contains("halt.now")};
  if (const auto count = number_in(record, "halt.checkpoints"))
    halt.checkpoints = static_cast<std::uint32_t>(*count);
  if (const auto time = number_in(record, "halt.after")) halt.after = Timestamp(seconds(*time));
  if (const auto time = number_in(record, "halt.before")) halt.before = Timestamp(seconds(*time));
  if (const auto margin = number_in(record, "halt.margin")) halt.margin = seconds(*margin);
  return halt;
}

void write_halt(Container& container, const Halt& halt) {
  container.write_txn([&](Record& next, Catalogue&) {
    const Properties before = next.properties;
    std::erase_if(next.properties,
                  [](const auto& property) { return property.first.starts_with("halt."); });
    const auto set = [&](const char* name, std::int64_t value) {
      next.properties[name] = std::to_string(std::max(value, 0L));
    };
    if (halt.now) set("halt.now", 1);
    if (halt.checkpoints) set("halt.checkpoints", *halt.checkpoints);
    if (halt.after) set("halt.after", to_epoch(*halt.after));
    if (halt.before) set("halt.before", to_epoch(*halt.before));
    if (halt.margin) set("halt.margin", halt.margin->count());
    if (next.properties != before) next.operations.emplace_back("halt");
  });
}

void count_checkpoint(Container& container) {
  container.write_txn([&](Record& next, Catalogue&) {
    const std::uint64_t left = number_in(next, "halt.checkpoints").value_or(0);
    if (left == 0) return;
    next.properties["halt.checkpoints"] = std::to_string(left - 1);
    next.operations.emplace_back("count a checkpoint");
  });
}

Halt halt_of_supervisor(const Environment& environment) {
  const auto time = parse_unsigned(lookup(environment, "RAILYARD_HALT_AFTER").value_or(""));
  if (!time || *time > UINT32_MAX) return {};
  return {.after = Timestamp(seconds(*time))};
}

}  // namespace railyard::checkpoint

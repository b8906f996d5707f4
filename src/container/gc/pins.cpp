#include "container/gc/pins.hpp"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/text.hpp"
#include "container/gc/edits.hpp"

namespace railyard {
namespace {

constexpr std::string_view gc_pin_folder = ".railyard/work/holds/";
constexpr Duration gc_pin_lifetime = std::chrono::hours(1);

// Visits the keys of the live pins. Removes the others, as abandoned uploads.
void sweep_pins(Container& container, const std::function<void(const std::string&)>& visit) {
  std::vector<std::string> expired;
  container.store().list(gc_pin_folder, Listing::folder, [&](const ObjectInfo& info) {
    if (has_expired(info, container.context().runtime)) {
      expired.push_back(info.key);
    } else {
      visit(info.key);
    }
    return true;
  });
  if (expired.empty()) return;
  record_abandoned_uploads(container);
  container.store().remove(expired);
}

}  // namespace

// A pin is not synced, so after a crash it may be empty.
void add_pin(Pin& all, std::string_view text) {
  bool is_first = true;
  for (const std::string_view word : split(text, ' ')) {
    const auto epoch = parse_unsigned(word);
    if (!epoch) return;
    if (std::exchange(is_first, false)) {
      all.from = std::min(all.from, *epoch);
    } else {
      all.older.insert(*epoch);
    }
  }
}

void write_gc_pin(Store& store, const std::string& id, const Pin& pin) {
  std::string text = std::to_string(pin.from);
  for (const std::uint64_t epoch : pin.older) text += ' ' + std::to_string(epoch);
  store.put_unsynced(std::string(gc_pin_folder) + id, text);
}

void remove_gc_pin(Store& store, const std::string& id) {
  store.remove({std::string(gc_pin_folder) + id});
}

void record_abandoned_uploads(Container& container) {
  container.write_txn([&](Record& next, Catalogue&) {
    refuse_if_destroyed(container);
    add_garbage(next, 1);
    next.operations.emplace_back("abandon uploads");
  });
}

bool has_expired(const ObjectInfo& file, const Runtime& runtime) {
  return Duration(runtime.wall_time_ns() - file.attributes.modified_ns) > gc_pin_lifetime;
}

Pin read_gc_pins(Container& container) {
  Pin all;
  sweep_pins(container, [&](const std::string& key) {
    add_pin(all, container.store().get(key).value_or(""));
  });
  return all;
}

void remove_expired_gc_pins(Container& container) {
  sweep_pins(container, [](const std::string&) {});
}

bool has_gc_pins(Store& store) { return !is_empty_folder(store, gc_pin_folder); }

}  // namespace railyard

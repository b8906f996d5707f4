#include "front/axl/library.hpp"

#include <charconv>

#include "base/per_process.hpp"
#include "front/axl/failure.hpp"
#include "front/axl/lock.hpp"

namespace railyard::axl {
namespace {

bool is_on(const Settings& settings, std::string_view variable, bool fallback) {
  const auto found = settings.environment().find(variable);
  if (found == settings.environment().end() || found->second.empty()) return fallback;
  const std::string& text = found->second;
  int number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ptr !=
      text.data() + text.size()) {
    refuse("{}={} is not a number; set it to 0 or 1", variable, text);
  }
  return number != 0;
}

Setup read_setup() {
  const Settings settings;
  return {.client = Client(settings),
          .make_folders = is_on(settings, "AXL_MKDIR", true),
          .keep_attributes = is_on(settings, "AXL_COPY_METADATA", false),
          .debug = is_on(settings, "AXL_DEBUG", false)};
}

}  // namespace

Library& Library::current() { return process_wide<Library>(); }

void Library::require_open() const {
  if (opened_ == 0) refuse("AXL is not initialized; call AXL_Init first");
}

void Library::open() {
  const Lock lock(mutex_);
  if (opened_ == 0) setup_ = read_setup();
  ++opened_;
}

void Library::close() {
  Transfers left;
  {
    const Lock lock(mutex_);
    require_open();
    if (--opened_ == 0) left.swap(transfers_);
  }
  for (const auto& [id, transfer] : left) transfer->interrupt();
}

Setup Library::setup() const {
  const Lock lock(mutex_);
  require_open();
  return setup_.value();
}

Library::Transfers Library::transfers() const {
  const Lock lock(mutex_);
  require_open();
  return transfers_;
}

std::shared_ptr<Transfer> Library::find(int id) const {
  const Lock lock(mutex_);
  require_open();
  const auto found = transfers_.find(id);
  if (found == transfers_.end()) refuse("there is no transfer {}; use an id from AXL_Create", id);
  return found->second;
}

int Library::add(std::shared_ptr<Transfer> transfer) {
  const Lock lock(mutex_);
  transfers_.emplace(next_id_, std::move(transfer));
  return next_id_++;
}

void Library::forget(int id) {
  const Lock lock(mutex_);
  transfers_.erase(id);
}

}  // namespace railyard::axl

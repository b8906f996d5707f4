#include "fs/incarnation_check.hpp"

#include "container/format/log.hpp"
#include "container/gc/edits.hpp"

namespace railyard::fs {

void IncarnationCheck::remember(const Record& record) {
  number_ = record.number;
  container_ = record.container;
  seen_ = runtime_.now();
}

void IncarnationCheck::check_now() {
  const Instant asked = runtime_.now();
  auto record = read_record(store_, number_);
  if (!record) {
    if (const auto highest = highest_record_number(store_)) record = read_record(store_, *highest);
  }
  is_gone_ = !record || record->container != container_;
  if (is_gone_) fail_destroyed(store_);
  number_ = record.value().number;
  seen_ = asked;
}

void IncarnationCheck::check() {
  if (is_gone_ || runtime_.now() - seen_.load() > 1s) check_now();
}

}  // namespace railyard::fs

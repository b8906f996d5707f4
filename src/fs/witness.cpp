#include "fs/witness.hpp"

#include "container/edits.hpp"
#include "container/layout.hpp"

namespace railyard::fs {

void Witness::meet(const Record& record) {
  number_ = record.number;
  container_ = record.container;
  seen_ = runtime_.now();
}

void Witness::require_now() {
  const Instant asked = runtime_.now();
  const std::string key = layout::record(number_);
  const auto text = store_.get(key);
  is_gone_ = !text || parse_record(*text, store_.locate(key)).container != container_;
  if (is_gone_) fail_destroyed(store_);
  seen_ = asked;
}

void Witness::require() {
  if (is_gone_ || runtime_.now() - seen_.load() > 1s) require_now();
}

}  // namespace railyard::fs

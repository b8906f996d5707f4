#include "container/format/object_class.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace railyard {
namespace {

constexpr std::uint64_t max_targets_of_an_object = 64;

std::optional<std::uint32_t> count_in(std::string_view text) {
  const auto number = parse_unsigned(text);
  if (!number || *number == 0 || *number > max_targets_of_an_object) return std::nullopt;
  return static_cast<std::uint32_t>(*number);
}

std::optional<ObjectClass> recognize(std::string_view text) {
  if (text.starts_with("oc_")) text.remove_prefix(3);
  if (text == "sx") return ObjectClass{"SX", 0};
  if (const auto stripes = text.starts_with('s') ? count_in(text.substr(1)) : std::nullopt) {
    return ObjectClass{fmt::format("S{}", *stripes), *stripes};
  }
  // DAOS's group count is accepted and ignored, since Railyard's objects are small.
  if (const std::size_t group = text.rfind('g'); group != std::string_view::npos) {
    if (text.substr(group) != "gx" && !parse_unsigned(text.substr(group + 1))) return std::nullopt;
    text = text.substr(0, group);
  }
  if (const auto copies = text.starts_with("rp_") ? count_in(text.substr(3)) : std::nullopt) {
    return ObjectClass{fmt::format("RP_{}", *copies), 0, *copies};
  }
  if (!text.starts_with("ec_")) return std::nullopt;
  const auto counts = split(text.substr(3), 'p');
  const auto data = count_in(counts.front());
  const auto parity = count_in(counts.back());
  if (counts.size() != 2 || !data || !parity) return std::nullopt;
  return ObjectClass{fmt::format("EC_{}P{}", *data, *parity), 0, 1, ErasureCode{*data, *parity}};
}

}  // namespace

ObjectClass ObjectClass::parse(std::string_view text) {
  if (const auto found = recognize(lowercase(trim(text)))) return *found;
  fail(ErrorKind::invalid,
       "'{}' is no object class; give S1, SX, RP_n or EC_kPp, such as RP_2 or EC_4P2, with counts "
       "up to {}",
       text.substr(0, 40), max_targets_of_an_object);
}

std::uint64_t ObjectClass::stored_bytes(std::uint64_t bytes) const {
  return (code ? divide_up(bytes, code->data_fragments) : bytes) * targets_per_object();
}

Placement place_on(Store& store, const ObjectClass& object_class, bool pack,
                   std::uint64_t rotation) {
  const std::vector<Store*> stores = store.with_targets();
  std::vector<std::uint32_t> targets;
  for (std::uint32_t number = stores.size() > 1 ? 1 : 0; number < stores.size(); ++number) {
    if (stores[number]->is_enabled()) targets.push_back(number);
  }
  const std::size_t all = std::max<std::size_t>(stores.size() - 1, 1);
  const std::uint32_t needed = std::max(object_class.targets_per_object(), object_class.stripes);
  if (all < needed) {
    fail(ErrorKind::invalid,
         "the class {} needs {} targets, but {} has {}; choose another class, or a pool with more "
         "targets",
         object_class.name, needed, store.url(""), all);
  }
  if (targets.size() < needed) {
    fail(ErrorKind::unavailable,
         "the class {} needs {} targets, but only {} of the {} of {} are enabled; railyard pool "
         "query names the others",
         object_class.name, needed, targets.size(), all, store.url(""));
  }
  if (object_class.stripes > 0) {
    std::ranges::rotate(targets,
                        targets.begin() + static_cast<std::ptrdiff_t>(rotation % targets.size()));
    targets.resize(object_class.stripes);
  }
  return {object_class.name, pack, targets};
}

bool has_plain_files(const Placement& placement) {
  return !placement.incremental && ObjectClass::parse(placement.object_class).is_plain();
}

bool has_only_plain_files(const Placement& placement) {
  return !placement.pack && has_plain_files(placement);
}

bool is_usable(const Placement& placement, Store& store) {
  const std::vector<Store*> stores = store.with_targets();
  return std::ranges::all_of(placement.targets, [&](std::uint32_t number) {
    return number < stores.size() && stores[number]->is_enabled();
  });
}

}  // namespace railyard

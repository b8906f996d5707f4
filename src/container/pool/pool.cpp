#include "container/pool/pool.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/rendezvous.hpp"
#include "container/format/catalogue.hpp"
#include "container/format/layout.hpp"
#include "container/format/object_class.hpp"
#include "container/gc/usage.hpp"
#include "container/pool/copy_check.hpp"
#include "store/posix/group_access.hpp"
#include "store/s3/endpoint_list.hpp"

namespace railyard {
namespace {

constexpr std::string_view endpoints_suffix = "?endpoints=";
constexpr std::size_t max_targets = 1024;
constexpr std::size_t max_label_bytes = 127;

struct Marker {
  std::string pool;
  std::string location;
  std::uint32_t number = 0;

  static void fields(auto& self, auto& codec) { codec(self.pool, self.location, self.number); }
};

std::optional<Marker> read_marker(Store& target) {
  const std::string key(Pool::marker);
  const auto content = read_framed(target, key);
  return content ? std::optional(decode<Marker>(*content, target.url(key))) : std::nullopt;
}

void give_to_group(const Pool& pool, const Location& folder) {
  if (const auto group = pool.group_id(); group && !folder.bucket)
    posix::claim_folder(folder.text(), *group);
}

void write_marker(EngineHandle& engine, const Pool& pool, std::uint32_t number) {
  give_to_group(pool, Location::parse(pool.targets.at(number - 1).location));
  put_durably(*open_target(engine, pool, number),
              {{std::string(Pool::marker),
                to_frame(encode(Marker{pool.id, pool.location.text(), number}))}});
}

Properties properties_of(const Pool& pool) {
  Properties properties{{"id", pool.id},
                        {"quota", std::to_string(pool.quota_bytes)},
                        {"group", pool.group},
                        {"endpoints", pool.endpoints}};
  for (std::size_t index = 0; index < pool.targets.size(); ++index) {
    properties[fmt::format("target.{}", index + 1)] = pool.targets[index].location;
    properties[fmt::format("target.{}.endpoints", index + 1)] = pool.targets[index].endpoints;
  }
  return properties;
}

Pool pool_from(const Location& location, const Container& log) {
  Pool pool{location,
            log.property("id"),
            {},
            parse_unsigned(log.property("quota")).value_or(0),
            log.property("group"),
            log.property("endpoints"),
            log.state().number};
  for (std::size_t number = 1; !log.property(fmt::format("target.{}", number)).empty(); ++number) {
    pool.targets.push_back({log.property(fmt::format("target.{}", number)),
                            log.property(fmt::format("target.{}.endpoints", number))});
  }
  return pool;
}

void refuse_overlap(const Pool& pool, std::size_t index) {
  const Location target = Location::parse(pool.targets[index].location);
  const auto refuse = [&](std::string_view other) {
    fail(ErrorKind::invalid, "the target {} overlaps {}; give each target a place of its own",
         target.text(), other);
  };
  if (target.contains(pool.location) && pool.targets[index].endpoints.empty())
    refuse("the pool's own location");
  for (std::size_t other = 0; other < pool.targets.size(); ++other) {
    const Location place = Location::parse(pool.targets[other].location);
    if (other != index && pool.targets[other].endpoints == pool.targets[index].endpoints &&
        (place.contains(target) || target.contains(place))) {
      refuse(place.text());
    }
  }
}

[[noreturn]] void fail_in_use(const Store& target, const Marker& marker) {
  fail(ErrorKind::conflict, "{} is target {} of the pool {}; name another place", target.url(""),
       marker.number, marker.location);
}

bool is_same_place(const std::string& left, const std::string& right) {
  std::error_code unknown;
  return left == right || std::filesystem::equivalent(left, right, unknown);
}

// Whether `pool` is a copy of another pool, which still owns the marker's target. A copy has the
// same id and targets as its original. A pool that was only moved keeps its targets.
bool belongs_to_original_pool(EngineHandle& engine, const Marker& marker, const Pool& pool) {
  if (is_same_place(marker.location, pool.location.text())) return false;
  const auto original = find_pool(engine, Location::parse(marker.location));
  return original && original->id == pool.id;
}

// Containers on a new target would be taken for mirrors: closed to changes, and removed together
// with the pool's container of the same label.
void refuse_containers_in(Store& target) {
  if (has_pool_record(target)) {
    fail(ErrorKind::conflict, "{} is a pool; give the target a folder of its own", target.url(""));
  }
  const std::vector<std::string> labels = labels_in(target);
  if (labels.empty()) return;
  fail(ErrorKind::conflict, "{} holds the container {}; give the target a folder of its own",
       target.url(""), labels.front());
}

// Names a version with data on this target that a repair cannot rebuild without the `absent` ones,
// which include it.
std::optional<std::string> find_only_copy(EngineHandle& engine, const Pool& pool,
                                          std::uint32_t number,
                                          const std::vector<std::uint32_t>& absent) {
  const auto is_absent = [&](std::uint32_t other) { return std::ranges::count(absent, other) > 0; };
  for (const std::string& label : labels_in(engine, pool)) {
    const auto store = engine.open(pool.location.child(label));
    Container container(*store, engine.context());
    if (!container.open()) continue;
    std::vector<VersionRecord> versions;
    container.read_txn([&](const Record&, Catalogue& catalogue) { versions = catalogue.in_use(); });
    const std::string usual = container.property(object_class_property);
    const bool protects_edits =
        !usual.empty() && ObjectClass::parse(usual).targets_per_object() > 1;
    for (const VersionRecord& version : versions) {
      const Placement& placement = version.transfer.placement;
      const bool saved_there = std::ranges::count_if(placement.targets, is_absent) >
                                   ObjectClass::parse(placement.object_class).tolerance() &&
                               std::ranges::count(placement.targets, number) > 0;
      const bool edited_there =
          !protects_edits && version.edits != Edits::none &&
          !is_empty_folder(*open_target(engine, pool, number, label), layout::edits);
      if (saved_there || edited_there)
        return fmt::format("'{}' in {}", version.transfer.name, store->url(""));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::uint32_t> Pool::group_id() const {
  const auto number = parse_unsigned(group);
  return number ? std::optional(static_cast<std::uint32_t>(*number)) : std::nullopt;
}

PoolTarget PoolTarget::parse(std::string_view text) {
  const std::size_t suffix = text.find(endpoints_suffix);
  const Location location = Location::parse(text.substr(0, suffix)).resolved();
  if (!is_printable(location.text())) {
    fail(ErrorKind::invalid, "the target {} is not plain text; rename it", location.text());
  }
  if (suffix == std::string_view::npos) return {location.text()};
  const std::string endpoints(text.substr(suffix + endpoints_suffix.size()));
  if (!location.bucket)
    fail(ErrorKind::invalid, "{} is a folder, and so has no endpoints", location.text());
  s3::parse_endpoints(endpoints, "--target");
  return {location.text(), endpoints};
}

bool has_pool_record(Store& root) {
  return root.stat(fmt::format("{}/{}", Pool::home, layout::record(1)), false).has_value();
}

bool is_planted(Store& parent, Store& home) {
  const auto folder = parent.traits().file_system ? parent.stat("", true) : std::nullopt;
  if (!folder || (folder->attributes.mode & S_ISVTX) == 0) return false;
  const std::uint32_t owner = home.stat("", false).value_or(ObjectInfo{}).attributes.owner;
  return owner != ::geteuid() && owner != folder->attributes.owner;
}

std::optional<Pool> pool_of_target(EngineHandle& engine, const Location& location) {
  try {
    const auto marker = read_marker(*engine.open(location));
    auto pool = marker ? find_pool(engine, Location::parse(marker->location)) : std::nullopt;
    if (!pool || pool->id != marker->pool || marker->number - 1 >= pool->targets.size()) return {};
    const bool in_use = is_same_place(pool->targets[marker->number - 1].location, location.text());
    return in_use ? pool : std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged && error.kind() != ErrorKind::denied) throw;
    return std::nullopt;
  }
}

std::optional<Pool> find_pool(EngineHandle& engine, const Location& location) {
  const auto store = engine.open(location.child(Pool::home));
  try {
    if (!store->stat(layout::record(1), false)) return std::nullopt;
  } catch (const Error& error) {
    // Credentials are often good for one prefix only. A container knows if it needs a pool.
    if (error.kind() == ErrorKind::denied) return std::nullopt;
    throw;
  }
  Container log(*store, engine.context());
  if (is_planted(*engine.open(location), *store) || !log.open()) return std::nullopt;
  return pool_from(location, log);
}

std::optional<Pool> pool_if_changed(EngineHandle& engine, const Pool& pool) {
  // The next record may have been trimmed, but then so has the one that `pool` was read from.
  const auto home = open_pool_home(engine, pool);
  if (!home->stat(layout::record(pool.record + 1), false) &&
      (pool.record == 1 || (pool.record > 2 && home->stat(layout::record(pool.record), false))))
    return std::nullopt;
  auto now = find_pool(engine, pool.location);
  return now && now->id == pool.id && now->targets.size() == pool.targets.size() ? now
                                                                                 : std::nullopt;
}

std::unique_ptr<Store> open_pool_home(EngineHandle& engine, const Pool& pool) {
  return engine.open(pool.location.child(Pool::home), {}, pool.group_id());
}

Pool create_pool(EngineHandle& engine, Pool pool) {
  if (pool.targets.size() > max_targets)
    fail(ErrorKind::invalid, "a pool may have at most {} targets", max_targets);
  if (!pool.endpoints.empty()) s3::parse_endpoints(pool.endpoints, "the pool's endpoints");
  const auto refuse_other = [&] {
    fail(ErrorKind::conflict, "{} is a pool already; railyard pool query shows it",
         pool.location.text());
  };
  if (const auto present = find_pool(engine, pool.location)) {
    pool.id = present->id;
    if (properties_of(pool) != properties_of(*present)) refuse_other();
    return pool;
  }
  const auto root = engine.open(pool.location);
  if (const auto marker = read_marker(*root)) fail_in_use(*root, *marker);
  for (std::uint32_t number = 1; number <= pool.targets.size(); ++number) {
    refuse_overlap(pool, number - 1);
    const auto target = open_target(engine, pool, number);
    const auto marker = read_marker(*target);
    if (!marker) continue;
    if (marker->location != pool.location.text() || marker->number != number ||
        (!pool.id.empty() && marker->pool != pool.id)) {
      fail_in_use(*target, *marker);
    }
    pool.id = marker->pool;
  }
  if (pool.id.empty()) {
    for (std::uint32_t number = 1; number <= pool.targets.size(); ++number)
      refuse_containers_in(*open_target(engine, pool, number));
    pool.id = engine.context().runtime.random_id();
  }
  give_to_group(pool, pool.location);
  for (std::uint32_t number = 1; number <= pool.targets.size(); ++number)
    write_marker(engine, pool, number);

  const auto store = open_pool_home(engine, pool);
  Container log(*store, engine.context());
  if (!log.open_or_create(properties_of(pool))) refuse_other();
  return pool;
}

std::unique_ptr<Store> open_target(EngineHandle& engine, const Pool& pool, std::uint32_t number,
                                   std::string_view label) {
  const PoolTarget& target = pool.targets.at(number - 1);
  const Location root = Location::parse(target.location);
  return engine.open(label.empty() ? root : root.child(label),
                     target.endpoints.empty() && root.bucket
                         ? discovered_endpoints(engine.config(), pool)
                         : target.endpoints,
                     pool.group_id());
}

std::optional<std::string> probe_target(EngineHandle& engine, const Pool& pool,
                                        std::uint32_t number) {
  try {
    const auto marker = read_marker(*open_target(engine, pool, number));
    if (!marker) return "it is empty, or not mounted";
    if (marker->pool != pool.id || marker->number != number) return "it has become another target";
    if (belongs_to_original_pool(engine, *marker, pool))
      return fmt::format("it belongs to the pool {}, of which this is a copy", marker->location);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::cancelled) throw;
    return error.what();
  }
}

void update_marker_location(EngineHandle& engine, const Pool& pool, std::uint32_t number) {
  const auto marker = read_marker(*open_target(engine, pool, number));
  if (marker && marker->location != pool.location.text()) write_marker(engine, pool, number);
}

void reinstate_target(EngineHandle& engine, Pool& pool, std::uint32_t number,
                      const std::vector<std::uint32_t>& disabled) {
  const PoolTarget target = pool.targets.at(number - 1);
  const bool is_empty = std::ranges::all_of(labels_in(engine, pool), [&](const std::string& label) {
    return is_empty_folder(*open_target(engine, pool, number, label), "");
  });
  if (const auto lost = is_empty ? find_only_copy(engine, pool, number, disabled) : std::nullopt) {
    fail(ErrorKind::unavailable,
         "it is empty, and {} cannot be rebuilt without it; mount it or, if that is lost, give "
         "--replace-target {} --with {}",
         *lost, number, target.location);
  }
  replace_target(engine, pool, number, target);
}

void replace_target(EngineHandle& engine, Pool& pool, std::uint32_t number,
                    const PoolTarget& target) {
  const Pool before = pool;
  const bool moves = std::exchange(pool.targets.at(number - 1), target) != target;
  refuse_overlap(pool, number - 1);
  const auto root = open_target(engine, pool, number);
  std::optional<Marker> marker;
  try {
    marker = read_marker(*root);
    if (marker && (marker->pool != pool.id || marker->number != number ||
                   belongs_to_original_pool(engine, *marker, pool)))
      fail_in_use(*root, *marker);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::damaged) throw;
  }
  const bool old_is_up = moves && !probe_target(engine, before, number);
  if (moves && !marker) refuse_containers_in(*root);
  const bool leaves_data =
      old_is_up && !(marker && holds_all_of(*root, *open_target(engine, before, number),
                                            labels_in(engine, before), engine.context()));
  if (const auto stranded =
          leaves_data ? find_only_copy(engine, before, number, {number}) : std::nullopt) {
    fail(ErrorKind::conflict,
         "{} is up, and may have the only copy of data of {}; first copy all that it holds to {}, "
         "hidden files too",
         before.targets[number - 1].location, *stranded, target.location);
  }
  write_marker(engine, pool, number);
  if (!moves) return;
  const auto store = open_pool_home(engine, pool);
  Container log(*store, engine.context());
  log.open();
  log.write_txn([&](Record& next, Catalogue&) {
    next.properties[fmt::format("target.{}", number)] = target.location;
    next.properties[fmt::format("target.{}.endpoints", number)] = target.endpoints;
    next.operations.push_back(fmt::format("replace target {}", number));
  });
  // Removing the old target's marker stops whoever is still writing there. If only the endpoints
  // changed, old and new may be the same place, so the marker stays.
  if (old_is_up && before.targets[number - 1].location != target.location) {
    best_effort(engine.context(), "retire the old target",
                [&] { open_target(engine, before, number)->remove({std::string(Pool::marker)}); });
  }
}

std::string discovered_endpoints(const Config& config, const Pool& pool) {
  const auto given = pool.endpoints.empty() || !config.policy.discovery
                         ? std::nullopt
                         : s3::configured_endpoints(config.settings);
  if (!given) return {};
  std::vector<std::string> urls;
  for (const Peer& peer : given->peers) urls.push_back(peer.url());
  const auto is_secure = [](const std::string& url) { return url.starts_with("https:"); };
  const bool secure = std::ranges::any_of(urls, is_secure);
  for (const Peer& peer : s3::parse_endpoints(pool.endpoints, "the pool's endpoints")) {
    const std::string url = peer.url();
    if ((!secure || is_secure(url)) && std::ranges::count(urls, url) == 0) urls.push_back(url);
  }
  return urls.size() > given->peers.size() ? join(urls, ",") : "";
}

void check_label(const Pool& pool, std::string_view label) {
  const bool lawful = lowercase(label).find_first_not_of(
                          "abcdefghijklmnopqrstuvwxyz0123456789:.-_") == std::string::npos;
  if (!lawful || label.size() > max_label_bytes || label.starts_with(".railyard")) {
    fail(ErrorKind::invalid,
         "'{}' cannot label a container of the pool {}; use up to {} letters, digits and :.-_",
         label, pool.location.text(), max_label_bytes);
  }
  for (const PoolTarget& target : pool.targets) {
    if (!pool.location.child(label).contains(Location::parse(target.location))) continue;
    fail(ErrorKind::conflict, "the pool's target {} lies there; use another label than '{}'",
         target.location, label);
  }
}

void set_quota(EngineHandle& engine, Pool& pool, std::uint64_t bytes) {
  const auto store = open_pool_home(engine, pool);
  Container log(*store, engine.context());
  if (!log.open()) fail(ErrorKind::not_found, "{} has just been destroyed", pool.location.text());
  log.write_txn([&](Record& next, Catalogue&) {
    next.properties["quota"] = std::to_string(bytes);
    next.operations.emplace_back("set quota");
  });
  pool = pool_from(pool.location, log);
}

std::uint64_t current_quota(EngineHandle& engine, const Pool& pool) {
  return pool_if_changed(engine, pool).value_or(pool).quota_bytes;
}

std::vector<std::string> labels_in(Store& root) {
  std::vector<std::string> labels;
  for (const std::string& folder : folders_in(root, "")) {
    try {
      if (!folder.starts_with(".railyard") &&
          !is_empty_folder(root, std::string(folder).append(layout::log)))
        labels.emplace_back(without_slash(folder));
    } catch (const Error& error) {
      // A folder that may not be read, such as lost+found, is skipped.
      if (error.kind() != ErrorKind::denied) throw;
    }
  }
  return labels;
}

std::vector<std::string> labels_in(EngineHandle& engine, const Pool& pool) {
  return labels_in(*engine.open(pool.location));
}

std::uint64_t stored_bytes(const Container& container, const Record* next) {
  const Usage usage = usage_of(container, next);
  return usage.stored_bytes + usage.reserved_bytes;
}

std::uint64_t stored_bytes(EngineHandle& engine, const Pool& pool, const Record* next) {
  std::uint64_t bytes = 0;
  for (const std::string& label : labels_in(engine, pool)) {
    const auto store = engine.open(pool.location.child(label));
    Container container(*store, engine.context());
    try {
      if (container.open()) bytes += stored_bytes(container, next);
    } catch (const Error& error) {
      // One damaged container must not stop the saves of all the others.
      if (error.kind() != ErrorKind::damaged) throw;
      engine.context().notify(fmt::format("the quota leaves out {}: {}", label, error.what()));
    }
  }
  return bytes;
}

}  // namespace railyard

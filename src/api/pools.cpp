#include "railyard/pools.hpp"

#include "api/call.hpp"
#include "base/error.hpp"
#include "base/value_syntax.hpp"
#include "container/ops/version_guard.hpp"
#include "container/pool/destroy_pool.hpp"
#include "container/pool/pool_info.hpp"
#include "store/posix/group_access.hpp"

namespace railyard {
namespace {

std::uint64_t quota_from(const std::string& text) {
  const std::uint64_t bytes = parse_size(text).value_or(0);
  if (bytes == 0 && !text.empty()) {
    fail(ErrorKind::invalid, "--quota takes a size above zero, such as 500G, not '{}'", text);
  }
  return bytes;
}

std::string group_from(const std::string& name, const Location& pool) {
  if (name.empty()) return {};
  if (pool.bucket) {
    fail(ErrorKind::invalid,
         "{} is in S3, which has no Unix groups; drop --group, and give the bucket a policy",
         pool.text());
  }
  return std::to_string(posix::group_id(name));
}

}  // namespace

PoolInfo Pools::create(std::string_view pool, const PoolOptions& options,
                       const Monitor& monitor) const {
  Call call(client_, monitor);
  Pool wanted{.location = Location::parse(pool).resolved(),
              .quota_bytes = quota_from(options.quota),
              .endpoints = options.endpoints};
  wanted.group = group_from(options.group, wanted.location);
  for (const std::string& target : options.targets) {
    wanted.targets.push_back(PoolTarget::parse(target));
    const Location place = Location::parse(wanted.targets.back().location);
    // A bucket may lie behind other endpoints than the call's.
    if (wanted.targets.back().endpoints.empty()) refuse_changing_versions(call, place);
  }
  refuse_changing_versions(call, wanted.location);
  refuse_object_at(call, wanted.location);
  const auto root = call.open(wanted.location);
  require_folder_or_nothing(*root);
  if (highest_record_number(*root)) {
    fail(ErrorKind::conflict, "{} is a container; give the pool a place of its own", root->url(""));
  }
  return describe_pool(call, create_pool(call, std::move(wanted)));
}

PoolInfo Pools::set_quota(std::string_view pool, std::string_view quota,
                          const Monitor& monitor) const {
  const std::uint64_t bytes = quota_from(std::string(quota));
  Call call(client_, monitor);
  Pool changed = require_pool(call, Location::parse(pool).resolved());
  railyard::set_quota(call, changed, bytes);
  return describe_pool(call, changed);
}

PoolInfo Pools::query(std::string_view pool, const Monitor& monitor) const {
  Call call(client_, monitor);
  return describe_pool(call, require_pool(call, Location::parse(pool).resolved()));
}

std::vector<ContainerInfo> Pools::containers(std::string_view pool, const Monitor& monitor) const {
  Call call(client_, monitor);
  return describe_containers(call, require_pool(call, Location::parse(pool).resolved()));
}

std::vector<ContainerInfo> Pools::destroy(std::string_view pool, const DestroyOptions& options,
                                          const Monitor& monitor) const {
  Call call(client_, monitor);
  return destroy_pool(call, Location::parse(pool).resolved(), options);
}

}  // namespace railyard

#include "railyard/caches.hpp"

#include <tuple>

#include "api/call.hpp"
#include "checkpoint/cache_survey.hpp"

namespace railyard {
namespace {

std::vector<CacheEntry> survey(Call& call, std::string_view folder) {
  const std::string base(folder);
  if (!Location::parse(base).bucket) find(call, Location::parse(base + '/'), {});
  return checkpoint::survey_caches(call, base);
}

}  // namespace

std::vector<std::uint32_t> Caches::users(std::string_view folder) {
  return checkpoint::Cache(std::string(folder), "").users();
}

std::vector<CacheEntry> Caches::list(std::string_view folder, const Monitor& monitor) const {
  Call call(client_, monitor);
  return survey(call, folder);
}

std::vector<std::string> Caches::prepare(std::string_view folder, std::string_view container,
                                         const Monitor& monitor) const {
  Call call(client_, monitor);
  const checkpoint::Cache cache(std::string(folder), Location::parse(container).resolved().text());
  std::ignore = cache.prepare(call.context());
  std::vector<std::string> ids;
  for (const checkpoint::Cache::Found& found : cache.list_datasets(call.context())) {
    if (found.dataset && found.dataset->is_checkpoint()) ids.push_back(found.dataset->id);
  }
  return ids;
}

std::vector<CacheEntry> Caches::clean(std::string_view folder, const CleanOptions& options,
                                      const Monitor& monitor) const {
  Call call(client_, monitor);
  std::vector<CacheEntry> entries = survey(call, folder);
  checkpoint::clean_caches(entries, options, call.context());
  return entries;
}

}  // namespace railyard

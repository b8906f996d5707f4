// The calls of Client that copy plain files.

#include <set>

#include "api/call.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "container/ops/source_guard.hpp"
#include "container/ops/version_guard.hpp"
#include "railyard/objects.hpp"
#include "transfer/copy_each.hpp"
#include "transfer/cp.hpp"

namespace railyard {
namespace {

PlanGuard version_guard(Call& call) {
  return [&call](const Location& folder, const Plan& plan, const Sources& sources) {
    refuse_changing_versions(call, folder, plan, sources);
  };
}

Summary summary_or_failure(Call& call, const Cp::Outcome& outcome) {
  Summary summary = call.summary();
  summary.deleted = outcome.deleted;
  if (!outcome.error) return summary;
  IncompleteCopy::Report report{std::move(summary), {}, outcome.failures.count};
  for (const auto& [location, kind, message] : outcome.failures.listed)
    report.failures.push_back({location, kind, message});
  throw IncompleteCopy(*outcome.error, std::move(report));
}

std::string name_of_sources(const std::vector<std::string>& sources) {
  return sources.size() == 1 ? Location::parse(sources.front()).text()
                             : fmt::format("{} sources", sources.size());
}

}  // namespace

Summary Client::copy(const std::vector<std::string>& sources, std::string_view destination,
                     const CopyOptions& options, const Monitor& monitor) const {
  if (sources.empty()) fail(ErrorKind::invalid, "there is nothing to copy; name a source");
  if (options.sharing == Sharing::node_local) {
    fail(ErrorKind::invalid, "only a save or a restore can be node-local");
  }
  if (options.delete_extra) {
    for (const std::string& source : sources) refuse_dropped_slashes(source, "use --delete with");
    refuse_dropped_slashes(destination, "use --delete with");
  }
  Call call(*this, monitor);
  const Location to = Location::parse(destination);
  return call.transfer("copy", name_of_sources(sources), to.text(), [&] {
    std::set<std::string> checked;
    Cp cp(call, sources, to, options, [&](const Location& source) {
      const ObjectInfo info = find(call, source, {.prefer_folder = options.recursive}).info;
      // For a single object, the check would cost as much as the copy.
      if (info.type == FileType::folder) {
        refuse_misleading_source(call, source.resolved());
      } else if (!source.bucket && checked.insert(source.parent().text()).second) {
        refuse_misleading_source(call, source.parent(), /*is_whole=*/false);
      }
      return info;
    });
    refuse_object_at(call, cp.folder());
    cp.refuse_harm_to_sources();
    if (options.dry_run) return summary_or_failure(call, cp.preview(version_guard(call)));
    if (options.sharing == Sharing::alone)
      return summary_or_failure(call, cp.run_alone(version_guard(call)));
    const WorkerSetup worker = worker_for(call.config(), cp.folder());
    refuse_changing_versions(call, cp.folder());
    return summary_or_failure(call, cp.run_with_crew(worker, version_guard(call)));
  });
}

Summary Client::write(std::string_view location, const ByteSource& source,
                      const Monitor& monitor) const {
  const Objects::Writer writer = Objects(*this).create(location, monitor);
  std::string buffer(mib, '\0');
  while (const std::size_t count = source(buffer))
    writer.write(std::string_view(buffer).substr(0, count));
  return writer.close();
}

Summary Client::copy_each(const std::vector<FilePair>& pairs, const CopyEachOptions& options,
                          const Monitor& monitor) const {
  Call call(*this, monitor);
  return call.transfer("copy", fmt::format("{} files", pairs.size()), "", [&] {
    railyard::copy_each(call, pairs, options, version_guard(call));
    return call.summary();
  });
}

}  // namespace railyard

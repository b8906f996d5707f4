// The calls of Client that copy plain files.

#include "api/call.hpp"
#include "base/error.hpp"
#include "container/ops/version_guard.hpp"
#include "data/stream_upload.hpp"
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

// A stream has no mode of its own. As after a shell's `>`, a file that was private stays so.
FileSpec spec_for_stream(Call& call, const Location& where) {
  const auto store = call.open(where);
  const auto present = store->stat("", true);
  if (where.names_folder || (present && present->type == FileType::folder) ||
      (where.bucket && is_known_prefix(*store))) {
    fail(ErrorKind::invalid, "{} is a folder, and a stream has no name; name a file", where.text());
  }
  FileSpec file{.key = where.name()};
  if (present) {
    file.attributes = {.mode = present->attributes.mode & 0777, .group = present->attributes.group};
    file.exact_mode = true;
  }
  return file;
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
  Cp cp(call, sources, Location::parse(destination), options, [&](const Location& source) {
    return find(call, source, {.prefer_folder = options.recursive}).info;
  });
  refuse_object_at(call, cp.folder());
  cp.refuse_harm_to_sources();
  if (options.dry_run) return summary_or_failure(call, cp.preview(version_guard(call)));
  if (options.sharing == Sharing::alone)
    return summary_or_failure(call, cp.run_alone(version_guard(call)));
  const WorkerSetup worker = worker_for(call.config(), cp.folder());
  refuse_changing_versions(call, cp.folder());
  return summary_or_failure(call, cp.run_with_crew(worker, version_guard(call)));
}

Summary Client::write(std::string_view location, const ByteSource& source,
                      const Monitor& monitor) const {
  Call call(*this, monitor);
  const Location where = Location::parse(location);
  FileSpec file = spec_for_stream(call, where);
  const auto store = call.open(where.parent());
  if (const auto reason = store->validate_key(file.key))
    fail(ErrorKind::invalid, "cannot write {}: {}; use another name", where.text(), *reason);
  refuse_object_at(call, where.parent());
  refuse_removing_versions(call, where, /*is_folder=*/false);

  ++call.context().counters.files;
  StreamUpload upload(*store, std::move(file), call.context());
  std::string buffer(mib, '\0');
  while (const std::size_t count = source(buffer))
    upload.write(std::string_view(buffer).substr(0, count));
  upload.finish();
  return call.summary();
}

Summary Client::copy_each(const std::vector<FilePair>& pairs, const CopyEachOptions& options,
                          const Monitor& monitor) const {
  Call call(*this, monitor);
  railyard::copy_each(call, pairs, options, version_guard(call));
  return call.summary();
}

}  // namespace railyard

// The calls of Client that copy plain files.

#include "api/call.hpp"
#include "base/error.hpp"
#include "container/ops/version_guard.hpp"
#include "transfer/copy_each.hpp"
#include "transfer/cp.hpp"

namespace railyard {
namespace {

PlanGuard version_guard(Call& call) {
  return [&call](const Location& folder, const Plan& plan, const Sources& sources) {
    refuse_changing_versions(call, folder, plan, sources);
  };
}

}  // namespace

Summary Client::copy(const std::vector<std::string>& sources, std::string_view destination,
                     const CopyOptions& options, const Monitor& monitor) const {
  if (sources.empty()) fail(ErrorKind::invalid, "there is nothing to copy; name a source");
  if (options.sharing == Sharing::node_local) {
    fail(ErrorKind::invalid, "only a save or a restore can be node-local");
  }
  Call call(*this, monitor);
  const Cp cp(call, sources, Location::parse(destination), options, [&](const Location& source) {
    return find(call, source, {.prefer_folder = options.recursive}).info;
  });
  refuse_object_at(call, cp.folder());
  cp.refuse_copy_onto_itself();
  if (options.sharing == Sharing::collective) {
    const WorkerSetup worker = worker_for(call.config(), cp.folder());
    refuse_changing_versions(call, cp.folder());
    cp.run_with_crew(worker, version_guard(call));
  } else {
    cp.run_alone(version_guard(call));
  }
  return call.summary();
}

Summary Client::copy_each(const std::vector<FilePair>& pairs, const CopyEachOptions& options,
                          const Monitor& monitor) const {
  Call call(*this, monitor);
  railyard::copy_each(call, pairs, options, version_guard(call));
  return call.summary();
}

}  // namespace railyard

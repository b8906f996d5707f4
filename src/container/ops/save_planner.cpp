#include "container/ops/save_planner.hpp"

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/ops/attributes.hpp"
#include "container/ops/stored_objects.hpp"
#include "container/ops/verify.hpp"
#include "transfer/planner.hpp"

namespace railyard {

SavePlanner::SavePlanner(const SaveSource& source, Store& store, const SaveRequest& request,
                         Context& context)
    : source_(source),
      sources_(source.sources),
      store_(store),
      request_(request),
      context_(context),
      container_(store, context) {
  check_version_name(request.name);
  check_version_attributes(request.attributes);
  // An object class that the store cannot hold is refused before the container is created.
  if (!request.object_class.empty())
    place_on(store, ObjectClass::parse(request.object_class), false, 0);
}

void SavePlanner::walk(Plan& plan) {
  Planner planner(plan, nullptr, context_, request_.filter);
  source_.walk(planner, request_, context_);
  planner.close();
}

Container::BeginResult SavePlanner::reserve(const PendingVersion& wanted, const Plan& plan,
                                            bool force_new) {
  if (const auto& equal = source_.equal_version; equal && container_.open()) {
    container_.sync_head();
    return reserve_after(compare(plan, *equal), wanted, *equal);
  }
  const Container::BeginResult begun = reserve_as(wanted, force_new, "");
  if (!begun.committed) return begun;
  return reserve_after(compare(plan, *begun.committed), wanted, *begun.committed);
}

Comparison SavePlanner::compare(const Plan& plan, const VersionRecord& version,
                                const std::function<bool(const std::string&)>& is_wanted) const {
  // A version never changes, so a replica of it has its bytes.
  if (source_.model.original) {
    const bool is_trusted = source_.trusts_replica && !container_.is_suspect(version);
    const bool is_whole = is_trusted ? !find_missing_object(store_, version)
                                     : damage_in(store_, version, context_, true).empty();
    return is_whole ? Comparison::same : Comparison::damaged;
  }
  return compare_with_version(plan, sources_, store_, version.tree, context_, is_wanted);
}

Container::BeginResult SavePlanner::reserve_after(Comparison comparison,
                                                  const PendingVersion& wanted,
                                                  const VersionRecord& version) {
  const PendingVersion& saved = version.transfer;
  // A read succeeds without some copies or fragments, so it does not show that they are all there.
  if (comparison == Comparison::same && !source_.model.original &&
      ObjectClass::parse(saved.placement.object_class).targets_per_object() > 1 &&
      !damage_in(store_, version, context_, true).empty())
    comparison = Comparison::damaged;
  container_.open();
  const auto holder = container_.find(saved.name);
  const bool is_listed = holder && holder->transfer.id == saved.id;
  if (comparison == Comparison::same && is_listed) {
    context_.counters.skipped_bytes += saved.bytes;
    return {saved, true, version};
  }
  if (comparison == Comparison::damaged && is_listed) {
    if (!is_usable(saved.placement, store_)) {
      fail(ErrorKind::unavailable,
           "version '{}' of {} is of this source, but one of its targets is away; bring that back, "
           "or save it anew with --replace and without --collective",
           saved.name, store_.url(""));
    }
    container_.forbid_sharing();
    context_.notify(fmt::format("version '{}' of {} is damaged, and is being saved again",
                                saved.name, store_.url("")));
  }
  const bool differs = comparison == Comparison::different;
  return reserve_as(wanted, differs, differs ? "" : saved.id);
}

Container::BeginResult SavePlanner::reserve_as(PendingVersion wanted, bool force_new,
                                               const std::string& repair_of) {
  if (wanted.bytes == 0 && !request_.allow_empty) {
    fail(ErrorKind::invalid,
         "{} holds no data{}, and would become the newest version; check the path, or give "
         "--allow-empty",
         source_location(), request_.filter.empty() ? "" : " that the globs choose");
  }
  wanted.name = request_.name;
  wanted.kind = source_.model.kind;
  wanted.dataset = source_.model.dataset;
  wanted.made_from = source_.model.made_from;
  wanted.original = source_.model.original;
  wanted.attributes = request_.attributes;
  wanted.origin = short_digest(wanted.origin + request_.filter.signature() + '\0' + request_.name);
  wanted.crew = short_digest(request_.name);
  bool exists = false;
  run_together(store_, {[&] {
                          request_.check_destination();
                          if (!preparation_) preparation_ = store_.prepare_writes();
                        },
                        [&] { exists = container_.open(); }});
  if (!exists) container_.open_or_create();
  Container::BeginResult begun =
      container_.reserve({wanted,
                          request_.replace,
                          force_new,
                          {request_.object_class, request_.pack, request_.incremental},
                          repair_of});
  for (const PendingVersion& stale : begun.superseded) {
    best_effort(context_, "free an earlier, unfinished save", [&] { container_.discard(stale); });
  }
  return begun;
}

VersionSink SavePlanner::make_sink(const PendingVersion& transfer,
                                   std::optional<std::uint32_t> node) const {
  return {store_, {transfer, request_.rank, node}, context_.runtime};
}

Transfer SavePlanner::transfer(const Plan& plan, VersionSink& sink,
                               const Container::BeginResult& begun, const Team* team) const {
  std::string work = layout::work_of(begun.transfer.id);
  if (const auto node = sink.node()) work += fmt::format("{}node-{}/", subfolder_for(*node), *node);
  return {plan, sources_, &store_, sink, work, begun.transfer.id, begun.resumed, false, team};
}

VersionRecord SavePlanner::finish(const PendingVersion& transfer, VersionSink& sink,
                                  const std::string& summary) const {
  VersionRecord version{transfer, sink.finish(summary)};
  source_.complete(version);
  return version;
}

void SavePlanner::write_intent_list(const Plan& plan, const PendingVersion& transfer,
                                    std::optional<std::uint32_t> node) {
  railyard::write_intent_list(store_, transfer, plan, node, context_.runtime);
}

void SavePlanner::remove_temp_files(const Plan& plan, const PendingVersion& transfer) {
  Store& holder = holder_of_files(store_, transfer);
  if (!holder.traits().file_system) return;
  holder.transfer_calls().remove_temp_files(layout::data_of(transfer.id), transfer.id);
  if (!has_plain_files(transfer.placement)) return;
  plan.for_each_folder([&](const Entry& folder) {
    holder.transfer_calls().remove_temp_files(transfer.folder + folder.path, transfer.id);
  });
}

void remove_temp_files_of(Store& store, const VersionRecord& version) {
  Store& holder = holder_of_files(store, version.transfer);
  if (!holder.traits().file_system) return;
  holder.transfer_calls().remove_temp_files(layout::data_of(version.transfer.id),
                                            version.transfer.id);
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.type != FileType::folder) return;
    holder.transfer_calls().remove_temp_files(version.transfer.folder + file.entry.path,
                                              version.transfer.id);
  });
}

}  // namespace railyard

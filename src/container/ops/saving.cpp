#include "container/ops/saving.hpp"

#include "base/error.hpp"
#include "container/format/layout.hpp"
#include "container/ops/verify.hpp"
#include "transfer/planner.hpp"

namespace railyard {

Saving::Saving(Store& source, Store& store, const SaveRequest& request, Context& context)
    : sources_{&source},
      store_(store),
      request_(request),
      context_(context),
      container_(store, context) {
  check_version_name(request.name);
  // An object class that the store cannot hold is refused before the container is created.
  if (!request.object_class.empty())
    place_on(store, ObjectClass::parse(request.object_class), false, 0);
}

void Saving::walk(Plan& plan) {
  require_folder_or_nothing(*sources_.front());
  Planner planner(plan, nullptr, context_);
  if (!planner.add_tree(*sources_.front(), 0, "", "", request_.outside_links)) {
    fail(ErrorKind::not_found, "there is nothing at {}; check the path", source_location());
  }
  planner.close();
}

Container::Grant Saving::reserve(const Reservation& wanted, const Plan& plan, bool anew) {
  const Container::Grant grant = reserve_as(wanted, anew, "");
  if (!grant.committed) return grant;
  return reserve_after(compare(plan, *grant.committed), wanted, *grant.committed);
}

Comparison Saving::compare(const Plan& plan, const VersionRecord& version,
                           const std::function<bool(const std::string&)>& is_wanted) const {
  return compare_with_version(plan, sources_, store_, version.tree, context_, is_wanted);
}

Container::Grant Saving::reserve_after(Comparison comparison, const Reservation& wanted,
                                       const VersionRecord& version) {
  const Reservation& saved = version.transfer;
  // A read succeeds without some copies or fragments, so it does not show that they are all there.
  if (comparison == Comparison::same &&
      ObjectClass::parse(saved.placement.object_class).width() > 1 &&
      !damage_in(store_, version, context_, true).empty())
    comparison = Comparison::damaged;
  container_.open();
  const auto holder = container_.find(saved.name);
  const bool is_listed = holder && holder->transfer.id == saved.id;
  if (comparison == Comparison::same && is_listed) {
    context_.tally.skipped_bytes = saved.bytes;
    return {saved, true, version};
  }
  if (comparison == Comparison::damaged && is_listed) {
    if (!is_usable(saved.placement, store_)) {
      fail(ErrorKind::unavailable,
           "version '{}' of {} is of this source, but one of its targets is away; bring that back, "
           "or save it anew with --replace and without --collective",
           saved.name, store_.locate(""));
    }
    context_.notify(fmt::format("version '{}' of {} is damaged, and is being saved again",
                                saved.name, store_.locate("")));
  }
  const bool differs = comparison == Comparison::different;
  return reserve_as(wanted, differs, differs ? "" : saved.id);
}

Container::Grant Saving::reserve_as(Reservation wanted, bool anew, const std::string& mends) {
  if (wanted.bytes == 0 && !request_.allow_empty) {
    fail(ErrorKind::invalid,
         "{} holds no data, and would become the newest version; check the path, or give "
         "--allow-empty",
         source_location());
  }
  wanted.name = request_.name;
  wanted.kind = checkpoint_kind;
  wanted.origin = short_digest(wanted.origin + '\0' + request_.name);
  wanted.crew = short_digest(request_.name);
  container_.open_or_create();
  Container::Grant grant = container_.reserve(
      {wanted, request_.replace, anew, request_.object_class, request_.pack, mends});
  for (const Reservation& stale : grant.superseded) {
    try_to(context_, "free an earlier, unfinished save", [&] { container_.discard(stale); });
  }
  return grant;
}

IndexLedger Saving::ledger(const Reservation& transfer, std::optional<std::uint32_t> node) const {
  return {store_, {transfer, request_.rank, node}, context_.runtime};
}

Transfer Saving::transfer(const Plan& plan, IndexLedger& ledger, const Container::Grant& grant,
                          const Team* team) const {
  std::string work = layout::work_of(grant.transfer.id);
  if (const auto node = ledger.node()) work += fmt::format("node-{}/", *node);
  return {plan, sources_, store_, ledger, work, grant.transfer.id, grant.resumed, false, team};
}

void Saving::take_inventory(const Plan& plan, const Reservation& transfer,
                            std::optional<std::uint32_t> node) {
  railyard::take_inventory(store_, transfer, plan, node, context_.runtime);
}

void Saving::discard(const Reservation& transfer) {
  despite_others([&] { container_.discard(transfer); });
  trail_.remove_files(store_, transfer, context_.runtime);
}

std::optional<VersionRecord> Saving::abandon(const Reservation& transfer) {
  container_.open();
  auto version = container_.cancel(transfer);
  if (!version) try_to(context_, "free an unfinished save", [&] { discard(transfer); });
  return version;
}

void Saving::refuse_if_cancelled(const Reservation& transfer) {
  if (container_.outcome_of(transfer) || container_.is_open(transfer)) return;
  try_to(context_, "free a cancelled save", [&] { discard(transfer); });
  throw container_.cancellation_of(transfer);
}

void Saving::sweep(const Plan& plan, const Reservation& transfer) {
  Store& holder = holder_of_files(store_, transfer);
  if (!holder.traits().file_system) return;
  holder.sweep(layout::data_of(transfer.id), transfer.id);
  if (!ObjectClass::parse(transfer.placement.object_class).is_plain()) return;
  plan.for_each_folder(
      [&](const Entry& folder) { holder.sweep(transfer.folder + folder.path, transfer.id); });
}

void sweep_version(Store& store, const VersionRecord& version) {
  Store& holder = holder_of_files(store, version.transfer);
  if (!holder.traits().file_system) return;
  holder.sweep(layout::data_of(version.transfer.id), version.transfer.id);
  scan_index(store, version.tree, [&](const IndexEntry& file) {
    if (file.entry.type != FileType::folder) return;
    holder.sweep(version.transfer.folder + file.entry.path, version.transfer.id);
  });
}

}  // namespace railyard

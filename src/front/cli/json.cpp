#include "json.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "bench/report.hpp"
#include "format.hpp"
#include "json_values.hpp"
#include "launch/protocol.hpp"
#include "railyard/text.hpp"

namespace railyard::cli {
namespace {

Json share(const Share& share) { return {{"name", text(share.name)}, {"bytes", share.bytes}}; }

void put_totals(Json& object, const Progress& totals, double seconds) {
  object["files"] = totals.files;
  object["bytes"] = totals.bytes;
  object["moved_bytes"] = totals.moved_bytes;
  object["skipped_bytes"] = totals.skipped_bytes;
  object["seconds"] = seconds;
  object["rails"] = array_of(totals.rails, share);
  object["endpoints"] = array_of(totals.endpoints, share);
}

Json attributes(const AttributeMap& all) {
  Json object = Json::object();
  for (const auto& [name, value] : all) object[printable(name)] = text(value);
  return object;
}

Json version(const Version& version) {
  Json object;
  put_name(object, "name", version.name);
  object["kind"] = version.kind;
  object["files"] = version.files;
  object["bytes"] = version.bytes;
  object["sequence"] = version.sequence;
  object["committed"] = format_time(version.committed);
  object["folder"] = nullptr;
  if (!version.folder.empty()) put_name(object, "folder", version.folder);
  object["oclass"] = version.oclass;
  object["pack"] = version.pack;
  object["incremental"] = version.incremental;
  object["own_bytes"] = version.own_bytes;
  object["made_from"] = text_or_null(version.made_from);
  object["attributes"] = attributes(version.attributes);
  return object;
}

Json worker(const WorkerInfo& worker) {
  return {{"rank", worker.rank},
          {"node", text(worker.node)},
          {"last_seen", time_or_null(worker.last_seen)}};
}

Json transfer(const TransferInfo& transfer) {
  return {{"id", text(transfer.id)},
          {"name", text(transfer.name)},
          {"kind", transfer.is_flush ? "flush" : "save"},
          {"files", transfer.files},
          {"bytes", transfer.bytes},
          {"done_bytes", transfer.done_bytes},
          {"begun", format_time(transfer.begun)},
          {"workers", array_of(transfer.workers, worker)}};
}

Json damage(const Damage& damage) {
  Json object;
  put_name(object, "version", damage.version);
  put_name(object, "path", damage.path);
  object["cause"] = text(damage.cause);
  object["repairable"] = damage.repairable;
  return object;
}

Json transfer_in_brief(const TransferInfo& transfer) {
  return {{"id", text(transfer.id)}, {"name", text(transfer.name)}, {"bytes", transfer.bytes}};
}

Json container(const ContainerInfo& info) {
  Json object;
  put_name(object, "label", info.label);
  put_name(object, "location", info.location);
  object.update({{"id", text_or_null(info.id)},
                 {"pool", text_or_null(info.pool)},
                 {"oclass", text_or_null(info.oclass)},
                 {"pack", info.pack},
                 {"keep", or_null(info.keep)},
                 {"version_count", info.version_count},
                 {"snapshot_count", info.snapshot_count},
                 {"newest", text_or_null(info.newest)},
                 {"transfer_count", info.transfer_count},
                 {"incremental", info.incremental},
                 {"bytes", info.bytes},
                 {"held_bytes", info.held_bytes},
                 {"edited_bytes", info.edited_bytes},
                 {"unfinished_bytes", info.unfinished_bytes},
                 {"stored_bytes", info.stored_bytes},
                 {"attributes", attributes(info.attributes)}});
  return object;
}

void put_space(Json& object, const std::optional<Space>& space) {
  object["total_bytes"] = space ? Json(space->total_bytes) : Json();
  object["free_bytes"] = space ? Json(space->free_bytes) : Json();
}

Json target(const TargetInfo& info) {
  Json object{{"number", info.number},
              {"location", text(info.location)},
              {"endpoints", text_or_null(info.endpoints)},
              {"disabled", !info.problem.empty()},
              {"problem", text_or_null(info.problem)}};
  put_space(object, info.space);
  return object;
}

std::string_view name_of(FileType type) {
  if (type == FileType::folder) return "folder";
  return type == FileType::link ? "link" : "file";
}

Json entry(const FileInfo& file) {
  Json object;
  put_name(object, "path", file.path);
  object["type"] = name_of(file.type);
  object["bytes"] = file.bytes;
  object["modified"] = time_or_null(file.modified);
  if (file.type == FileType::link) put_name(object, "target", file.link_target);
  return object;
}

Json rail(const RailInfo& rail) {
  return {{"name", text(rail.name)},
          {"addresses", array_of(rail.addresses, text)},
          {"up", rail.up},
          {"link_mbit", or_null(rail.link_mbit)},
          {"numa_node", or_null(rail.numa_node)},
          {"nearest_gpu", or_null(rail.nearest_gpu)}};
}

Json endpoint(const EndpointInfo& endpoint) {
  return {{"url", text(endpoint.url)},
          {"address", text_or_null(endpoint.address)},
          {"rails", array_of(endpoint.rails, text)}};
}

Json setting(const SettingValue& setting) {
  return {{"name", setting.name}, {"value", text(setting.value)}, {"origin", text(setting.origin)}};
}

Json path(const PathCheck& path) {
  return {{"rail", text(path.rail)},
          {"endpoint", text(path.endpoint)},
          {"error", text_or_null(path.error)},
          {"latency_seconds", path.latency_seconds},
          {"up_bytes_per_second", path.up_bytes_per_second},
          {"down_bytes_per_second", path.down_bytes_per_second}};
}

Json finding(const Finding& finding) {
  return {{"fatal", finding.fatal}, {"problem", text(finding.problem)}, {"fix", text(finding.fix)}};
}

constexpr auto fate_names = std::to_array<std::string_view>(
    {"saved", "saved_before", "would_save", "not_needed", "incomplete"});

Json dataset(const ScavengedDataset& dataset) {
  Json object;
  put_name(object, "name", dataset.name);
  object["kind"] = dataset.kind;
  object["files"] = dataset.files;
  object["bytes"] = dataset.bytes;
  object["fate"] = fate_names.at(static_cast<std::size_t>(dataset.fate));
  object["id"] = dataset.id;
  object["missing_ranks"] = dataset.missing_ranks;
  object["rebuilt_ranks"] = dataset.rebuilt_ranks;
  object["cleaned"] = dataset.cleaned;
  return object;
}

ScavengedDataset dataset_from(const Json& object) {
  const auto* fate = std::ranges::find(fate_names, object.at("fate").get<std::string>());
  const std::string exact = launch::from_hex(object.value("name_hex", "")).value_or("");
  return {.name = exact.empty() ? object.at("name").get<std::string>() : exact,
          .kind = object.at("kind"),
          .files = object.at("files"),
          .bytes = object.at("bytes"),
          .fate = static_cast<ScavengedDataset::Fate>(std::min(fate, &fate_names.back()) -
                                                      fate_names.data()),
          .missing_ranks = object.at("missing_ranks"),
          .rebuilt_ranks = object.at("rebuilt_ranks"),
          .cleaned = object.at("cleaned"),
          .id = object.at("id"),
          .rebuilt = object.at("rebuilt").get<std::vector<std::uint32_t>>()};
}

std::vector<Share> shares_from(const Json& array) {
  std::vector<Share> shares;
  for (const Json& object : array) shares.push_back({object.at("name"), object.at("bytes")});
  return shares;
}

Json scavenged_host(const launch::ScavengedHost& host) {
  const auto& [report, own] = host;
  return {{"name", report.host},
          {"state", launch::name_of(report.state)},
          {"exit_code", report.state == launch::HostState::ended ? Json(report.exit_code) : Json()},
          {"error", text_or_null(report.error())},
          {"moved_bytes", own ? Json(own->totals.moved_bytes) : Json()}};
}

}  // namespace

std::string to_json(const IncompleteCopy::Report& report) {
  Json object{{"version", nullptr}};
  put_totals(object, report.summary.totals, report.summary.seconds);
  object["deleted"] = report.summary.deleted;
  object["failure_count"] = report.failure_count;
  object["failures"] = array_of(report.failures, [](const CopyFailure& failure) {
    Json one;
    put_name(one, "location", failure.location);
    one["exit_code"] = static_cast<int>(failure.kind);
    one["error"] = text(failure.message);
    return one;
  });
  return document(object);
}

std::string json_element(const CopyChange& change) {
  Json object{{"action", change.action == CopyChange::Action::copy ? "copy" : "delete"}};
  object.update(entry(change.file));
  return dump(object);
}

std::string to_json(const Summary& summary) {
  Json object{{"version", nullptr}};
  if (!summary.version.empty()) put_name(object, "version", summary.version);
  put_totals(object, summary.totals, summary.seconds);
  return document(object);
}

std::string to_json(const Replication& replication) {
  Json object{{"versions", array_of(replication.versions, text)}};
  put_totals(object, replication.totals, replication.seconds);
  return document(object);
}

std::string json_element(const Difference& difference) {
  Json object;
  put_name(object, "path", difference.path);
  object["change"] = name_of(difference.change);
  object["type"] = entry({.type = difference.type})["type"];
  object["bytes"] = difference.bytes;
  return dump(object);
}

std::string to_json(const std::vector<Version>& versions) {
  return document(array_of(versions, version));
}

std::string to_json(const std::vector<TransferInfo>& transfers) {
  return document(array_of(transfers, transfer));
}

std::string to_json(const TransferInfo& one) { return document(transfer(one)); }

std::string to_json(const Verification& verification) {
  Json object{{"versions", array_of(verification.versions, text)},
              {"damage_count", verification.damage_count},
              {"damage", array_of(verification.damage, damage)},
              {"repaired_count", verification.repaired_count}};
  if (!verification.log_loss.empty()) object["log_loss"] = text(verification.log_loss);
  put_totals(object, verification.totals, verification.seconds);
  return document(object);
}

std::string to_json(const Version& one) { return document(version(one)); }

std::string to_json(const Removal& removal) {
  return document({{"versions", array_of(removal.versions, version)},
                   {"cancelled", array_of(removal.cancelled, transfer_in_brief)},
                   {"unfinished", array_of(removal.unfinished, transfer_in_brief)},
                   {"freed_bytes", removal.freed_bytes}});
}

std::string to_json(const AttributeMap& all) { return document(attributes(all)); }

std::string to_json(const ContainerInfo& info) { return document(container(info)); }

std::string to_json(const std::vector<ContainerInfo>& containers) {
  return document(array_of(containers, container));
}

std::string to_json(const PoolInfo& pool) {
  const auto is_disabled = [](const TargetInfo& info) { return !info.problem.empty(); };
  Json object{{"location", text(pool.location)},
              {"id", text(pool.id)},
              {"group", text_or_null(pool.group)},
              {"endpoints", text_or_null(pool.endpoints)},
              {"targets", array_of(pool.targets, target)},
              {"disabled_count", std::ranges::count_if(pool.targets, is_disabled)},
              {"container_count", pool.container_count},
              {"quota_bytes", or_null(pool.quota_bytes)},
              {"used_bytes", pool.used_bytes},
              {"needs_repair", pool.needs_repair},
              {"to_repair", array_of(pool.to_repair, text)}};
  put_space(object, pool.space);
  return document(object);
}

std::string destroyed_pool_to_json(const std::vector<ContainerInfo>& containers) {
  return document({{"containers", array_of(containers, container)}});
}

std::string to_json(const NetworkView& view) {
  return document({{"rails", array_of(view.rails, rail)},
                   {"endpoints", array_of(view.endpoints, endpoint)},
                   {"settings", array_of(view.settings, setting)}});
}

std::string to_json(const NetworkCheck& check) {
  if (const auto& found = check.file_system) {
    return document({{"file_system",
                      {{"kind", found->kind},
                       {"local", found->local},
                       {"modes", found->modes},
                       {"times", found->times},
                       {"symbolic_links", found->symbolic_links},
                       {"hard_links", found->hard_links},
                       {"extended_attributes", found->extended_attributes},
                       {"acls", found->acls},
                       {"locks", found->locks},
                       {"folder_sync", found->folder_sync},
                       {"trusts_syncfs", found->trusts_syncfs},
                       {"trusts_holes", found->trusts_holes}}},
                     {"create_if_absent", or_null(check.create_if_absent)},
                     {"findings", array_of(check.findings, finding)}});
  }
  return document({{"paths", array_of(check.paths, path)},
                   {"same_objects", or_null(check.same_objects)},
                   {"checks_crc32c", or_null(check.checks_crc32c)},
                   {"checks_md5", or_null(check.checks_md5)},
                   {"create_if_absent", or_null(check.create_if_absent)},
                   {"clock_skew_seconds", or_null(check.clock_skew_seconds)},
                   {"findings", array_of(check.findings, finding)}});
}

std::string to_json(const Halt& halt) {
  return document({{"now", halt.now},
                   {"checkpoints", or_null(halt.checkpoints)},
                   {"after", time_or_null(halt.after)},
                   {"before", time_or_null(halt.before)},
                   {"margin_seconds", halt.margin ? Json(halt.margin->count()) : Json()}});
}

std::string to_json(const Scavenging& scavenging, const std::vector<launch::ScavengedHost>& hosts) {
  Json object{{"datasets", array_of(scavenging.datasets, dataset)}};
  if (!hosts.empty()) object["hosts"] = array_of(hosts, scavenged_host);
  put_totals(object, scavenging.totals, scavenging.seconds);
  return document(object);
}

std::string worker_to_json(const Scavenging& scavenging) {
  Json object{{"datasets", array_of(scavenging.datasets, [](const ScavengedDataset& each) {
                 Json fields = dataset(each);
                 fields["rebuilt"] = each.rebuilt;
                 return fields;
               })}};
  put_totals(object, scavenging.totals, scavenging.seconds);
  return document(object);
}

std::optional<Scavenging> worker_from_json(const std::string& document) {
  try {
    const Json object = Json::parse(document);
    Scavenging scavenging{.totals = {.files = object.at("files"),
                                     .bytes = object.at("bytes"),
                                     .moved_bytes = object.at("moved_bytes"),
                                     .skipped_bytes = object.at("skipped_bytes"),
                                     .rails = shares_from(object.at("rails")),
                                     .endpoints = shares_from(object.at("endpoints"))}};
    for (const Json& entry : object.at("datasets")) {
      scavenging.datasets.push_back(dataset_from(entry));
    }
    return scavenging;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

std::string json_element(const FileInfo& file) { return dump(entry(file)); }

namespace bench {
namespace {

void put_run_info(Json& object, std::string_view model, const Launch& launch, bool fits_in_memory) {
  object["model"] = model;
  object["rank"] = launch.rank;
  object["ranks"] = launch.size;
  object["fits_in_memory"] = fits_in_memory;
  object["note"] = disclaimer;
}

Json outcome_of(const TrainingResult& result, double pass_mark) {
  Json object{{"strategy", result.strategy},
              {"utilization", result.utilization},
              {"passed", result.utilization >= pass_mark},
              {"epoch_utilizations", result.epoch_utilizations},
              {"samples", result.totals.files},
              {"samples_per_second", static_cast<double>(result.totals.files) / result.seconds},
              {"bytes_per_second", static_cast<double>(result.totals.bytes) / result.seconds}};
  for (const auto& [name, share] :
       {std::pair("p50", 0.5), {"p90", 0.9}, {"p99", 0.99}, {"max", 1}}) {
    object["latency_seconds"][name] = percentile(result, share);
  }
  put_totals(object, result.totals, result.seconds);
  return object;
}

Json outcome_of(const std::vector<Summary>& runs, std::uint64_t bytes) {
  const Summary sum = sum_of(runs);
  Json object{{"bytes_per_second", static_cast<double>(bytes * runs.size()) / sum.seconds},
              {"each_seconds", array_of(runs, [](const Summary& run) { return run.seconds; })}};
  put_totals(object, sum.totals, sum.seconds);
  return object;
}

}  // namespace

std::string to_json(const Training& training, const std::vector<TrainingResult>& results,
                    bool fits_in_memory) {
  const TrainingModel& model = training.dataset.model;
  const auto outcome = [&](const auto& result) { return outcome_of(result, model.pass_mark); };
  Json object = outcome(results.front());
  object["pass_mark"] = model.pass_mark;
  object["accelerator_type"] = training.workload.accelerator;
  object["accelerators"] = training.accelerators;
  object["strategies"] = array_of(results, outcome);
  put_run_info(object, model.name, training.launch, fits_in_memory);
  return document(object);
}

std::string to_json(const Checkpointing& plan, const CheckpointResult& result,
                    bool fits_in_memory) {
  Json object{{"checkpoint_bytes", result.bytes},
              {"save", outcome_of(result.saves, result.bytes)},
              {"load", outcome_of(result.loads, result.bytes)}};
  put_run_info(object, plan.model.name, plan.launch, fits_in_memory);
  return document(object);
}

}  // namespace bench
}  // namespace railyard::cli

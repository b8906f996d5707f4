#include "transfer/cp.hpp"

#include <algorithm>
#include <utility>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "transfer/copy.hpp"
#include "transfer/extra_files.hpp"
#include "transfer/failure_policy.hpp"

namespace railyard {
namespace {

using Item = CopyList::Item;

// Sets each item's path in the destination, and returns the folder that the paths are below.
Location assign_paths(EngineHandle& engine, std::vector<Item>& items, const Location& destination) {
  const auto store = engine.open(destination);
  const auto present = store->stat("", true);
  const bool is_folder = present && present->type == FileType::folder;
  Item& first = items.front();
  if (items.size() == 1 && first.info.type != FileType::folder && !is_folder &&
      !destination.names_folder && !(destination.bucket && is_known_prefix(*store))) {
    first.path = destination.name();
    return destination.parent();
  }
  if (present && !is_folder) {
    fail(ErrorKind::conflict, "{} is a file; name a folder to copy into", destination.text());
  }
  if (items.size() == 1 && first.info.type == FileType::folder) first.path.clear();

  std::ranges::sort(items, {}, &Item::path);
  const auto twin = std::ranges::adjacent_find(items, {}, &Item::path);
  if (twin != items.end()) {
    fail(ErrorKind::invalid, "{} and {} would land on the same name; copy them one at a time",
         twin->source.text(), std::next(twin)->source.text());
  }
  return destination.resolved();
}

void refuse_overlap(const Item& item, Store& store, const Location& target) {
  const Location source = item.source.resolved();
  const bool is_tree = item.info.type == FileType::folder;
  if (source.contains(target) && (is_tree || target.contains(source))) {
    fail(ErrorKind::invalid, "cannot copy {} into itself; name another destination", source.text());
  }
  // `cp -r a .` would put a/a/x onto a/x.
  if (!is_tree || !target.contains(source)) return;
  const std::string inner = target.path_to(source);
  if (store.stat(inner, false) || !is_empty_folder(store, inner + '/')) {
    fail(ErrorKind::invalid,
         "copying {} to {} would overwrite the source; name another destination", source.text(),
         target.text());
  }
}

CopyChange change_of(CopyChange::Action action, const Entry& entry) {
  CopyChange change{action, {std::string(without_slash(entry.path)), entry.type, entry.size}};
  if (entry.attributes.modified_ns != Attributes::unknown_time)
    change.file.modified = Timestamp(Duration(entry.attributes.modified_ns));
  change.file.link_target = entry.link_target;
  return change;
}

Error sum_up(const Failures& failures, std::string_view consequence) {
  const FileFailure& first = failures.listed.front();
  const std::string others =
      failures.count > 1 ? fmt::format("{} failures; ", failures.count) : "one failure; ";
  return {first.kind, fmt::format("{} ({}{})", first.message, others, consequence)};
}

}  // namespace

class Cp::CrewCopy final : public SharedCopy {
 public:
  CrewCopy(const Cp& cp, const PlanGuard& guard, Store& destination)
      : SharedCopy(destination, cp.engine_.context(),
                   cp.is_one_file() ? OnSent() : OnSent([this](const Failures& given_up) {
                     return conclude(given_up);
                   })),
        cp_(cp),
        guard_(guard),
        destination_(destination) {}

  Outcome outcome;

  void work(Crew& crew, bool afresh) override {
    const CopyList& list = cp_.list_;
    if (list.items.size() == 1 && list.items.front().failure)
      throw Error(*list.items.front().failure);
    const auto planning = [&](Plan& plan) {
      Failures failures;
      list.fill(plan, destination_, guard_, crew.context(),
                cp_.is_one_file() ? nullptr : &failures);
      return encode(failures);
    };
    share(crew.whole_team(), list.stores, origin_, planning, afresh);
    crew.commit_once([&] {
      finish();
      // A launch that succeeds is removed at once. One that fails stays for all to see.
      if (outcome.error) throw Error(*outcome.error);
      return "";
    });
  }

 private:
  bool conclude(const Failures& given_up) {
    auto failures = decode<Failures>(label(), destination_.url(""));
    failures.add(given_up);
    outcome = cp_.conclude(plan(), destination_, std::move(failures));
    return !outcome.error;
  }

  const Cp& cp_;
  const PlanGuard& guard_;
  Store& destination_;
  std::string origin_ = cp_.list_.origin();
};

bool is_known_prefix(Store& store) {
  try {
    return !is_empty_folder(store, "");
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::denied) throw;
    return false;
  }
}

Cp::Cp(EngineHandle& engine, const std::vector<std::string>& sources, const Location& destination,
       const CopyOptions& options, const Find& find_source)
    : engine_(engine), options_(options) {
  list_.archive = options.archive;
  list_.filter = PathFilter(options.include, options.exclude);
  for (const std::string& source : sources)
    add_source(Location::parse(source), sources.size() == 1, find_source);
  list_.folder = assign_paths(engine, list_.items, destination);
}

// A source that cannot be used withholds no other, and a crew must be told of it. So its error is
// kept for later, and its type is guessed from `recursive`.
void Cp::add_source(const Location& source, bool is_only, const Find& find_source) {
  Item item{.source = source,
            .info = {.type = options_.recursive ? FileType::folder : FileType::file}};
  try {
    item.info = find_source(source);
  } catch (const Error& error) {
    const bool can_wait =
        is_only ? options_.sharing != Sharing::alone && error.kind() != ErrorKind::invalid
                : concerns_one_file(error);
    if (!can_wait) throw;
    item.failure = error;
  }
  const bool is_tree = item.info.type == FileType::folder;
  if (is_tree && !options_.recursive) {
    fail(ErrorKind::invalid, "{} is a folder; -r copies all that it holds", source.text());
  }
  item.path = source.name() + (is_tree ? "/" : "");
  item.number = list_.open_source(engine_, item.info.key.empty() ? source : source.parent());
  list_.items.push_back(std::move(item));
}

bool Cp::is_one_file() const {
  return list_.items.size() == 1 && list_.items.front().info.type != FileType::folder;
}

void Cp::refuse_harm_to_sources() const {
  for (const Item& item : list_.items) {
    if (!item.failure) refuse_overlap(item, *list_.stores[item.number], list_.target_of(item));
  }
  if (options_.delete_extra) refuse_unsafe_deletion(list_, *engine_.open(folder()));
}

std::unique_ptr<Plan> Cp::make_plan(Store& destination, const PlanGuard& guard,
                                    Failures& failures) const {
  return list_.make_plan(destination, guard, engine_.context(),
                         is_one_file() ? nullptr : &failures);
}

// Runs when all files that could be copied are in place, or in a dry run would be.
Cp::Outcome Cp::conclude(const Plan& plan, Store& destination, Failures failures) const {
  Outcome outcome{std::move(failures)};
  std::optional<ExtraFiles> extra;
  try {
    if (options_.delete_extra && outcome.failures.empty())
      extra.emplace(list_, plan, !options_.dry_run, destination, engine_.context());
  } catch (const Error& error) {
    if (!concerns_one_file(error)) throw;
    outcome.failures.add(FileFailure::of(folder().text(), error));
  }

  if (extra && options_.dry_run) {
    extra->for_each([&](const ObjectInfo& info) {
      if (!is_folder_key(info.key)) ++outcome.deleted;
      if (!options_.on_change) return;
      options_.on_change(change_of(
          CopyChange::Action::remove,
          {info.key, info.type, info.fingerprint.size, info.attributes, info.link_target}));
    });
  } else if (extra) {
    outcome.deleted = extra->remove(outcome.failures);
  }
  if (outcome.failures.empty()) return outcome;
  const std::string_view was = options_.dry_run ? "would be" : "was";
  outcome.error =
      sum_up(outcome.failures, options_.delete_extra && !extra
                                   ? fmt::format("all else {} copied, and nothing deleted", was)
                                   : fmt::format("all else {} copied", was));
  return outcome;
}

Cp::Outcome Cp::preview(const PlanGuard& guard) const {
  const auto destination = engine_.open(folder());
  Failures failures;
  const auto plan = make_plan(*destination, guard, failures);
  const bool has_files = !folder().bucket || is_known_prefix(*destination);
  failures.add(preview_plain_copy(
      *plan, list_.stores, *destination, has_files, engine_.context(), [&](const Entry& entry) {
        if (options_.on_change) options_.on_change(change_of(CopyChange::Action::copy, entry));
      }));
  return conclude(*plan, *destination, std::move(failures));
}

Cp::Outcome Cp::run_alone(const PlanGuard& guard) const {
  const auto destination = engine_.open(folder());
  Failures unplanned;
  const auto plan = make_plan(*destination, guard, unplanned);
  Outcome outcome;
  const OnSent on_sent = [&](const Failures& given_up) {
    Failures failures = unplanned;
    failures.add(given_up);
    outcome = conclude(*plan, *destination, std::move(failures));
    return !outcome.error;
  };
  copy_plainly(*plan, list_.stores, list_.origin(), *destination, engine_.context(),
               is_one_file() ? OnSent() : on_sent);
  return outcome;
}

Cp::Outcome Cp::run_with_crew(const WorkerSetup& worker, const PlanGuard& guard) const {
  std::string names;
  std::string sources;
  for (const Item& item : list_.items) {
    names += item.path + '\0';
    sources += ' ' + describe_source(*list_.stores[item.number], item.info.key);
    if (item.failure && list_.items.size() > 1) sources += " missing";
  }
  if (list_.items.size() > 1)
    sources = fmt::format(" {} sources {}", list_.items.size(), short_digest(sources));
  const std::string signature = "cp" + sources + list_.filter.signature() +
                                (options_.delete_extra ? " --delete" : "") +
                                (options_.archive ? " --archive" : "");
  const auto destination = engine_.open(folder());
  CrewCopy job(*this, guard, *destination);
  try {
    run_collective(*destination, crew_home_for("cp " + names), signature, worker, job,
                   engine_.context());
  } catch (const Error& error) {
    if (!job.outcome.error || error.kind() != job.outcome.error->kind()) throw;
    job.outcome.error = error;
  }
  return std::move(job.outcome);
}

}  // namespace railyard

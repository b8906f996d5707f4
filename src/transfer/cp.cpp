#include "transfer/cp.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "transfer/copy.hpp"

namespace railyard {
namespace {

using Item = CopyList::Item;

bool is_prefix(Store& store) {
  try {
    return !is_empty_folder(store, "");
  } catch (const Error& error) {
    // Credentials that may only write can still upload one object.
    if (error.kind() != ErrorKind::denied) throw;
    return false;
  }
}

// Sets each item's path in the destination, and returns the folder that the paths are below.
Location assign_paths(EngineHandle& engine, std::vector<Item>& items, const Location& destination) {
  const auto store = engine.open(destination);
  const auto present = store->stat("", true);
  const bool is_folder = present && present->type == FileType::folder;
  Item& first = items.front();
  if (items.size() == 1 && first.info.type != FileType::folder && !is_folder &&
      !destination.names_folder && !(destination.bucket && is_prefix(*store))) {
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

void refuse_overlap(const Item& item, Store& store, const Location& folder) {
  const Location target = item.path.empty() ? folder : folder.child(without_slash(item.path));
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

class CrewCopy final : public SharedCopy {
 public:
  CrewCopy(const CopyList& list, const std::optional<Error>& failure, const PlanGuard& guard,
           Store& destination, Context& context)
      : SharedCopy(destination, context),
        list_(list),
        failure_(failure),
        guard_(guard),
        destination_(destination) {}

  void work(Crew& crew, bool afresh) override {
    if (failure_) throw Error(*failure_);
    const auto planning = [&](Plan& plan) {
      list_.fill(plan, destination_, guard_, crew.context());
      return "";
    };
    share(crew.whole_team(), list_.stores, origin_, planning, afresh);
    crew.commit_once([&] { return finish(); });
  }

 private:
  const CopyList& list_;
  const std::optional<Error>& failure_;
  const PlanGuard& guard_;
  Store& destination_;
  std::string origin_ = list_.origin();
};

}  // namespace

Cp::Cp(EngineHandle& engine, const std::vector<std::string>& sources, const Location& destination,
       const CopyOptions& options, const Find& find_source)
    : engine_(engine) {
  for (const std::string& source : sources)
    add_source(Location::parse(source), options, find_source);
  list_.folder = assign_paths(engine, list_.items, destination);
}

// In a crew, the other workers must be told of a source that this worker cannot find. So the error
// is deferred until it has joined them, and the source's type is guessed from `recursive`.
void Cp::add_source(const Location& source, const CopyOptions& options, const Find& find_source) {
  ObjectInfo info{.type = options.recursive ? FileType::folder : FileType::file};
  try {
    info = find_source(source);
  } catch (const Error& error) {
    if (options.sharing == Sharing::alone || error.kind() == ErrorKind::invalid) throw;
    failure_ = failure_.value_or(error);
  }
  const bool is_tree = info.type == FileType::folder;
  if (is_tree && !options.recursive) {
    fail(ErrorKind::invalid, "{} is a folder; -r copies all that it holds", source.text());
  }
  const auto number = list_.open_source(engine_, info.key.empty() ? source : source.parent());
  list_.items.push_back({source, source.name() + (is_tree ? "/" : ""), std::move(info), number});
}

void Cp::refuse_copy_onto_itself() const {
  for (const Item& item : list_.items) refuse_overlap(item, *list_.stores[item.number], folder());
}

void Cp::run_alone(const PlanGuard& guard) const {
  const auto destination = engine_.open(folder());
  const auto plan = list_.make_plan(*destination, guard, engine_.context());
  copy_plainly(*plan, list_.stores, list_.origin(), *destination, engine_.context());
}

void Cp::run_with_crew(const WorkerSetup& worker, const PlanGuard& guard) const {
  std::string names;
  std::string sources;
  for (const Item& item : list_.items) {
    names += item.path + '\0';
    sources += ' ' + describe_source(*list_.stores[item.number], item.info.key);
  }
  if (list_.items.size() > 1)
    sources = fmt::format(" {} sources {}", list_.items.size(), short_digest(sources));
  const auto destination = engine_.open(folder());
  CrewCopy job(list_, failure_, guard, *destination, engine_.context());
  run_collective(*destination, crew_home_for("cp " + names), "cp" + sources, worker, job,
                 engine_.context());
}

}  // namespace railyard

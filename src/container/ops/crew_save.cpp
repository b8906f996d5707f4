// A crew takes the same steps as a lone saver (save.cpp), but a step that needs one worker is run
// by whoever claims it. In a node-local save, each node plans and sends as a team of its own, into
// the one reserved folder.

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/membership.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/gc/prune.hpp"
#include "container/ops/saving.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

struct Brief {
  Reservation transfer;
  bool resumed = false;
  bool committed = false;
  Plan::Head plan;  ///< Empty in a node-local save.

  [[nodiscard]] Container::Grant grant() const { return {transfer, resumed}; }
  static void fields(auto& self, auto& codec) {
    codec(self.transfer, self.resumed, self.committed, self.plan);
  }
};

// A node-local crew agrees on a second descriptor if the first names a version to compare with.
constexpr const char* first_brief = "brief";
constexpr const char* second_brief = "brief-after-comparing";

struct United {
  VersionRecord version;
  std::vector<std::string> duplicates;

  static void fields(auto& self, auto& codec) { codec(self.version, self.duplicates); }
};

Brief brief_of(const Container::Grant& grant) {
  return {grant.transfer, grant.resumed, grant.committed.has_value()};
}

struct NodePlan {
  std::string source;
  Plan::Head head;

  static void fields(auto& self, auto& codec) { codec(self.source, self.head); }
};

class CrewSave final : public Mission {
 public:
  CrewSave(Store& source, Store& store, const SaveRequest& request, bool node_local,
           Context& context)
      : saving_(source, store, request, context),
        store_(store),
        request_(request),
        node_local_(node_local),
        context_(context) {}

  void work(Crew& crew, bool afresh) override {
    const auto lost = afresh && brief_ ? std::optional(brief_->transfer) : std::nullopt;
    node_local_ ? work_by_node(crew, lost) : work_together(crew, lost);
  }

  void tidy(bool first) override {
    if (!brief_) return;
    const std::string work = layout::work_of(brief_->transfer.id);
    despite_others([&] { first ? remove_tree(store_, work) : discard_work(store_, work); });
  }

  void give_up(const Error& error) override {
    if (brief_ && !can_resume_after(error)) saving_.abandon(brief_->transfer);
  }

  std::optional<std::string> recall() override {
    if (!brief_) return std::nullopt;
    saving_.refuse_if_cancelled(brief_->transfer);
    const auto version = saving_.container().outcome_of(brief_->transfer);
    return version ? std::optional(encode(*version)) : std::nullopt;
  }

 private:
  void prepare_to_reserve(Crew& crew, const std::optional<Reservation>& lost) {
    // A worker that stalled during its walk, until the launch ended, must not begin another save of
    // a source that has changed since.
    crew.check();
    if (lost) {
      saving_.refuse_if_cancelled(*lost);
      saving_.abandon(*lost);
    }
  }

  std::unique_ptr<Plan> follow(std::unique_ptr<Plan> plan,
                               std::optional<std::uint32_t> node = std::nullopt) {
    return saving_.trail().follow(std::move(plan), store_, brief_.value().transfer, node,
                                  context_.tally);
  }

  void commit(Crew& crew, const std::function<VersionRecord()>& version,
              const std::function<void()>& after = {}) {
    crew.conclude([&] {
      Container& container = saving_.container();
      auto committed = container.outcome_of(brief_.value().transfer);
      if (!committed) committed = container.commit(version(), request_.replace);
      try_to(context_, "tidy up after the commit", [&] {
        container.leave_hint();
        if (after) after();
      });
      try_to(context_, "remove old checkpoints", [&] { enforce_keep(container); });
      return encode(*committed);
    });
  }

  Brief prepare(Crew& crew, std::optional<Reservation> lost) {
    Plan plan(saving_.is_remote(), context_.tally);
    saving_.walk(plan);
    const Reservation wanted{.origin = saving_.source_location(),
                             .plan = plan.digest(),
                             .files = plan.files(),
                             .bytes = plan.bytes()};
    for (int starts = 0;; ++starts) {
      prepare_to_reserve(crew, lost);
      // A worker that starts after the commit must find its work done, even with --replace.
      Brief& brief = brief_.emplace(brief_of(saving_.reserve(wanted, plan, false)));
      brief.plan = plan.head();
      if (brief.committed) return brief;
      try {
        saving_.take_inventory(plan, brief.transfer);
        IndexLedger ledger = saving_.ledger(brief.transfer);
        prepare_work(saving_.transfer(plan, ledger, brief.grant()), context_);
      } catch (const StartOver&) {
        // No other worker knows this transfer yet, and so none could give it up.
        if (starts == most_fresh_starts || crew.result_of(first_brief)) throw;
        lost = brief.transfer;
        continue;
      }
      publish_plan(plan, crew);
      // Until the descriptor is published, a cancellation cannot find this crew.
      saving_.refuse_if_cancelled(brief.transfer);
      return brief;
    }
  }

  void work_together(Crew& crew, const std::optional<Reservation>& lost) {
    const Team team = crew.whole_team();
    brief_ = crew.agree_on<Brief>(first_brief, [&] { return prepare(crew, lost); });
    const Brief& brief = *brief_;
    const auto plan = follow(published_plan(brief.plan, crew));
    if (brief.committed) return commit(crew, {});

    IndexLedger ledger = saving_.ledger(brief.transfer);
    const Transfer transfer = saving_.transfer(*plan, ledger, brief.grant(), &team);
    run_transfer(transfer, context_);
    commit(
        crew,
        [&] { return VersionRecord{brief.transfer, ledger.finish(summary_of_work(transfer))}; },
        [&] { saving_.sweep(*plan, brief.transfer); });
  }

  void work_by_node(Crew& crew, const std::optional<Reservation>& lost) {
    const Team neighbours{crew, team_name(crew.worker().node)};
    const auto own = crew.agree_on<NodePlan>(neighbours.task("plan"), [&] {
      Plan plan(saving_.is_remote(), context_.tally);
      saving_.walk(plan);
      publish_plan(plan, crew);
      return NodePlan{saving_.source_location(), plan.head()};
    });
    if (own.source != saving_.source_location()) {
      fail(ErrorKind::invalid, "ranks on one node name both {} and {}; give them the same folder",
           own.source, saving_.source_location());
    }
    // No folder is reserved until every node's plan is known, so a key never gets other content.
    auto brief = crew.agree_on<Brief>(first_brief, [&] {
      const std::vector<Node> nodes = call_the_roll(crew);
      const Reservation wanted = wanted_by(crew, nodes);
      post_places(crew, nodes);
      prepare_to_reserve(crew, lost);
      return brief_of(saving_.reserve_unless_committed(wanted));
    });
    auto plan = published_plan(own.head, crew);
    if (brief.committed) brief = compare_by_node(crew, neighbours, *plan, brief.transfer);
    brief_ = brief;
    if (brief.committed) return commit(crew, {});

    const Place place = own_place(crew);
    plan = follow(std::move(plan), place.node_number);
    IndexLedger ledger = saving_.ledger(brief.transfer, place.node_number);
    const Transfer transfer = saving_.transfer(*plan, ledger, brief.grant(), &place.team);
    crew.once(place.team.task("ready"), [&] {
      saving_.take_inventory(*plan, brief.transfer, place.node_number);
      prepare_work(transfer, context_);
      return "";
    });
    run_transfer(transfer, context_);
    crew.agree_on<ShardRef>(place.team.task("tree"),
                            [&] { return ledger.finish(summary_of_work(transfer)); });

    const auto united = crew.agree_on<United>("union", [&] {
      const std::vector<Node> nodes = call_the_roll(crew);
      const std::vector<std::string> trees = gather(crew, nodes, "tree");
      std::vector<NodeTree> parts;
      for (std::size_t number = 0; number < nodes.size(); ++number) {
        parts.push_back({nodes[number].name, decode<ShardRef>(trees[number], store_.locate(""))});
      }
      United whole;
      whole.version = unite(store_, brief.transfer, parts, context_.runtime, &whole.duplicates);
      return whole;
    });
    if (!united.duplicates.empty()) compare_duplicates(crew, place.team, *plan, united);
    commit(crew, [&] { return united.version; }, [&] { sweep_version(store_, united.version); });
  }

  VersionRecord version_of(const Reservation& transfer) {
    saving_.container().open();
    if (auto version = saving_.container().outcome_of(transfer)) return *version;
    throw saving_.container().cancellation_of(transfer);
  }

  Brief compare_by_node(Crew& crew, const Team& neighbours, const Plan& plan,
                        const Reservation& saved) {
    crew.agree_on<Comparison>(neighbours.task("comparison"),
                              [&] { return saving_.compare(plan, version_of(saved)); });
    return crew.agree_on<Brief>(second_brief, [&] {
      const std::vector<Node> nodes = call_the_roll(crew);
      Comparison worst = Comparison::same;
      for (const std::string& encoded : gather(crew, nodes, "comparison"))
        worst = std::max(worst, decode<Comparison>(encoded, store_.locate("")));
      crew.check();
      return brief_of(saving_.reserve_after(worst, wanted_by(crew, nodes), version_of(saved)));
    });
  }

  // A version holds one file for each path, so other nodes' files of that path must be identical.
  void compare_duplicates(Crew& crew, const Team& team, const Plan& plan, const United& united) {
    crew.once(team.task("duplicates"), [&] {
      const Comparison found = saving_.compare(plan, united.version, [&](const std::string& path) {
        return std::ranges::binary_search(united.duplicates, path);
      });
      if (found == Comparison::damaged)
        throw StartOver(store_.locate(united.version.transfer.folder));
      if (found == Comparison::same) return "";
      fail(ErrorKind::conflict,
           "{}{} is not the same on all nodes, and a version has room for one; give each node's "
           "files names of their own",
           united.duplicates.front(),
           united.duplicates.size() > 1 ? ", or another path that several nodes have," : "");
    });
    crew.once("all-duplicates",
              [&] { return gather(crew, call_the_roll(crew), "duplicates").front(); });
  }

  Reservation wanted_by(Crew& crew, const std::vector<Node>& nodes) {
    Reservation wanted{.origin = "each node", .nodes = static_cast<std::uint32_t>(nodes.size())};
    std::string digests;
    for (const std::string& encoded : gather(crew, nodes, "plan")) {
      const Plan::Head head = decode<NodePlan>(encoded, store_.locate("")).head;
      digests += head.digest;
      wanted.files += head.files;
      wanted.bytes += head.bytes;
    }
    wanted.plan = to_hex(sha256(digests).substr(0, 16));
    return wanted;
  }

  Saving saving_;
  Store& store_;
  const SaveRequest& request_;
  bool node_local_;
  Context& context_;
  std::optional<Brief> brief_;
};

}  // namespace

std::optional<Muster> crew_of(Store& store, const Reservation& transfer) {
  return newest_launch(store, layout::crew_home(transfer.crew), [&](const Muster& launch) {
    const auto names_it = [&](const char* task) {
      const std::string key = launch.result_key(task);
      const auto brief = read_elected(store, key);
      return brief && decode<Brief>(*brief, store.locate(key)).transfer.id == transfer.id;
    };
    return names_it(first_brief) || (transfer.nodes > 0 && names_it(second_brief));
  });
}

VersionRecord save_with_crew(Store& source, Store& store, const SaveRequest& request,
                             const WorkerSetup& worker, bool node_local, Context& context) {
  CrewSave save(source, store, request, node_local, context);
  const std::string layout =
      fmt::format("save {}{}{}{}{}{}", node_local ? "--node-local" : describe_source(source, ""),
                  request.replace ? " --replace" : "", request.pack ? " --pack" : "",
                  request.object_class.empty() ? "" : ' ' + request.object_class,
                  request.allow_empty ? " --allow-empty" : "",
                  request.outside_links == OutsideLinks::follow ? " --follow-links"
                  : request.outside_links == OutsideLinks::keep ? " --keep-links"
                                                                : "");
  const std::string home = layout::crew_home(short_digest(request.name));
  return decode<VersionRecord>(serve(store, home, layout, worker, save, context), store.locate(""));
}

}  // namespace railyard

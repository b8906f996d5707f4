// A crew takes the same steps as a lone saver (save.cpp), but a step that needs one worker is run
// by whoever claims it. Its workers must all end alike, so its launch decides when they commit,
// start over or give up, and each worker's SaveSession carries that out.
//
// In a node-local save, each node plans and sends as a team of its own, into
// the one reserved folder.

#include <algorithm>

#include "base/codec.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "cluster/membership.hpp"
#include "cluster/start_over.hpp"
#include "container/format/index_merge.hpp"
#include "container/format/layout.hpp"
#include "container/ops/save_planner.hpp"
#include "container/ops/save_session.hpp"
#include "transfer/shared_plan.hpp"
#include "transfer/work.hpp"

namespace railyard {
namespace {

struct SaveDescriptor {
  PendingVersion transfer;
  bool resumed = false;
  bool committed = false;
  Plan::Head plan;  ///< Empty in a node-local save.

  [[nodiscard]] Container::BeginResult begin_result() const { return {transfer, resumed}; }
  static void fields(auto& self, auto& codec) {
    codec(self.transfer, self.resumed, self.committed, self.plan);
  }
};

// A node-local crew agrees on a second descriptor if the first names a version to compare with.
constexpr const char* first_descriptor_task = "brief";
constexpr const char* second_descriptor_task = "brief-after-comparing";

struct MergedVersion {
  VersionRecord version;
  std::vector<std::string> duplicates;

  static void fields(auto& self, auto& codec) { codec(self.version, self.duplicates); }
};

SaveDescriptor descriptor_of(const Container::BeginResult& begun) {
  return {begun.transfer, begun.resumed, begun.committed.has_value()};
}

struct NodePlan {
  std::string source;
  Plan::Head head;

  static void fields(auto& self, auto& codec) { codec(self.source, self.head); }
};

class CrewSave final : public CollectiveJob {
 public:
  CrewSave(const SaveSource& source, Store& store, const SaveRequest& request, bool node_local,
           Context& context)
      : planner_(source, store, request, context),
        store_(store),
        request_(request),
        node_local_(node_local),
        context_(context) {}

  void work(Crew& crew, bool afresh) override {
    const std::shared_ptr<SaveSession> lost = afresh ? session_ : nullptr;
    node_local_ ? work_by_node(crew, lost) : work_together(crew, lost);
  }

  void clean_up(bool first) override {
    if (session_) session_->clean_up(first);
  }

  void give_up(const Error& error) override {
    if (session_ && !can_resume_after(error)) session_->cancel();
  }

  std::optional<std::string> recover_result() override {
    const auto version = session_ ? session_->outcome() : std::nullopt;
    return version ? std::optional(encode(*version)) : std::nullopt;
  }

 private:
  // A session outlasts its launch if the next has the same transfer, since it knows the files that
  // this worker has written.
  void hold(const PendingVersion& transfer) {
    if (!session_ || session_->transfer().id != transfer.id)
      session_ = std::make_shared<SaveSession>(planner_.container(), transfer);
  }

  static void prepare_to_reserve(Crew& crew, const std::shared_ptr<SaveSession>& lost) {
    // A worker that stalled during its walk, until the launch ended, must not begin another save of
    // a source that has changed since.
    crew.check();
    // outcome() throws if a user's cancellation is why the work was lost.
    if (lost && !lost->outcome()) lost->cancel();
  }

  std::unique_ptr<Plan> track_writes(std::unique_ptr<Plan> plan,
                                     std::optional<std::uint32_t> node = std::nullopt) {
    return session_->written_files().track(std::move(plan), store_, session_->transfer(), node,
                                           context_.counters);
  }

  void commit(
      Crew& crew, const std::function<VersionRecord()>& build_version,
      const std::function<void()>& remove_leftovers = [] {}) {
    bool is_open = false;
    const auto read_ahead = [&] {
      Container& container = session_->container();
      run_together(store_,
                   {[&] { is_open = container.open() && container.is_open(session_->transfer()); },
                    [&] { const auto preparation = store_.prepare_writes(); }});
    };
    crew.commit_once(
        [&] {
          // The transfer may have ended since it was seen open. The log then refuses this commit.
          auto version = is_open ? std::nullopt : session_->outcome();
          if (!version) version = session_->commit(build_version(), request_.replace);
          session_->publish_save(remove_leftovers);
          return encode(*version);
        },
        read_ahead);
  }

  SaveDescriptor prepare(Crew& crew, std::shared_ptr<SaveSession> lost) {
    Plan plan(planner_.is_remote(), context_.counters);
    planner_.walk(plan);
    const PendingVersion wanted{.origin = planner_.source_location(),
                                .plan = plan.digest(),
                                .files = plan.files(),
                                .bytes = plan.bytes()};
    return run_attempts<SaveDescriptor>([&](int /*starts*/) -> AttemptResult<SaveDescriptor> {
      prepare_to_reserve(crew, lost);
      // A worker that starts after the commit must find its work done, even with --replace.
      SaveDescriptor descriptor = descriptor_of(planner_.reserve(wanted, plan, false));
      descriptor.plan = plan.head();
      hold(descriptor.transfer);
      if (descriptor.committed) return descriptor;
      const auto prepare_transfer = [&] {
        planner_.write_intent_list(plan, descriptor.transfer);
        VersionSink sink = planner_.make_sink(descriptor.transfer);
        prepare_work(planner_.transfer(plan, sink, descriptor.begin_result()), context_);
      };
      try {
        run_together(store_, {prepare_transfer, [&] { publish_plan(plan, crew); }});
      } catch (const TransferStateLost&) {
        // No other worker knows this transfer yet, and so none could give it up.
        if (crew.result_of(first_descriptor_task)) throw;
        lost = session_;
        return StartOver{std::current_exception()};
      }
      // Until the descriptor is published, a cancellation cannot find this crew. This throws on
      // one.
      session_->outcome();
      return descriptor;
    });
  }

  void work_together(Crew& crew, const std::shared_ptr<SaveSession>& lost) {
    const Team team = crew.whole_team();
    const auto descriptor =
        crew.agree_on<SaveDescriptor>(first_descriptor_task, [&] { return prepare(crew, lost); });
    hold(descriptor.transfer);
    const auto plan = track_writes(published_plan(descriptor.plan, crew));
    if (descriptor.committed) return commit(crew, {});

    VersionSink sink = planner_.make_sink(descriptor.transfer);
    const Transfer transfer = planner_.transfer(*plan, sink, descriptor.begin_result(), &team);
    run_transfer(transfer, context_);
    commit(
        crew, [&] { return planner_.finish(descriptor.transfer, sink, summary_of_work(transfer)); },
        [&] { planner_.remove_temp_files(*plan, descriptor.transfer); });
  }

  void work_by_node(Crew& crew, const std::shared_ptr<SaveSession>& lost) {
    const Team neighbours{crew, team_name(crew, crew.worker().node)};
    const auto own = crew.agree_on<NodePlan>(neighbours.task("plan"), [&] {
      Plan plan(planner_.is_remote(), context_.counters);
      planner_.walk(plan);
      publish_plan(plan, crew);
      return NodePlan{planner_.source_location(), plan.head()};
    });
    if (own.source != planner_.source_location()) {
      fail(ErrorKind::invalid, "ranks on one node name both {} and {}; give them the same folder",
           own.source, planner_.source_location());
    }
    // No folder is reserved until every node's plan is known, so a key never gets other content.
    auto descriptor = crew.agree_on<SaveDescriptor>(first_descriptor_task, [&] {
      const std::vector<Node> nodes = gather_membership(crew);
      const PendingVersion wanted = wanted_by(crew, nodes);
      publish_assignments(crew, nodes);
      prepare_to_reserve(crew, lost);
      return descriptor_of(planner_.reserve_unless_committed(wanted));
    });
    auto plan = published_plan(own.head, crew);
    if (descriptor.committed)
      descriptor = compare_by_node(crew, neighbours, *plan, descriptor.transfer);
    hold(descriptor.transfer);
    if (descriptor.committed) return commit(crew, {});

    const NodeAssignment assignment = own_assignment(crew);
    plan = track_writes(std::move(plan), assignment.node_number);
    VersionSink sink = planner_.make_sink(descriptor.transfer, assignment.node_number);
    const Transfer transfer =
        planner_.transfer(*plan, sink, descriptor.begin_result(), &assignment.team);
    crew.once(assignment.team.task("ready"), [&] {
      planner_.write_intent_list(*plan, descriptor.transfer, assignment.node_number);
      prepare_work(transfer, context_);
      return "";
    });
    run_transfer(transfer, context_);
    crew.agree_on<TreeRef>(assignment.team.task("tree"),
                           [&] { return sink.finish(summary_of_work(transfer)); });

    const auto merged = crew.agree_on<MergedVersion>("union", [&] {
      const std::vector<Node> nodes = gather_membership(crew);
      const std::vector<std::string> trees = gather(crew, nodes, "tree");
      std::vector<NodeTree> parts;
      for (std::size_t number = 0; number < nodes.size(); ++number) {
        parts.push_back({nodes[number].name, decode<TreeRef>(trees[number], store_.url(""))});
      }
      MergedVersion whole;
      whole.version =
          merge_indexes(store_, descriptor.transfer, parts, context_.runtime, &whole.duplicates);
      return whole;
    });
    if (!merged.duplicates.empty()) compare_duplicates(crew, assignment.team, *plan, merged);
    commit(
        crew, [&] { return merged.version; },
        [&] { remove_temp_files_of(store_, merged.version); });
  }

  VersionRecord version_of(const PendingVersion& transfer) {
    if (auto version = planner_.container().outcome_of(transfer)) return *version;
    throw planner_.container().cancellation_of(transfer);
  }

  Comparison worst_comparison(Crew& crew, const std::vector<Node>& nodes, const char* task) {
    Comparison worst = Comparison::same;
    for (const std::string& encoded : gather(crew, nodes, task))
      worst = std::max(worst, decode<Comparison>(encoded, store_.url("")));
    return worst;
  }

  SaveDescriptor compare_by_node(Crew& crew, const Team& neighbours, const Plan& plan,
                                 const PendingVersion& saved) {
    crew.agree_on<Comparison>(neighbours.task("comparison"),
                              [&] { return planner_.compare(plan, version_of(saved)); });
    return crew.agree_on<SaveDescriptor>(second_descriptor_task, [&] {
      const std::vector<Node> nodes = gather_membership(crew);
      const Comparison worst = worst_comparison(crew, nodes, "comparison");
      crew.check();
      return descriptor_of(
          planner_.reserve_after(worst, wanted_by(crew, nodes), version_of(saved)));
    });
  }

  // A version holds one file for each path, so other nodes' files of that path must be identical.
  void compare_duplicates(Crew& crew, const Team& team, const Plan& plan,
                          const MergedVersion& merged) {
    crew.agree_on<Comparison>(team.task("duplicates"), [&] {
      return planner_.compare(plan, merged.version, [&](const std::string& path) {
        return std::ranges::binary_search(merged.duplicates, path);
      });
    });
    // A node whose file another has overwritten sees damage, so only all nodes' findings tell.
    crew.once("all-duplicates", [&] {
      const Comparison found = worst_comparison(crew, gather_membership(crew), "duplicates");
      if (found == Comparison::damaged)
        throw TransferStateLost(store_.url(merged.version.transfer.folder));
      if (found == Comparison::same) return "";
      fail(ErrorKind::conflict,
           "{}{} is not the same on all nodes, and a version has room for one; give each node's "
           "files names of their own",
           merged.duplicates.front(),
           merged.duplicates.size() > 1 ? ", or another path that several nodes have," : "");
    });
  }

  PendingVersion wanted_by(Crew& crew, const std::vector<Node>& nodes) {
    PendingVersion wanted{.origin = "each node", .nodes = static_cast<std::uint32_t>(nodes.size())};
    std::string digests;
    for (const std::string& encoded : gather(crew, nodes, "plan")) {
      const Plan::Head head = decode<NodePlan>(encoded, store_.url("")).head;
      digests += head.digest;
      wanted.files += head.files;
      wanted.bytes += head.bytes;
    }
    wanted.plan = to_hex(sha256(digests).substr(0, 16));
    return wanted;
  }

  SavePlanner planner_;
  Store& store_;
  const SaveRequest& request_;
  bool node_local_;
  Context& context_;
  std::shared_ptr<SaveSession> session_;  ///< Null until this worker knows of a transfer.
};

}  // namespace

std::optional<Rendezvous> crew_of(Store& store, const PendingVersion& transfer) {
  return newest_launch(store, layout::crew_home(transfer.crew), [&](const Rendezvous& launch) {
    const auto names_it = [&](const char* task) {
      const std::string key = launch.result_key(task);
      const auto descriptor = read_framed(store, key);
      return descriptor &&
             decode<SaveDescriptor>(*descriptor, store.url(key)).transfer.id == transfer.id;
    };
    return names_it(first_descriptor_task) ||
           (transfer.nodes > 0 && names_it(second_descriptor_task));
  });
}

VersionRecord save_with_crew(const SaveSource& source, Store& store, const SaveRequest& request,
                             const WorkerSetup& worker, bool node_local, Context& context) {
  CrewSave save(source, store, request, node_local, context);
  const std::string command_signature = fmt::format(
      "save {}{}{}{}{}{}{}{}{}",
      node_local                 ? "--node-local"
      : source.folder != nullptr ? describe_source(*source.folder, "")
                                 : "the version " + source.model.original.value().id,
      request.archive ? " --archive" : "", request.incremental ? " --incremental" : "",
      request.attributes.empty() ? "" : " --attr " + short_digest(encode(request.attributes)),
      request.replace ? " --replace" : "", request.pack ? " --pack" : "",
      request.object_class.empty() ? "" : ' ' + request.object_class,
      request.allow_empty ? " --allow-empty" : "",
      request.outside_links == OutsideLinks::follow ? " --follow-links"
      : request.outside_links == OutsideLinks::keep ? " --keep-links"
                                                    : "");
  const std::string home = layout::crew_home(short_digest(request.name));
  return decode<VersionRecord>(
      run_collective(store, home, command_signature + request.filter.signature(), worker, save,
                     context),
      store.url(""));
}

}  // namespace railyard

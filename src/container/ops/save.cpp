// To save:
//
//   1. Walk the source into a plan.
//   2. Reserve a sequence and a folder in the log, or find the same plan's reservation there. If
//      the same plan has been committed, and that version has the source's bytes, all is done.
//   3. Run the transfer. Whole files and index leaves are durable before their receipts.
//   4. Write the rest of the index, durably.
//   5. See that all is still stored, and commit. This one record makes the version exist.
//   6. Remove the bookkeeping.

#include "container/ops/save.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "container/format/layout.hpp"
#include "container/ops/save_planner.hpp"
#include "container/ops/save_session.hpp"
#include "store/memory_source.hpp"
#include "transfer/plain_copy.hpp"
#include "transfer/planner.hpp"
#include "transfer/replacement.hpp"

namespace railyard {
namespace {

class LoneSave final : public PolledSession {
 public:
  LoneSave(SavePlanner& planner, const Plan& plan, const Container::BeginResult& reserved,
           Context& context)
      : PolledSession(planner.container(), reserved,
                      {.is_resumable = planner.is_resumable(),
                       .first_heartbeat = 1s,
                       .heartbeat_interval = 1s},
                      context),
        planner_(planner),
        plan_(plan) {
    written_files().track(plan);
  }

  void finish(const VersionRecord& /*version*/) override {
    publish_save([&] {
      if (plan_.batch_count() > 1 || begun().resumed || has_sent_heartbeat_) clean_up(true);
      std::vector<PendingVersion> begun_before = begun().superseded;
      if (begun().resumed) {
        planner_.remove_temp_files(plan_, transfer());
        begun_before.push_back(transfer());
      }
      for (const PendingVersion& earlier : begun_before) {
        if (const auto launch = crew_of(store(), earlier)) remove_launch(store(), *launch);
      }
    });
  }

 private:
  void work() override {
    planner_.write_intent_list(plan_, transfer());
    VersionSink sink = planner_.make_sink(transfer());
    const std::string summary = run_transfer(planner_.transfer(plan_, sink, begun()), context());
    commit_as_leader(planner_.finish(transfer(), sink, summary), planner_.request().replace);
  }

  void send_heartbeats(Heartbeat& heartbeat) override {
    has_sent_heartbeat_ = true;
    heartbeat.send(store(), layout::heartbeat_of(transfer().id));
  }

  bool gives_up_after(const Error& error) override { return !can_resume_after(error); }
  bool follows_successor() override { return false; }

  SavePlanner& planner_;
  const Plan& plan_;
  bool has_sent_heartbeat_ = false;
};

}  // namespace

SaveSource::SaveSource(Store& root)
    : sources{&root},
      walk([&root](Planner& planner, const SaveRequest& request, const Context&) {
        require_folder_or_nothing(root);
        planner.choose_archive(request.archive);
        if (!planner.add_tree(root, 0, "", "", request.outside_links))
          fail(ErrorKind::not_found, "there is no folder at {}; check the path", root.url(""));
      }),
      folder(&root) {}

SaveSource::SaveSource(MemorySource& memory)
    : sources{&memory},
      walk([&memory](Planner& planner, const SaveRequest&, const Context& context) {
        const Attributes attributes{.modified_ns = context.runtime.wall_time_ns()};
        planner.add({.type = FileType::folder}, {}, memory, "");
        for (const auto& [path, content] : memory.files()) {
          if (is_bookkeeping(path) || name_in_parent(path).starts_with(incomplete_marker))
            fail(ErrorKind::invalid, "{} has a name that Railyard uses; rename it",
                 memory.url(path));
          planner.add_file(memory, 0, {path, FileType::file, {content.size()}, attributes}, path);
        }
      }),
      is_resumable(false) {}

VersionRecord save_version(const SaveSource& source, Store& store, const SaveRequest& request,
                           Context& context) {
  SavePlanner planner(source, store, request, context);
  Plan plan(planner.is_remote(), context.counters);
  planner.walk(plan);
  const PendingVersion wanted{
      .origin = source.is_resumable ? planner.source_location() : context.runtime.random_id(),
      .plan = plan.digest(),
      .node = printable(request.node),
      .files = plan.files(),
      .bytes = plan.bytes()};
  Container::BeginResult begun;
  const auto version = PolledSession::run([&]() -> std::unique_ptr<PolledSession> {
    begun = planner.reserve(wanted, plan, request.replace && !source.model.original);
    auto session = std::make_unique<LoneSave>(planner, plan, begun, context);
    if (!begun.committed) return session;
    session->finish(*begun.committed);
    return nullptr;
  });
  return version ? *version : begun.committed.value();
}

}  // namespace railyard

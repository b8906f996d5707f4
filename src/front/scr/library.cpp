#include "front/scr/library.hpp"

#include <utility>

#include "base/error.hpp"
#include "front/scr/setup.hpp"
#include "front/scr/world.hpp"

namespace railyard::scr {
namespace {

/// Rank 0 reads a configuration file for all ranks that name the same path, to spare the file
/// system.
void add_file_together(const MpiGroup& world, Parameters& parameters, Parameters::File file) {
  std::string path;
  std::string text;
  agree(world, [&] {
    path = parameters.file_path(file);
    if (world.rank() == 0) text = parameters.read_file(file);
  });
  const bool same_file = mpi::broadcast(world.communicator(), path) == path;
  text = mpi::broadcast(world.communicator(), std::move(text));
  agree(world, [&] { parameters.add_file(file, same_file ? text : parameters.read_file(file)); });
}

/// Implements SCR_FLUSH_ON_RESTART, as a short run that recovers the newest cached checkpoint and
/// flushes it as it finishes.
void flush_newest_checkpoint(CheckpointOptions options, const std::shared_ptr<MpiGroup>& world,
                             const Settings& settings) {
  options.fetch = false;
  options.flush_every = 1;
  Checkpointer run(options, world, settings);
  try {
    run.have_restart();
  } catch (const Error& error) {
    // The container may have an intact checkpoint, and the application has not asked for one yet.
    if (error.kind() != ErrorKind::damaged) throw;
  }
  run.finish();
}

}  // namespace

void Session::trace(std::string_view event) {
  if (!debug || world->rank() != 0) return;
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> since = now - std::exchange(last_event, now);
  log_stderr(fmt::format("{} (+{:.3f} s)", event, since.count()));
}

Library& Library::instance() {
  static auto* const library = new Library;
  return *library;
}

void Library::open() {
  if (session_) fail(ErrorKind::invalid, "SCR_Init has been called already; call it once");
  const auto world = std::make_shared<MpiGroup>();
  Settings settings;
  Parameters parameters(settings.environment(), application_);
  for (const auto file : Parameters::files) add_file_together(*world, parameters, file);

  bool enabled = true;
  agree(*world, [&] { enabled = is_enabled(parameters); });
  disabled_ = !mpi::holds_for_all(world->communicator(), enabled);
  if (disabled_) {
    fail(ErrorKind::invalid, "SCR_ENABLE is 0, so no checkpoints are kept; unset it to keep them");
  }

  Setup setup;
  agree(*world, [&] { setup = translate(parameters); });
  if (world->rank() == 0) {
    for (const std::string& warning : setup.warnings) log_stderr(warning);
    if (setup.debug && settings.get("verbose").origin == "default") settings.set("verbose", "1");
  }

  std::optional<Checkpointer> checkpointer;
  agree(*world, [&] {
    if (setup.flush_on_restart) flush_newest_checkpoint(setup.options, world, settings);
    checkpointer.emplace(setup.options, world, settings);
  });
  session_ = Session{world, std::move(parameters), std::move(checkpointer).value(), setup.debug};
}

void Library::close() {
  Session ending = std::move(session());
  session_.reset();
  application_ = {};
  agree(*ending.world, [&] { ending.checkpointer.finish(); });
  ending.trace("finalized");
}

Session& Library::session() {
  if (session_) return *session_;
  if (disabled_) throw mpi::ReportedError();
  fail(ErrorKind::invalid, "SCR is not initialized; call SCR_Init first, and see that it succeeds");
}

Library::Reply Library::configure(std::string_view text) {
  const std::string origin = "SCR_Config";
  const std::vector<Term> statement = parse_statement(text, origin);
  if (statement.empty()) return {};
  if (statement.back().value) {
    if (session_) {
      fail(ErrorKind::invalid, "SCR_Config cannot set {} now; set it before SCR_Init",
           statement.front().key);
    }
    application_.apply(statement, origin);
    return {};
  }
  if (session_) return {true, session_->parameters.answer(statement)};
  Parameters parameters(Settings().environment(), application_);
  parameters.read_files();
  return {true, parameters.answer(statement)};
}

}  // namespace railyard::scr

#include <csignal>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "command_line.hpp"
#include "console.hpp"
#include "context.hpp"
#include "output.hpp"
#include "process.hpp"
#include "railyard/error.hpp"

namespace railyard::cli {
namespace {

void execute(std::span<char*> words, Output& output) {
  const std::vector<Command> commands = all_commands();
  const Invocation invocation = parse_command_line({words.begin(), words.end()}, commands);
  if (invocation.command == nullptr) {
    output.write(invocation.text);
  } else {
    Context context(invocation.settings, invocation.json, output);
    invocation.command->run(invocation.arguments, context);
  }
  output.close();
}

int report_failure(ErrorKind kind, std::string_view message, Output& output) {
  output.flush_after_error();
  console::say(message);
  const bool signalled = kind == ErrorKind::cancelled && stop_signal() != 0;
  return signalled ? exit_code_of(stop_signal()) : static_cast<int>(kind);
}

int run(std::span<char*> words) {
  Output output;
  try {
    prepare_process();
    execute(words, output);
    return 0;
  } catch (const ClosedPipe&) {
    return exit_code_of(SIGPIPE);
  } catch (const Error& error) {
    return report_failure(error.kind(), error.what(), output);
  } catch (const std::exception& error) {
    return report_failure(ErrorKind::failed, error.what(), output);
  }
}

}  // namespace
}  // namespace railyard::cli

int main(int argc, char** argv) { return railyard::cli::run({argv + 1, argv + argc}); }

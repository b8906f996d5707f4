#include "context.hpp"
#include "help.hpp"

namespace railyard::cli {
namespace {

// A hidden command that prints a generated file. The build runs it, and installs the output.
template <std::string (*generate)(std::span<const Command>)>
Command generator(std::string_view name) {
  return {.name = name, .run = [](const Arguments&, Context& context) {
            std::vector<Command> listed = all_commands();
            std::erase_if(listed, [](const Command& command) { return command.summary.empty(); });
            for (Command& command : listed)
              std::erase_if(command.flags, std::mem_fn(&Flag::is_hidden));
            context.print(generate(listed));
          }};
}

}  // namespace

std::vector<Command> all_commands() {
  std::vector<Command> commands{agent_command(), generator<manual_page>("print-manual-page"),
                                generator<bash_completion>("print-completion")};
  for (const std::vector<Command>& group :
       {container_commands(), history_commands(), cont_commands(), pool_commands(), run_commands(),
        std::vector{scavenge_command(), halt_command()}, cache_commands(),
        std::vector{report_command()}, file_commands(), mount_commands(), network_commands(),
        bench_commands()}) {
    commands.insert(commands.end(), group.begin(), group.end());
  }
  return commands;
}

}  // namespace railyard::cli

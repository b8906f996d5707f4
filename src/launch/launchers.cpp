#include "launch/launchers.hpp"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "base/error.hpp"
#include "base/program.hpp"
#include "base/text.hpp"
#include "launch/host_list.hpp"

namespace railyard::launch {
namespace {

using Words = std::vector<std::string>;

Words operator+(Words left, const Words& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

// Quotes a word for the remote login shell, which may be csh or fish. No literal '%' is left, since
// some of pdsh's modules expand it and others do not.
std::string shell_word(std::string_view word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view("/._-").find(letter) != std::string::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string text = "'";
  for (const char letter : word) {
    if (letter == '%') {
      text += R"('"`printf '\045'`"')";
    } else if (letter == '\'' || letter == '!' || letter == '\\') {
      text += fmt::format("'\\{}'", letter);
    } else {
      text += letter;
    }
  }
  return text + '\'';
}

Words for_shell(Words words) {
  for (std::string& word : words) word = shell_word(word);
  return words;
}

void local(LaunchSpec spec, LaunchCommand& command) {
  spec.environment["RAILYARD_NODE"] = spec.hosts.front();
  command.words = deliver_by_input(spec, command);
}

void ssh(const LaunchSpec& spec, LaunchCommand& command) {
  command.words = Words{"ssh", "-T", "-x", "-o", "BatchMode=yes", "--", spec.hosts.front()} +
                  for_shell(deliver_by_input(spec, command));
}

// pdsh passes on neither standard input nor the environment.
void pdsh(const LaunchSpec& spec, LaunchCommand& command) {
  command.words = Words{"pdsh", "-b", "-N", "-w", spec.hosts.front()} +
                  for_shell(deliver_by_file(spec, command));
}

void srun(LaunchSpec spec, LaunchCommand& command) {
  const Words hosts = std::exchange(spec.hosts, {});
  command.words = Words{"srun",
                        fmt::format("--nodelist={}", write_host_file(hosts, command)),
                        fmt::format("--nodes={}", hosts.size()),
                        fmt::format("--ntasks={}", hosts.size()),
                        "--ntasks-per-node=1",
                        "--overlap",  // The dead job's step may still hold the nodes.
                        "--whole",
                        "--cpu-bind=none",
                        "--mpi=none",
                        "--no-kill",
                        "--kill-on-bad-exit=0",
                        "--wait=0",
                        "--export=ALL",
                        "--input=none",
                        "--chdir=/"} +
                  deliver_by_variable(spec, command);
}

// Open MPI's options go in variables, so that the command line suits MPICH too.
void mpiexec(LaunchSpec spec, LaunchCommand& command) {
  const Words hosts = std::exchange(spec.hosts, {});
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    command.aliases.push_back(std::to_string(rank));
  }
  command.environment["OMPI_MCA_rmaps"] = "seq";
  command.environment["PRTE_MCA_rmaps_default_mapping_policy"] = "seq";
  command.environment["OMPI_MCA_hwloc_base_binding_policy"] = "none";
  command.environment["OMPI_MCA_mca_base_env_list"] = spec_variable;
  command.words = Words{"mpiexec", "-n", std::to_string(hosts.size()), "--hostfile",
                        write_host_file(hosts, command)} +
                  deliver_by_variable(spec, command);
}

// `flux exec` bypasses the scheduler, so it reaches drained nodes too. It takes broker ranks, not
// host names.
Launcher flux(const Environment& environment) {
  constexpr std::string_view query = "flux getattr hostlist";
  const Words brokers =
      parse_ranked_hosts(run_program(query, environment, query, {.output_bytes = 32 * mib}), query);
  std::map<std::string, std::size_t> ranks;
  Words allocation;
  for (std::size_t rank = 0; rank < brokers.size(); ++rank) {
    if (ranks.emplace(brokers[rank], rank).second) allocation.push_back(brokers[rank]);
  }

  const auto make_command = [environment, ranks](LaunchSpec spec) {
    LaunchCommand command{.environment = environment};
    for (const std::string& host : std::exchange(spec.hosts, {})) {
      if (!ranks.contains(host)) {
        fail(ErrorKind::invalid, "{} is no host of this Flux instance; correct --hosts", host);
      }
      command.aliases.push_back(std::to_string(ranks.at(host)));
    }
    Words rising = command.aliases;
    std::ranges::sort(rising, {}, [](const std::string& rank) { return parse_unsigned(rank); });
    command.words = Words{"flux",      "exec",    "--label-io",
                          "--noinput", "--dir=/", fmt::format("--rank={}", join(rising, ","))} +
                    deliver_by_variable(spec, command);
    return command;
  };
  return {Fanout::all, make_command, allocation};
}

}  // namespace

Launcher make_launcher(const std::string& name, const Environment& environment) {
  const auto with = [&environment](Fanout fanout, auto fill) {
    return Launcher{fanout, [environment, fill](LaunchSpec spec) {
                      LaunchCommand command{.environment = environment};
                      fill(std::move(spec), command);
                      return command;
                    }};
  };
  if (name == "ssh") return with(Fanout::relay, ssh);
  if (name == "pdsh") return with(Fanout::relay, pdsh);
  if (name == "srun") return with(Fanout::all, srun);
  if (name == "mpiexec") return with(Fanout::all, mpiexec);
  if (name == "local") return with(Fanout::one, local);
  if (name == "flux") return flux(environment);
  fail(ErrorKind::invalid, "--launcher cannot be '{}'; use ssh, pdsh, srun, flux, mpiexec or local",
       name);
}

std::string sender_of(const LaunchSpec& spec, const Environment& environment) {
  if (!spec.hosts.empty()) return spec.hosts.front();
  if (spec.launcher == "srun") return lookup(environment, "SLURMD_NODENAME").value_or("-");
  if (spec.launcher == "mpiexec") {
    for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID"}) {
      if (auto rank = lookup(environment, variable)) return *rank;
    }
  }
  return "-";
}

}  // namespace railyard::launch

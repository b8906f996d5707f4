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

// Returns the path.
std::string write_host_file(const Words& hosts, Dispatch& dispatch) {
  const std::string folder = lookup(dispatch.environment, "TMPDIR").value_or("/tmp");
  dispatch.file = std::make_unique<ScratchFile>(folder, join(hosts, "\n") + '\n');
  return dispatch.file->path();
}

void local(Order order, Dispatch& dispatch) {
  order.environment["RAILYARD_NODE"] = order.hosts.front();
  dispatch.words = deliver_by_input(order, dispatch);
}

void ssh(const Order& order, Dispatch& dispatch) {
  dispatch.words = Words{"ssh", "-T", "-x", "-o", "BatchMode=yes", "--", order.hosts.front()} +
                   for_shell(deliver_by_input(order, dispatch));
}

// pdsh passes on neither standard input nor the environment.
void pdsh(const Order& order, Dispatch& dispatch) {
  dispatch.words = Words{"pdsh", "-b", "-N", "-w", order.hosts.front()} +
                   for_shell(deliver_by_file(order, dispatch));
}

void srun(Order order, Dispatch& dispatch) {
  const Words hosts = std::exchange(order.hosts, {});
  dispatch.words = Words{"srun",
                         fmt::format("--nodelist={}", write_host_file(hosts, dispatch)),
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
                   deliver_by_variable(order, dispatch);
}

// Open MPI's options go in variables, so that the command line suits MPICH too.
void mpiexec(Order order, Dispatch& dispatch) {
  const Words hosts = std::exchange(order.hosts, {});
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    dispatch.aliases.push_back(std::to_string(rank));
  }
  dispatch.environment["OMPI_MCA_rmaps"] = "seq";
  dispatch.environment["PRTE_MCA_rmaps_default_mapping_policy"] = "seq";
  dispatch.environment["OMPI_MCA_hwloc_base_binding_policy"] = "none";
  dispatch.environment["OMPI_MCA_mca_base_env_list"] = order_variable;
  dispatch.words = Words{"mpiexec", "-n", std::to_string(hosts.size()), "--hostfile",
                         write_host_file(hosts, dispatch)} +
                   deliver_by_variable(order, dispatch);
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

  const auto dispatch_to = [environment, ranks](Order order) {
    Dispatch dispatch{.environment = environment};
    for (const std::string& host : std::exchange(order.hosts, {})) {
      if (!ranks.contains(host)) {
        fail(ErrorKind::invalid, "{} is no host of this Flux instance; correct --hosts", host);
      }
      dispatch.aliases.push_back(std::to_string(ranks.at(host)));
    }
    Words rising = dispatch.aliases;
    std::ranges::sort(rising, {}, [](const std::string& rank) { return parse_unsigned(rank); });
    dispatch.words = Words{"flux",      "exec",    "--label-io",
                           "--noinput", "--dir=/", fmt::format("--rank={}", join(rising, ","))} +
                     deliver_by_variable(order, dispatch);
    return dispatch;
  };
  return {Reach::all, dispatch_to, allocation};
}

}  // namespace

Launcher make_launcher(const std::string& name, const Environment& environment) {
  const auto with = [&environment](Reach reach, auto fill) {
    return Launcher{reach, [environment, fill](Order order) {
                      Dispatch dispatch{.environment = environment};
                      fill(std::move(order), dispatch);
                      return dispatch;
                    }};
  };
  if (name == "ssh") return with(Reach::relay, ssh);
  if (name == "pdsh") return with(Reach::relay, pdsh);
  if (name == "srun") return with(Reach::all, srun);
  if (name == "mpiexec") return with(Reach::all, mpiexec);
  if (name == "local") return with(Reach::one, local);
  if (name == "flux") return flux(environment);
  fail(ErrorKind::invalid, "--launcher cannot be '{}'; use ssh, pdsh, srun, flux, mpiexec or local",
       name);
}

std::string sender_of(const Order& order, const Environment& environment) {
  if (!order.hosts.empty()) return order.hosts.front();
  if (order.launcher == "srun") return lookup(environment, "SLURMD_NODENAME").value_or("-");
  if (order.launcher == "mpiexec") {
    for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID"}) {
      if (auto rank = lookup(environment, variable)) return *rank;
    }
  }
  return "-";
}

}  // namespace railyard::launch

// The bindings for a container's history, its upkeep, and pools. A record becomes a dict whose keys
// are the fields of its dataclass.

#include "railyard/containers.hpp"

#include <array>

#include "front/python/binding.hpp"
#include "railyard/pools.hpp"

namespace railyard::python {
namespace {

using Count = std::optional<std::uint64_t>;
using Nanoseconds = std::optional<std::int64_t>;
using std::chrono::nanoseconds;

py::object value_of(const auto& number) { return py::cast(number); }
py::object value_of(const std::string& text) {
  return py::reinterpret_steal<py::object>(
      PyUnicode_DecodeFSDefaultAndSize(text.data(), std::ssize(text)));
}
py::object value_of(const Timestamp& time) {
  const py::module_ datetime = py::module_::import("datetime");
  return datetime.attr("datetime")
      .attr("fromtimestamp")(std::chrono::duration<double>(time.time_since_epoch()).count(),
                             datetime.attr("timezone").attr("utc"));
}
py::object value_of(const std::chrono::seconds& span) { return py::int_(span.count()); }
py::object value_of(const Version& version);
py::object value_of(const WorkerInfo& worker);
py::object value_of(const TransferInfo& transfer);
py::object value_of(const Difference& difference);
py::object value_of(const Damage& damage);
py::object value_of(const ScavengedDataset& dataset);
py::object value_of(const ContainerInfo& container);
py::object value_of(const TargetInfo& target);

template <class Item>
py::object value_of(const std::optional<Item>& item) {
  return item ? value_of(*item) : py::none();
}

template <class Item>
py::object value_of(const std::vector<Item>& items) {
  py::list list;
  for (const Item& item : items) list.append(value_of(item));
  return list;
}

struct Field {
  Field(const char* field_name, const auto& field_value)
      : name(field_name), value(value_of(field_value)) {}

  const char* name;
  py::object value;
};

py::object record(std::initializer_list<Field> fields) {
  py::dict all;
  for (const auto& [name, value] : fields) all[name] = value;
  return all;
}

std::optional<std::string> unless_empty(Text text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

Count free_bytes_of(const std::optional<Space>& space) {
  return space ? Count(space->free_bytes) : std::nullopt;
}

py::object value_of(const Version& version) {
  return record({{"name", version.name},
                 {"kind", version.kind},
                 {"sequence", version.sequence},
                 {"files", version.files},
                 {"bytes", version.bytes},
                 {"committed", version.committed},
                 {"attrs", version.attributes},
                 {"made_from", unless_empty(version.made_from)}});
}

py::object value_of(const WorkerInfo& worker) {
  return record({{"rank", worker.rank}, {"node", worker.node}, {"last_seen", worker.last_seen}});
}

py::object value_of(const TransferInfo& transfer) {
  return record({{"id", transfer.id},
                 {"name", transfer.name},
                 {"files", transfer.files},
                 {"bytes", transfer.bytes},
                 {"done_bytes", transfer.done_bytes},
                 {"begun", transfer.begun},
                 {"workers", transfer.workers},
                 {"kind", std::string(transfer.is_flush ? "flush" : "save")}});
}

py::object value_of(const Difference& difference) {
  constexpr std::array types{"file", "folder", "link"};
  return record({{"path", difference.path},
                 {"change", name_of(difference.change)},
                 {"type", types.at(static_cast<std::size_t>(difference.type))},
                 {"bytes", difference.bytes}});
}

py::object value_of(const Damage& damage) {
  return record({{"version", unless_empty(damage.version)},
                 {"path", unless_empty(damage.path)},
                 {"cause", damage.cause},
                 {"repairable", damage.repairable}});
}

py::object value_of(const ScavengedDataset& dataset) {
  constexpr std::array fates{"saved", "saved_before", "would_save", "not_needed", "incomplete"};
  return record({{"name", dataset.name},
                 {"kind", dataset.kind},
                 {"files", dataset.files},
                 {"bytes", dataset.bytes},
                 {"fate", fates.at(static_cast<std::size_t>(dataset.fate))},
                 {"missing_ranks", dataset.missing_ranks},
                 {"cleaned", dataset.cleaned}});
}

py::object value_of(const ContainerInfo& container) {
  return record({{"location", container.location},
                 {"id", container.id},
                 {"pool", unless_empty(container.pool)},
                 {"oclass", container.oclass},
                 {"pack", container.pack},
                 {"incremental", container.incremental},
                 {"keep", container.keep},
                 {"version_count", container.version_count},
                 {"transfer_count", container.transfer_count},
                 {"newest", unless_empty(container.newest)},
                 {"bytes", container.bytes},
                 {"stored_bytes", container.stored_bytes},
                 {"attrs", container.attributes}});
}

py::object value_of(const TargetInfo& target) {
  return record({{"number", target.number},
                 {"location", target.location},
                 {"problem", unless_empty(target.problem)},
                 {"free_bytes", free_bytes_of(target.space)}});
}

py::object value_of(const PoolInfo& pool) {
  return record({{"location", pool.location},
                 {"id", pool.id},
                 {"group", unless_empty(pool.group)},
                 {"targets", pool.targets},
                 {"container_count", pool.container_count},
                 {"quota_bytes", pool.quota_bytes},
                 {"used_bytes", pool.used_bytes},
                 {"free_bytes", free_bytes_of(pool.space)},
                 {"to_repair", pool.to_repair},
                 {"needs_repair", pool.needs_repair}});
}

py::object value_of(const Removal& removal) {
  return record({{"versions", removal.versions},
                 {"cancelled", removal.cancelled},
                 {"unfinished", removal.unfinished},
                 {"freed_bytes", removal.freed_bytes}});
}

py::object value_of(const Verification& found) {
  return record({{"versions", found.versions},
                 {"damage", found.damage},
                 {"damage_count", found.damage_count},
                 {"repaired_count", found.repaired_count},
                 {"log_loss", unless_empty(found.log_loss)},
                 {"bytes", found.totals.bytes},
                 {"seconds", found.seconds}});
}

py::object value_of(const Halt& halt) {
  return record({{"now", halt.now},
                 {"checkpoints", halt.checkpoints},
                 {"after", halt.after},
                 {"before", halt.before},
                 {"seconds", halt.margin}});
}

py::object result_of(const auto& call) { return value_of(without_gil(call)); }

std::optional<Timestamp> time_of(const Nanoseconds& count) {
  return count ? std::optional(Timestamp(nanoseconds(*count))) : std::nullopt;
}

void bind_history(py::module_& module) {
  module.def("versions", [](const Client& client, Text container, const Monitor& monitor) {
    return result_of([&] { return client.versions(container, monitor); });
  });
  module.def("snapshot", [](const Client& client, Text container, Text name, Text from,
                            bool replace, const Monitor& monitor) {
    return result_of(
        [&] { return Containers(client).snapshot(container, name, {from, replace}, monitor); });
  });
  module.def(
      "rollback", [](const Client& client, Text container, Text name, const Monitor& monitor) {
        return result_of([&] { return Containers(client).rollback(container, name, monitor); });
      });
  module.def("prune", [](const Client& client, Text container, Count keep, Text name, bool dry_run,
                         const Monitor& monitor) {
    return result_of(
        [&] { return Containers(client).prune(container, {keep, name, dry_run}, monitor); });
  });
  module.def("replicate", [](const Client& client, Text source, Text destination, Text name,
                             bool all, bool replace, bool collective, Text oclass, bool pack,
                             bool incremental, const Monitor& monitor) {
    const ReplicateOptions options{name,   all,  replace,    sharing_of(collective, false),
                                   oclass, pack, incremental};
    const Replication done = without_gil(
        [&] { return Containers(client).replicate(source, destination, options, monitor); });
    return py::make_tuple(done.versions, done.seconds, to_python(done.totals));
  });
  module.def(
      "diff", [](const Client& client, Text container, Text from, Text to, const Monitor& monitor) {
        return result_of([&] {
          std::vector<Difference> found;
          Containers(client).diff(
              container, from, to, [&](const Difference& each) { found.push_back(each); }, monitor);
          return found;
        });
      });
}

void bind_upkeep(py::module_& module) {
  module.def("verify", [](const Client& client, Text container, Text name, bool repair,
                          const std::vector<std::pair<std::string, std::string>>& replacements,
                          const Monitor& monitor) {
    return result_of(
        [&] { return client.verify(container, {name, repair, replacements}, monitor); });
  });
  module.def("transfers", [](const Client& client, Text container, const Monitor& monitor) {
    return result_of([&] { return client.transfers(container, monitor); });
  });
  module.def("cancel_transfer", [](const Client& client, Text container, Text id, bool dry_run,
                                   const Monitor& monitor) {
    return result_of([&] { return client.cancel_transfer(container, id, {dry_run}, monitor); });
  });
  module.def("scavenge", [](const Client& client, Text cache, Text container, bool dry_run,
                            bool clean, const Monitor& monitor) {
    return result_of(
        [&] { return client.scavenge(cache, container, {dry_run, clean}, monitor).datasets; });
  });
  module.def("halt", [](const Client& client, Text container, const Monitor& monitor) {
    return result_of([&] { return client.halt(container, monitor); });
  });
  module.def(
      "set_halt",
      [](const Client& client, Text container, bool now, std::optional<std::uint32_t> checkpoints,
         Nanoseconds after, Nanoseconds before, std::optional<std::uint32_t> seconds,
         const Monitor& monitor) {
        Halt halt{now, checkpoints, time_of(after), time_of(before)};
        if (seconds) halt.margin = std::chrono::seconds(*seconds);
        client.set_halt(container, halt, monitor);
      },
      release_gil);
}

void bind_properties(py::module_& module) {
  module.def("create_container", [](const Client& client, Text container, Text oclass, bool pack,
                                    Count keep, bool incremental, const Monitor& monitor) {
    return result_of([&] {
      return Containers(client).create(container, {oclass, pack, keep, incremental}, monitor);
    });
  });
  module.def("query_container", [](const Client& client, Text container, const Monitor& monitor) {
    return result_of([&] { return Containers(client).query(container, monitor); });
  });
  module.def("destroy_container", [](const Client& client, Text container, bool dry_run,
                                     const Monitor& monitor) {
    return result_of([&] { return Containers(client).destroy(container, {dry_run}, monitor); });
  });
  module.def(
      "set_keep",
      [](const Client& client, Text container, Count keep, const Monitor& monitor) {
        Containers(client).set_keep(container, keep, monitor);
      },
      release_gil);
  module.def(
      "set_attr",
      [](const Client& client, Text container, Text name, const std::optional<std::string>& value,
         const Monitor& monitor) {
        Containers(client).set_attribute(container, name, value, monitor);
      },
      release_gil);
}

void bind_pools(py::module_& module) {
  module.def("create_pool",
             [](const Client& client, Text pool, const std::vector<std::string>& targets,
                Text quota, Text group, Text endpoints, const Monitor& monitor) {
               return result_of([&] {
                 return Pools(client).create(pool, {targets, quota, group, endpoints}, monitor);
               });
             });
  module.def("query_pool", [](const Client& client, Text pool, const Monitor& monitor) {
    return result_of([&] { return Pools(client).query(pool, monitor); });
  });
  module.def("list_containers", [](const Client& client, Text pool, const Monitor& monitor) {
    return result_of([&] { return Pools(client).containers(pool, monitor); });
  });
  module.def("destroy_pool", [](const Client& client, Text pool, bool dry_run, bool recursive,
                                const Monitor& monitor) {
    return result_of([&] { return Pools(client).destroy(pool, {dry_run, recursive}, monitor); });
  });
  module.def(
      "set_quota",
      [](const Client& client, Text pool, Text quota, const Monitor& monitor) {
        Pools(client).set_quota(pool, quota, monitor);
      },
      release_gil);
}

}  // namespace

void bind_containers(py::module_& module) {
  bind_history(module);
  bind_upkeep(module);
  bind_properties(module);
  bind_pools(module);
}

}  // namespace railyard::python

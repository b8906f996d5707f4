// The bindings for plain objects, and for the prefetching reader.

#include "railyard/objects.hpp"

#include "front/python/binding.hpp"
#include "railyard/containers.hpp"
#include "railyard/prefetch.hpp"

namespace railyard::python {
namespace {

py::tuple to_python(const FileInfo& file) {
  py::object modified = py::none();
  if (file.modified) modified = py::int_(file.modified->time_since_epoch().count());
  return py::make_tuple(py::bytes(file.path), static_cast<int>(file.type), file.bytes, modified);
}

py::list list(const Client& client, Text location, bool recursive,
              const std::optional<std::string>& version, const Monitor& monitor) {
  std::vector<FileInfo> found;
  const auto add = [&](const FileInfo& file) { found.push_back(file); };
  without_gil([&] {
    if (!version) return client.list(location, add, {recursive}, monitor);
    Containers(client).list({location}, add, {*version, recursive}, monitor);
  });
  py::list files;
  for (const FileInfo& file : found) files.append(to_python(file));
  return files;
}

void bind_calls(py::module_& module) {
  module.def("list_files", &list);
  module.def("stat", [](const Client& client, Text location, const Monitor& monitor) -> py::object {
    const auto file = without_gil([&] { return Objects(client).stat(location, monitor); });
    return file ? py::object(to_python(*file)) : py::none();
  });
  module.def("put", [](const Client& client, Text location, const py::buffer& data,
                       const Monitor& monitor) {
    const View view(data, PyBUF_SIMPLE);
    without_gil([&] { Objects(client).put(location, view.bytes(), monitor); });
  });
  module.def(
      "remove",
      [](const Client& client, Text location, bool recursive, const Monitor& monitor) {
        return client.remove(location, {}, {recursive}, monitor).totals.files;
      },
      release_gil);
}

void bind_streams(py::module_& module) {
  Threaded<Objects::Writer>(module, "ObjectWriter")
      .def(py::init([](const Client& client, Text location, const Monitor& monitor) {
        return without_gil([&] { return Objects(client).create(location, monitor); });
      }))
      .def("write",
           [](const Objects::Writer& writer, const py::buffer& data) {
             const View view(data, PyBUF_SIMPLE);
             without_gil([&] { writer.write(view.bytes()); });
           })
      .def(
          "close",
          [](const Objects::Writer& writer) {
            writer.close();
            return writer.part_count();
          },
          release_gil);

  Threaded<Objects::Reader>(module, "ObjectReader")
      .def(py::init([](const Client& client, Text location) {
        return without_gil([&] { return Objects(client).open(location); });
      }))
      .def("size", &Objects::Reader::size)
      .def("read", [](const Objects::Reader& reader, std::uint64_t offset, const py::buffer& into) {
        const View view(into, PyBUF_WRITABLE);
        return without_gil([&] { return reader.read(offset, view.span()); });
      });
}

// Waits in short intervals, and between them runs Python's signal handlers, and `tick`.
py::object next_of(Prefetcher& reader, const py::object& tick) {
  std::optional<Fetched> fetched;
  while (!without_gil([&] {
    const bool ready = reader.wait_for(std::chrono::milliseconds(50));
    if (ready) fetched = reader.next();
    return ready;
  })) {
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    if (!tick.is_none()) tick();
  }
  if (!fetched) return py::none();
  const Fetched& found = *fetched;
  return py::make_tuple(found.index, found.offset, found.object_bytes,
                        std::chrono::duration<double>(found.latency).count(),
                        py::memoryview(py::cast(Fetched(found))));
}

void bind_reader(py::module_& module) {
  py::class_<Fetched>(module, "Fetched", py::buffer_protocol()).def_buffer([](Fetched& fetched) {
    return py::buffer_info(reinterpret_cast<std::uint8_t*>(fetched.memory.get()),
                           static_cast<py::ssize_t>(fetched.size));
  });

  using Ranges = std::vector<std::pair<std::uint64_t, std::uint64_t>>;
  Threaded<Prefetcher>(module, "Prefetcher")
      .def(
          py::init([](Text location, std::vector<std::string> names, const Ranges& ranges,
                      bool container, Text version, bool in_pieces, const SettingOverrides& given) {
            PrefetchOptions options{container, version, in_pieces};
            for (const auto& [offset, bytes] : ranges) options.ranges.push_back({offset, bytes});
            const Settings settings = settings_of(given);
            return without_gil(
                [&] { return Prefetcher(location, std::move(names), options, settings); });
          }))
      .def("next", &next_of)
      .def("cancel", &Prefetcher::cancel, release_gil)
      .def("progress",
           [](const Prefetcher& reader) { return python::to_python(reader.progress()); });
}

}  // namespace

void bind_objects(py::module_& module) {
  bind_calls(module);
  bind_streams(module);
  bind_reader(module);
}

}  // namespace railyard::python

// railyard._native: thin bindings of the library's calls, which run without the GIL. Names go in
// and come out as bytes. The rest of the package is in Python.

#include <fcntl.h>

#include <climits>

#include "base/log.hpp"
#include "front/python/binding.hpp"
#include "fs/internal.hpp"
#include "railyard/file_system.hpp"
#include "railyard/log.hpp"
#include "railyard/text.hpp"

namespace railyard::python {
namespace {

using Globs = std::vector<std::string>;

using python::to_python;

py::tuple to_python(const Summary& summary) {
  return py::make_tuple(py::bytes(summary.version), summary.seconds, to_python(summary.totals));
}

py::tuple to_python(const Status& status) {
  return py::make_tuple(static_cast<int>(status.type), status.bytes, status.mode,
                        status.modified.time_since_epoch().count());
}

// The error of an incomplete copy is returned, so that Python can add the rest to it.
py::tuple copy(const Client& client, const std::vector<std::string>& sources, Text destination,
               CopyOptions options, const Monitor& monitor) {
  std::vector<CopyChange> found;
  options.on_change = [&](const CopyChange& change) { found.push_back(change); };
  IncompleteCopy::Report report;
  py::object error = py::none();
  try {
    report.summary =
        without_gil([&] { return client.copy(sources, destination, options, monitor); });
  } catch (const IncompleteCopy& incomplete) {
    report = incomplete.report();
    error = exception_for(incomplete);
  }
  py::list changes;
  for (const auto& [action, file] : found) {
    changes.append(py::make_tuple(action == CopyChange::Action::copy ? "copy" : "delete",
                                  py::bytes(file.path), static_cast<int>(file.type), file.bytes));
  }
  py::list failures;
  for (const auto& [location, kind, message] : report.failures)
    failures.append(py::make_tuple(py::bytes(location), exception_for(Error(kind, message))));
  return py::make_tuple(to_python(report.summary), report.summary.deleted, changes, failures,
                        error);
}

void bind_client(py::module_& module) {
  py::class_<Monitor>(module, "Monitor")
      .def(py::init())
      .def("cancel", &Monitor::cancel, release_gil)
      .def("progress", [](const Monitor& monitor) { return to_python(monitor.progress()); });

  py::class_<Client>(module, "Client")
      .def(py::init([](const SettingOverrides& given) { return Client(settings_of(given)); }))
      .def("save",
           [](const Client& client, Text folder, Text container, Text name, bool replace,
              Text oclass, bool pack, bool allow_empty, int outside_links, bool collective,
              bool node_local, bool incremental, const AttributeMap& attributes,
              const Globs& include, const Globs& exclude, bool archive, const Monitor& monitor) {
             SaveOptions options{
                 name,      replace,     sharing_of(collective, node_local),       oclass,
                 pack,      allow_empty, static_cast<OutsideLinks>(outside_links), incremental,
                 attributes};
             options.archive = archive;
             options.include = include;
             options.exclude = exclude;
             return to_python(
                 without_gil([&] { return client.save(folder, container, options, monitor); }));
           })
      .def("restore",
           [](const Client& client, Text container, Text folder, Text name,
              const std::vector<std::string>& include, bool if_exists, int stale_files,
              bool in_place, bool collective, bool node_local, bool archive,
              const Monitor& monitor) {
             const RestoreOptions options{name,
                                          include,
                                          if_exists,
                                          sharing_of(collective, node_local),
                                          static_cast<StaleFiles>(stale_files),
                                          in_place,
                                          archive};
             return to_python(
                 without_gil([&] { return client.restore(container, folder, options, monitor); }));
           })
      .def("copy",
           [](const Client& client, const std::vector<std::string>& sources, Text destination,
              bool recursive, bool collective, const Globs& include, const Globs& exclude,
              bool delete_extra, bool dry_run, bool archive, const Monitor& monitor) {
             return copy(client, sources, destination,
                         {.recursive = recursive,
                          .sharing = sharing_of(collective, false),
                          .archive = archive,
                          .include = include,
                          .exclude = exclude,
                          .delete_extra = delete_extra,
                          .dry_run = dry_run},
                         monitor);
           });
}

void bind_files(py::module_& module) {
  module.attr("UNNAMED") = internal::unnamed;
  module.def("require_outside_versions", &internal::require_outside_versions, release_gil);

  Threaded<File>(module, "File")
      .def("read",
           [](const File& file, std::uint64_t offset, const py::buffer& buffer) {
             const View view(buffer, PyBUF_WRITABLE);
             return without_gil([&] { return file.read(offset, view.span()); });
           })
      .def("write",
           [](const File& file, std::optional<std::uint64_t> offset, const py::buffer& buffer) {
             const View view(buffer, PyBUF_SIMPLE);
             const std::string_view bytes = view.bytes();
             const GilRelease guard;
             if (!offset) return file.append(bytes) + bytes.size();
             file.write(*offset, bytes);
             return *offset + bytes.size();
           })
      .def(
          "size", [](const File& file) { return file.status().bytes; }, release_gil)
      .def("give_name", &internal::give_name, release_gil)
      .def("truncate", &File::truncate, release_gil)
      .def("close", &File::close, release_gil);

  Threaded<FileSystem>(module, "FileSystem")
      .def(py::init([](Text container, Text version, bool read_only, bool on_request,
                       const SettingOverrides& given) {
        const Settings settings = settings_of(given);
        const FileSystemOptions options{
            .version = version,
            .read_only = read_only,
            .commits = on_request ? CommitPolicy::on_request : CommitPolicy::on_close};
        return without_gil([&] { return FileSystem(container, options, settings); });
      }))
      .def(
          "open",
          [](const FileSystem& tree, Text path, int flags, std::optional<std::uint32_t> mode) {
            return tree.open(path, flags, {mode});
          },
          release_gil)
      .def("commit", &internal::commit_unless_conflicting, release_gil)
      .def("status",
           [](const FileSystem& tree, Text path) -> py::object {
             const auto status = without_gil([&] { return tree.status(path); });
             if (!status) return py::none();
             return to_python(*status);
           })
      .def("list",
           [](const FileSystem& tree, Text folder) {
             py::list list;
             for (const FolderEntry& entry : without_gil([&] { return tree.list(folder); })) {
               list.append(py::make_tuple(py::bytes(entry.name), to_python(entry.status)));
             }
             return list;
           })
      .def(
          "make_folder", [](const FileSystem& tree, Text path) { tree.make_folder(path); },
          release_gil)
      .def("rename", &FileSystem::rename, release_gil)
      .def("remove_file", &FileSystem::remove_file, release_gil)
      .def("remove_folder", &FileSystem::remove_folder, release_gil);
}

// Each line is its level and its text. One that fits PIPE_BUF is written whole or not at all.
void log_to(int pipe, int pipe_bytes) {
  ::fcntl(pipe, F_SETPIPE_SZ, pipe_bytes);
  set_log_handler([pipe](int level, std::string_view text) {
    const std::string line = std::to_string(level).append(text.substr(0, PIPE_BUF - 2)) + '\n';
    if (::write(pipe, line.data(), line.size()) < 0) log_stderr(text);
  });
}

void raise_os_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(std::move(thrown));
  } catch (const Error& error) {
    const py::object raised = exception_for(error);
    PyErr_SetObject(raised.get_type().ptr(), raised.ptr());
  }
}

}  // namespace
}  // namespace railyard::python

PYBIND11_MODULE(_native, module) {
  module.attr("version") = railyard::library_version();
  pybind11::register_local_exception_translator(railyard::python::raise_os_error);
  module.def("log_to", railyard::python::log_to);
  railyard::python::bind_client(module);
  railyard::python::bind_containers(module);
  railyard::python::bind_objects(module);
  railyard::python::bind_checkpoints(module);
  railyard::python::bind_files(module);
}

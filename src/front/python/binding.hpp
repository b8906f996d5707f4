// What the bindings of railyard._native share.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

#include "railyard/file_system.hpp"
#include "railyard/text.hpp"

namespace railyard::python {

namespace py = pybind11;

using SettingOverrides = std::map<std::string, std::string>;
using Text = const std::string&;

class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(const GilRelease&) = delete;
  ~GilRelease() {
    // A call abandoned by Ctrl-C may return while Python shuts down. Taking the GIL then would
    // abort this thread, so wait for the process to exit.
    while (!was_exiting_ && Py_IsInitialized() == 0) ::pause();
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      // The shutdown has begun during the wait for the GIL, and Python is unwinding this thread.
      for (;;) ::pause();
    }
  }

 private:
  bool was_exiting_ = Py_IsInitialized() == 0;
  PyThreadState* thread_ = PyEval_SaveThread();
};

inline const py::call_guard<GilRelease> release_gil;

auto without_gil(const auto& call) {
  const GilRelease guard;
  return call();
}

// For objects whose destructors join threads, which may be waiting for a store.
struct DeleteWithoutGil {
  void operator()(const auto* object) const {
    const GilRelease guard;
    delete object;
  }
};

template <class Object>
using Threaded = py::class_<Object, std::unique_ptr<Object, DeleteWithoutGil>>;

// A name in capitals stands for a variable of the environment. Call with the GIL held, so that no
// Python thread changes the environment while it is read.
inline Settings settings_of(const SettingOverrides& given) {
  const auto is_variable = [](Text name) {
    return name.starts_with("AWS_") || name.starts_with("RAILYARD_");
  };
  Environment environment = Settings().environment();
  for (const auto& [name, value] : given) {
    if (is_variable(name)) environment[name] = value;
  }
  Settings settings(std::move(environment));
  for (const auto& [name, value] : given) {
    if (!is_variable(name)) settings.set(name, value);
  }
  return settings;
}

inline Sharing sharing_of(bool collective, bool node_local) {
  if (node_local) return Sharing::node_local;
  return collective ? Sharing::collective : Sharing::alone;
}

inline py::dict to_python(const std::vector<Share>& shares) {
  py::dict result;
  for (const Share& share : shares) result[py::str(printable(share.name))] = share.bytes;
  return result;
}

inline py::tuple to_python(const Progress& totals) {
  return py::make_tuple(totals.files, totals.bytes, totals.moved_bytes, totals.skipped_bytes,
                        to_python(totals.rails), to_python(totals.endpoints));
}

class View {
 public:
  View(const py::buffer& buffer, int flags) {
    if (PyObject_GetBuffer(buffer.ptr(), &view_, flags) != 0) throw py::error_already_set();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }

  [[nodiscard]] std::span<char> span() const {
    return {static_cast<char*>(view_.buf), static_cast<std::size_t>(view_.len)};
  }
  [[nodiscard]] std::string_view bytes() const { return {span().data(), span().size()}; }

 private:
  Py_buffer view_{};
};

// Given an errno, OSError's constructor chooses the subclass.
inline py::object exception_for(const Error& error) {
  py::object raised = py::handle(PyExc_OSError)(errno_of(error), printable(error.what()));
  raised.attr("exit_code") = static_cast<int>(error.kind());
  return raised;
}

/// Checkpointer, and the calls that read into memory or send from it: checkpoints.cpp.
void bind_checkpoints(py::module_& module);
void bind_containers(py::module_& module);
void bind_objects(py::module_& module);

}  // namespace railyard::python

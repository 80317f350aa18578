#include "start_python.h"

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "inside.h"
#include "runtime/cpython.h"

namespace pyinterp::deploy::detail {
namespace {

namespace fs = std::filesystem;

/// The Python to act as, and the folders from which it imports this copy of pyinterp.
struct Installation {
  fs::path python;
  std::vector<fs::path> folders;
};

fs::path file_holding(const void* symbol) {
  Dl_info info{};
  dladdr(symbol, &info);
  return fs::absolute(info.dli_fname).lexically_normal();
}

fs::path python_above(fs::path path) {
#ifdef Py_GIL_DISABLED
  constexpr const char* kSuffix = "t";
#else
  constexpr const char* kSuffix = "";
#endif
  const std::string name = concat("bin/python", PY_MAJOR_VERSION, ".", PY_MINOR_VERSION, kSuffix);
  // As far as from PREFIX/lib/python3.X/site-packages.
  for (int level = 0; level < 3; ++level) {
    path = path.parent_path();
    if (fs::exists(path / name)) return path / name;
  }
  return {};
}

// This library is in FOLDER/pyinterp/lib.
Installation find_installation() {
  const fs::path lib = file_holding(reinterpret_cast<void*>(find_installation)).parent_path();
  const fs::path folder = lib.parent_path().parent_path();
  std::ifstream build_tree(lib / "checkout.txt");
  if (std::string python, checkout; getline(build_tree, python) && getline(build_tree, checkout)) {
    return {python, {folder, checkout}};
  }
  // `pip install --user` and `--target` put packages outside any environment.
  fs::path python = python_above(folder);
  if (python.empty()) python = python_above(file_holding(Py_GetVersion()));
  return {python, {folder}};
}

void check(const PyStatus& status) {
  PYINTERP_CHECK_AS(Interpreter, !PyStatus_Exception(status),
                    "cannot start Python: ", status.err_msg ? status.err_msg : "it asked to exit");
}

void run_exit_functions() {
  try {
    inside(Native::main(), cpython::run_exit_functions);
  } catch (const Error& error) {
    std::fprintf(stderr, "pyinterp: at exit: %s\n", error.what());
  }
}

// Python's extension modules, ours included, expect its symbols to be global. They are not if the
// program reached this library through dlopen(RTLD_LOCAL), as a plug-in is usually loaded.
void make_python_global() {
  if (dlsym(dlopen(nullptr, RTLD_NOW), "Py_GetVersion")) return;
  const fs::path libpython = file_holding(Py_GetVersion());
  PYINTERP_CHECK_AS(Interpreter, dlopen(libpython.c_str(), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL),
                    "cannot start Python: cannot share the symbols of ", libpython.native());
}

// The locale, the signals and C's streams stay the host's.
void initialize(const fs::path& python) {
  PyPreConfig early;
  PyPreConfig_InitPythonConfig(&early);
  early.configure_locale = 0;
  early.utf8_mode = 1;
  check(Py_PreInitialize(&early));

  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  const std::unique_ptr<PyConfig, void (*)(PyConfig*)> clear(&config, PyConfig_Clear);
  config.install_signal_handlers = config.configure_c_stdio = config.parse_argv = 0;
  // Nothing would flush a buffer if the host ended abruptly.
  config.buffered_stdio = 0;
  if (!python.empty()) check(PyConfig_SetBytesString(&config, &config.executable, python.c_str()));
  check(Py_InitializeFromConfig(&config));

  // The first import of `signal` takes over Ctrl-C, whatever the configuration says.
  struct sigaction hosts;
  sigaction(SIGINT, nullptr, &hosts);
  import_module("_signal");
  sigaction(SIGINT, &hosts, nullptr);
  PyEval_SaveThread();

  // They close the interpreters that remain. A forked child has none, and may find the GIL taken.
  static const pid_t owner = getpid();
  std::atexit([] {
    if (getpid() == owner && Py_IsInitialized()) run_exit_functions();
  });
}

}  // namespace

void start_python() {
  static const Installation& installation = *new Installation(find_installation());
  static std::mutex starting;
  {
    const std::lock_guard lock(starting);
    make_python_global();
    if (!Py_IsInitialized()) initialize(installation.python);
  }
  if (const auto why = cpython::why_unsupported()) fail(ErrorKind::Interpreter, *why);

  inside(Native::main(), [] {
    const PyRef path = import_module("sys").attr("path");
    for (const fs::path& folder : installation.folders) {
      const PyRef entry = PyRef::take(PyUnicode_DecodeFSDefault(folder.c_str()));
      if (!ok(PySequence_Contains(path.get(), entry.get()))) {
        ok(PyList_Insert(path.get(), 0, entry.get()));
      }
    }
    const PyRef module = from_python("fork_module");
    PYINTERP_CHECK_AS(Interpreter, Native::main().bridge(), "Python imported ",
                      utf8(module.attr("__file__").get()), ", but this program is linked to the ",
                      "pyinterp in ", installation.folders[0].native());
  });
}

}  // namespace pyinterp::deploy::detail

// Static registration, and shared libraries that use it.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cfenv>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "dispatch/native.h"

namespace pyinterp {
namespace {

struct Block {
  const char* ns;
  DispatchKey key;
  void (*body)(Library&);
  /// In place of `body`: something that cannot be undone, and so waits until every body has run.
  void (*last)() = nullptr;
};

// An exception must not unwind through dlopen, so blocks wait here until it has returned.
thread_local std::vector<Block>* deferred = nullptr;

using Blocks = std::vector<Block>;

struct Loader {
  std::recursive_mutex mutex;
  /// By dlopen's handle: the libraries that were opened from their own files, and of those, the
  /// ones that have been applied to the base.
  std::set<void*> opened, in_base;
  /// By interpreter, path and a hash of the file. Static initialisers run only once, so the blocks
  /// are kept for later loads.
  std::map<std::tuple<int64_t, std::string, size_t>, Blocks> instances;
  size_t copies = 0;
};

Loader& loader() {
  static Loader& instance = *new Loader;
  return instance;
}

void apply(std::span<const Block> blocks) {
  std::vector<Library> libraries;
  libraries.reserve(blocks.size());
  for (const Block& block : blocks) {
    if (block.body) block.body(libraries.emplace_back(block.ns, block.key));
  }
  for (const Block& block : blocks) {
    if (block.last) block.last();
  }

  static std::mutex mutex;
  static auto& forever = *new std::vector<std::vector<Library>>;
  const std::lock_guard lock(mutex);
  forever.push_back(std::move(libraries));
}

// Without a slash, dlopen would search the system's folders instead of the current one.
std::string as_file(const std::string& path) {
  return path.find('/') == path.npos ? "./" + path : path;
}

std::string read_file(const std::string& path) {
  PYINTERP_CHECK_AS(FileNotFound, access(path.c_str(), F_OK) == 0, "cannot load the library ", path,
                    ": no such file");
  std::ostringstream stream;
  stream << std::ifstream(path, std::ios::binary).rdbuf();
  std::string bytes = std::move(stream).str();
  // dlopen would map the missing pages, and touching one kills the process.
  if (ElfW(Ehdr) header; bytes.size() >= sizeof header && bytes.starts_with(ELFMAG)) {
    std::memcpy(&header, bytes.data(), sizeof header);
    PYINTERP_CHECK_AS(OS,
                      header.e_shoff + size_t{header.e_shnum} * header.e_shentsize <= bytes.size(),
                      "cannot load the library ", path, ": the file is cut short");
  }
  return bytes;
}

// Null unless the process has a library of this name or from this file.
void* find_open(const std::string& path) {
  return dlopen(as_file(path).c_str(), RTLD_NOW | RTLD_NOLOAD);
}

// A library is never closed, since tables and tensors may point into it.
void* open_file(const std::string& file, const std::string& path, Blocks& found) {
  Blocks* outer = std::exchange(deferred, &found);
  // A library that was linked with -ffast-math makes the thread that loads it flush subnormals.
  std::fenv_t float_mode;
  std::fegetenv(&float_mode);
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_NODELETE);
  std::fesetenv(&float_mode);
  deferred = outer;
  PYINTERP_CHECK_AS(OS, handle, "cannot load the library ", path, ": ", dlerror());
  return handle;
}

void open_copy(const std::string& path, std::string_view bytes, Blocks& found) {
  // Each takes five mappings for good, and a process that has none left can allocate nothing.
  constexpr size_t kMostCopies = 4096;
  PYINTERP_CHECK_AS(OS, loader().copies < kMostCopies, "cannot load the library ", path,
                    ": a process is limited to ", kMostCopies,
                    " private copies, which are never unloaded. Restart it");
  const int descriptor = memfd_create("pyinterp-library", MFD_CLOEXEC);
  PYINTERP_CHECK_AS(OS, descriptor >= 0, "cannot copy the library ", path, ": ", strerror(errno));
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor,
                                                                [](const int* fd) { close(*fd); });
  PYINTERP_CHECK_AS(OS, write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes),
                    "cannot copy the library ", path, ": ", strerror(errno));
  // dlopen knows a library by its name, and descriptors are reused. So the name spells a count.
  // It names this thread, or a debugger would read a descriptor of its own, and might block on it.
  const auto thread = std::filesystem::read_symlink("/proc/thread-self").filename();
  std::string name = "/proc/self/task" / thread / "fd/";
  for (size_t count = ++loader().copies; count; count /= 2) name += count % 2 ? "./" : ".//";
  open_file(concat(name, descriptor), path, found);
}

// Opens the library with static variables of its own, and gives its blocks. The first to ask gets
// the file itself, which debuggers and profilers can read. The caller holds the loader's lock.
Blocks open_instance(const std::string& path, std::string_view bytes) {
  Blocks found;
  if (find_open(path)) {
    open_copy(path, bytes, found);
  } else {
    loader().opened.insert(open_file(as_file(path), path, found));
  }
  return found;
}

}  // namespace

bool detail::register_static(const char* ns, DispatchKey key, void (*body)(Library&)) {
  const Block block{ns, key, body};
  if (deferred) {
    deferred->push_back(block);
  } else {
    apply({&block, 1});
  }
  return true;
}

extern "C" bool pyinterp_once_loaded(void (*step)()) {
  if (deferred) {
    deferred->push_back({.ns = nullptr, .key = {}, .body = nullptr, .last = step});
  } else {
    step();
  }
  return true;
}

void load_library(const std::string& path) {
  const std::lock_guard lock(loader().mutex);
  const std::string bytes = read_file(path);
  if (is_library_loaded(path)) return;
  apply(open_instance(path, bytes));
  loader().in_base.insert(find_open(path));
}

bool is_library_loaded(const std::string& path) {
  const std::lock_guard lock(loader().mutex);
  void* handle = find_open(path);
  // One that we did not open was linked in, and its blocks were applied as it started.
  return handle && (!loader().opened.contains(handle) || loader().in_base.contains(handle));
}

std::vector<NativeRequest> read_library(const std::string& path, int64_t interpreter) {
  const std::lock_guard lock(loader().mutex);
  const std::string bytes = read_file(path);
  Blocks& blocks = loader().instances[{interpreter, path, std::hash<std::string>()(bytes)}];
  // One that was linked in is part of the program, and a second copy of it would do harm.
  const bool linked_in = find_open(path) && !loader().opened.contains(find_open(path));
  if (blocks.empty() && !linked_in) blocks = open_instance(path, bytes);
  PYINTERP_CHECK(!blocks.empty(), path, " has no PYINTERP_LIBRARY block, so it would ",
                 "register nothing");
  std::vector<NativeRequest> requests;
  const CollectRequests collecting(requests);
  for (const Block& block : blocks) {
    PYINTERP_CHECK(block.body, "cannot load ", path, " for one interpreter: it adds a backend or ",
                   "its loops, which every interpreter shares; use scope=\"process\"");
    Library library(block.ns, block.key);
    block.body(library);
  }
  return requests;
}

}  // namespace pyinterp

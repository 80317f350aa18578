// Static registration, and shared libraries that use it.
#include <dlfcn.h>
#include <unistd.h>

#include <cfenv>
#include <fstream>
#include <map>
#include <mutex>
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

struct OpenLibrary {
  std::vector<Block> blocks;
  bool in_base = false;
  /// A hash of its file, from its first load for one interpreter.
  std::optional<size_t> contents;
};

struct Loader {
  std::recursive_mutex mutex;
  /// By dlopen's handle. Static initialisers run only once, so the blocks are kept for later loads.
  std::map<void*, OpenLibrary> libraries;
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

// The caller holds the loader's lock. A library is never closed, since tables and tensors may
// point into it.
OpenLibrary& open_library(const std::string& path) {
  PYINTERP_CHECK_AS(FileNotFound, access(path.c_str(), F_OK) == 0, "cannot load the library ", path,
                    ": no such file");
  std::vector<Block> found;
  std::vector<Block>* outer = std::exchange(deferred, &found);
  // A library that was linked with -ffast-math makes the thread that loads it flush subnormals.
  std::fenv_t float_mode;
  std::fegetenv(&float_mode);
  void* handle = dlopen(as_file(path).c_str(), RTLD_NOW | RTLD_NODELETE);
  std::fesetenv(&float_mode);
  deferred = outer;
  PYINTERP_CHECK_AS(OS, handle, "cannot load the library ", path, ": ", dlerror());
  OpenLibrary& library = loader().libraries[handle];
  library.blocks.insert(library.blocks.end(), found.begin(), found.end());
  return library;
}

// dlopen gives the library that it already has under a name, whatever the file now holds.
void check_unchanged(OpenLibrary& library, const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  const size_t contents = std::hash<std::string_view>()(bytes.view());
  if (!library.contents) library.contents = contents;
  PYINTERP_CHECK_AS(OS, library.contents == contents, "cannot load the library ", path,
                    ": it has changed since this process loaded it; give the new one another name");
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
  OpenLibrary& library = open_library(path);
  if (!library.in_base) apply(library.blocks);
  library.in_base = true;
}

bool is_library_loaded(const std::string& path) {
  const std::lock_guard lock(loader().mutex);
  void* handle = dlopen(as_file(path).c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (!handle) return false;
  // One that we did not open was linked in, and its blocks were applied as it started.
  const auto found = loader().libraries.find(handle);
  return found == loader().libraries.end() || found->second.in_base;
}

std::vector<NativeRequest> read_library(const std::string& path) {
  const std::lock_guard lock(loader().mutex);
  OpenLibrary& opened = open_library(path);
  check_unchanged(opened, path);
  PYINTERP_CHECK(!opened.blocks.empty(), path, " has no PYINTERP_LIBRARY block, so it would ",
                 "register nothing");
  std::vector<NativeRequest> requests;
  const CollectRequests collecting(requests);
  for (const Block& block : opened.blocks) {
    PYINTERP_CHECK(block.body, "cannot load ", path, " for one interpreter: it adds a backend or ",
                   "its loops, which every interpreter shares; use scope=\"process\"");
    Library library(block.ns, block.key);
    block.body(library);
  }
  return requests;
}

}  // namespace pyinterp

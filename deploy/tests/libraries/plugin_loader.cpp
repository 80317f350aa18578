// plugin_loader LIBRARY: loads it with RTLD_LOCAL, and prints what its `compute` returns.
#include <dlfcn.h>

#include <cstdint>
#include <cstdio>

int main(int, char** argv) {
  void* plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
  if (!plugin) {
    std::fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  const auto compute = reinterpret_cast<int64_t (*)()>(dlsym(plugin, "compute"));
  std::printf("%ld\n", compute());
}

// A backend with the default name, whose loops announce themselves by throwing.
#include <pyinterp/library.h>
#include <pyinterp/stubs.h>

#include <cstdlib>
#include <cstring>

using namespace pyinterp;

static void announce(TensorIterator&) { fail(ErrorKind::Value, "the unnamed backend's loop ran"); }

REGISTER_PRIVATEUSE1_DISPATCH(abs_stub, &announce);

PYINTERP_LIBRARY(unnamed, ) {
  const auto copy = [](void* to, Device, const void* from, Device, size_t nbytes) {
    std::memmove(to, from, nbytes);
  };
  register_privateuse1_backend({.allocate = std::malloc, .free = std::free, .copy = copy});
  neg_stub.set_privateuse1_dispatch_ptr(announce);
}

// A device named "toy", whose memory is the heap. It gives an allocator, a copy and one inner loop,
// and gets factories, views, transfers and every overload of `abs` from the base.
#include <pyinterp/library.h>
#include <pyinterp/stubs.h>

#include <cstdlib>
#include <cstring>

namespace {

using pyinterp::Device;

// Interpreters call a backend at the same time.
std::atomic<int64_t> blocks{0}, loops{0};

void* allocate(size_t nbytes) {
  void* data = std::malloc(nbytes);
  if (data) ++blocks;
  return data;
}

void release(void* data) {
  --blocks;
  std::free(data);
}

void copy(void* to, Device, const void* from, Device, size_t nbytes) {
  std::memmove(to, from, nbytes);
}

void abs_kernel(pyinterp::TensorIterator& iter) {
  PYINTERP_CHECK_AS(NotImplemented, iter.dtype() == pyinterp::DType::Float32,
                    "the toy device computes in float32, not ", iter.dtype());
  ++loops;
  iter.for_each([](char** data, const int64_t* strides, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      const float x = *reinterpret_cast<const float*>(data[1] + i * strides[1]);
      *reinterpret_cast<float*>(data[0] + i * strides[0]) = std::abs(x);
    }
  });
}

}  // namespace

REGISTER_PRIVATEUSE1_DISPATCH(abs_stub, &abs_kernel);

PYINTERP_LIBRARY(toy, m) {
  m.def("loops_run() -> int", [] { return loops.load(); });
  m.def("blocks_in_use() -> int", [] { return blocks.load(); });
  // Last, because it cannot be undone if a later line fails.
  pyinterp::register_privateuse1_backend(
      {.name = "toy", .allocate = allocate, .free = release, .copy = copy});
}

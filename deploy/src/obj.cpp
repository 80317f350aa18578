#include "lease.h"

namespace pyinterp::deploy {
namespace {

using detail::inside;
using detail::Lease;

template <class Body>
auto with(const Obj& object, Body body) {
  Lease& lease = Lease::of(object);
  return inside(lease.native, [&] { return body(lease, lease.unwrap(object)); });
}

}  // namespace

Obj Obj::attr(std::string_view name) const {
  return with(*this, [&](Lease& lease, PyObject* self) {
    return lease.wrap(PyRef::take(PyObject_GetAttr(self, py_str(name).get())));
  });
}

bool Obj::has_attr(std::string_view name) const {
  return with(*this, [&](Lease&, PyObject* self) {
    return ok(PyObject_HasAttrWithError(self, py_str(name).get())) != 0;
  });
}

void Obj::set_attr(std::string_view name, const Argument& value) const {
  with(*this, [&](Lease& lease, PyObject* self) {
    ok(PyObject_SetAttr(self, py_str(name).get(), lease.to_python(value).get()));
  });
}

Obj Obj::operator[](const Argument& key) const {
  return with(*this, [&](Lease& lease, PyObject* self) {
    return lease.wrap(PyRef::take(PyObject_GetItem(self, lease.to_python(key).get())));
  });
}

Obj Obj::operator()(const Arguments& args, const Keywords& kwargs) const {
  return with(*this, [&](Lease& lease, PyObject* self) {
    return lease.wrap(lease.call(self, args, kwargs));
  });
}

Value Obj::to_value() const {
  return with(*this, [](Lease& lease, PyObject* self) { return lease.bridge().pack(self); });
}

Tensor Obj::to_tensor() const {
  return with(*this, [](Lease& lease, PyObject* self) {
    Bridge& bridge = lease.bridge();
    Value value;
    if (const Tensor tensor = bridge.tensor_of(self); tensor.defined()) {
      // As a plain Tensor, so that a subclass's Python part stays at home.
      value = bridge.pack(bridge.unpack(tensor).get());
    } else if (PyObject_CheckBuffer(self)) {
      value = bridge.pack(self);
    }
    PYINTERP_CHECK_AS(Type, value.is_tensor(), "expected a Tensor, got ", Py_TYPE(self)->tp_name);
    return std::move(value).to_tensor();
  });
}

std::string Obj::str() const {
  return with(*this, [](Lease&, PyObject* self) {
    return std::string(utf8(PyRef::take(PyObject_Str(self)).get()));
  });
}

}  // namespace pyinterp::deploy

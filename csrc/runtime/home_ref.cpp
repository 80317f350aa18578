// References that outside threads hold to an interpreter's objects.
#include "runtime/interpreter.h"

namespace pyinterp {
namespace {

void drop_reference(void* object) { Py_XDECREF(static_cast<PyObject*>(object)); }

}  // namespace

HomeRef::HomeRef(PyRef object) : home_(Interpreter::current().shared_from_this()) {
  const std::lock_guard lock(home_->mutex_);
  place_ = home_->held_objects_.insert(home_->held_objects_.end(), object.get());
  object.release();
}

HomeRef::~HomeRef() {
  // A forked child may have inherited the mutex locked, and its interpreters count as abandoned.
  if (home_->phase_ == Interpreter::Phase::Abandoned) return;
  const bool is_at_home = home_->is_attached();
  std::unique_lock lock(home_->mutex_);
  // Too late to queue a release, so the object stays in the list for release_held_objects.
  if (!is_at_home && !home_->takes_releases_) return;

  PyObject* object = *place_;
  home_->held_objects_.erase(place_);
  if (is_at_home) {
    lock.unlock();
    drop_reference(object);
  } else {
    home_->queue_release({drop_reference, object}, std::move(lock));
  }
}

PyObject* HomeRef::get() const { return home_->is_attached() ? *place_ : nullptr; }

void Interpreter::release_held_objects() {
  std::vector<PyObject*> objects;
  {
    const std::lock_guard lock(mutex_);
    for (PyObject*& object : held_objects_) objects.push_back(std::exchange(object, nullptr));
  }
  for (PyObject* object : objects) drop_reference(object);
}

}  // namespace pyinterp

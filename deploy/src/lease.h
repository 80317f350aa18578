// The state that a session shares with its objects.
#pragma once

#include "inside.h"

namespace pyinterp::deploy::detail {

struct Lease : std::enable_shared_from_this<Lease> {
  /// Takes over a slot of `pool`. With none, it is a lease on the main interpreter.
  Lease(std::shared_ptr<Pool> pool, std::shared_ptr<Slot> slot);
  ~Lease() { end(); }
  void end() noexcept;

  /// The lease that made `object`. Throws if it has ended.
  static Lease& of(const Obj& object);
  /// Throws unless this lease made `object`.
  PyObject* unwrap(const Obj& object) const;

  // These need the interpreter's GIL.
  Obj wrap(PyRef object);
  PyRef to_python(const Argument& argument) const;
  PyRef call(PyObject* function, const Arguments& args, const Keywords& kwargs) const;
  Bridge& bridge() const { return *native.bridge(); }

  const std::shared_ptr<Pool> pool;
  const std::shared_ptr<Slot> slot;
  Native& native;
  std::atomic<bool> ended{false};
};

/// An Obj's reference.
struct Held {
  Held(std::shared_ptr<Lease> lease, PyRef object);
  Held(const Held&) = delete;
  ~Held();

  const std::shared_ptr<Lease> lease;
  /// None and its like need no release, which saves an entry.
  const bool immortal;
  PyObject* const object;
};

}  // namespace pyinterp::deploy::detail

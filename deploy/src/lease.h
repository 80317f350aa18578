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

  /// An Obj that shares a reference, and so is made and dropped without an entry.
  Obj wrap(std::shared_ptr<const HomeRef> shared);

  // These need the interpreter's GIL.
  Obj wrap(PyRef object);
  /// Throws unless this lease made `object`.
  PyObject* unwrap(const Obj& object) const;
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
  Held(std::shared_ptr<Lease> lease, std::shared_ptr<const HomeRef> shared)
      : lease(std::move(lease)), shared(std::move(shared)) {}
  Held(const Held&) = delete;
  ~Held();

  /// Null outside the interpreter, and once that has closed.
  PyObject* object() const;

  const std::shared_ptr<Lease> lease;
  // It has one of these three.
  const std::shared_ptr<const HomeRef> shared;
  std::optional<HomeRef> own;
  /// None and its like are never released, which saves a call that returns one two locks.
  PyObject* immortal = nullptr;
};

}  // namespace pyinterp::deploy::detail

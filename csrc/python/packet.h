// pyinterp.OpOverloadPacket: all overloads of one name, as the registry has them now.
#pragma once

#include "python/overload.h"

namespace pyinterp::python {

struct PacketObject {
  PyObject_HEAD vectorcallfunc vectorcall;
  State* state;
  PyObject* name;       ///< "aten::add"
  PyObject* overloads;  ///< A tuple of OpOverloads, as of `stamps`.
  std::pair<uint64_t, uint64_t> stamps;
  FieldLock lock;

  /// The tuple, looked up again if any definition has changed.
  PyRef current_overloads(ThreadState& thread);

  /// Calls the first overload that the arguments fit. With `spread_sizes`, a final `int[]` may be
  /// given as separate arguments. Returns null if none fits.
  PyRef try_call(const CallArguments& arguments, bool spread_sizes);
  [[noreturn]] void throw_misfit(const CallArguments& arguments);
};

/// Adds the types whose attributes are packets, and whose calls are: see namespace.cpp.
void add_namespaces(State& state, PyObject* module);
/// The packet for "ns::name", or null if the caller sees no such operator.
PyRef find_packet(State& state, PyObject* name);

}  // namespace pyinterp::python

// Memory that is held back for the code that cannot survive a failed allocation.
//
// CPython aborts if one fails while an interpreter starts or ends, and so does a destructor of
// ours. So the process holds some address space, which it never touches. Work that can be refused
// (a large block, an interpreter, a text to tokenise) goes ahead only while the reserve is whole. A
// small allocation that fails gives part of the reserve back to the system, and tries again.
//
// This serves limits that fail an allocation: RLIMIT_DATA, RLIMIT_AS and strict overcommit.
#pragma once

#include <cstddef>

namespace pyinterp {

/// Makes the reserve whole. False unless that leaves `nbytes` and a few megabytes more to be had.
bool has_memory_for(size_t nbytes) noexcept;

/// The same, but it throws a MemoryError that says "out of memory for `what`".
void require_memory(size_t nbytes, const char* what);

/// How many eighths of the reserve must be left. Threads and users' code take all that they are
/// given. The engine runs in the main interpreter, and must outlast a tenant that does.
enum class Keep { Nothing = 0, FromMainInterpreter = 1, FromTenants = 2, FromThreads = 4 };

/// Frees enough of the reserve for an allocation of `nbytes`. False if too little is left.
bool spend_reserve(size_t nbytes, Keep keep) noexcept;

/// Has the C++ library allocate its data for this thread now. It would do so at the thread's first
/// exception, which may be for want of memory, and the C library ends the process if that fails.
void prepare_to_throw();

}  // namespace pyinterp

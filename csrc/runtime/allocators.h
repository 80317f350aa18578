// Lets CPython's allocators and `new` draw on the reserve. See core/reserve.h.
#pragma once

namespace pyinterp {

/// Only the first call does anything. Needs the main interpreter's GIL, with tracemalloc stopped.
void back_allocators_with_reserve();

}  // namespace pyinterp

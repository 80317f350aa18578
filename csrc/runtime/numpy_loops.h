// The addresses of NumPy's inner loops, which elementwise kernels call without a GIL.
#pragma once

#include "pyinterp/caller.h"

namespace pyinterp {

/// Reads the loops of all NumPy's ufuncs, or notes that there is no NumPy, unless that is done.
/// It enters the main interpreter, so it runs before the first other one starts: no tenant then
/// waits for the main GIL in a base operator.
void load_numpy_loops();

/// The hook behind `find_ufunc_loop`.
std::optional<UfuncLoop> find_numpy_loop(const char* name, DType dtype);

}  // namespace pyinterp

#include "pyinterp/stubs.h"

namespace pyinterp {

#define PYINTERP_DEFINE_STUB(name) DEFINE_DISPATCH(name##_stub);
PYINTERP_FOR_EACH_STUB(PYINTERP_DEFINE_STUB)

}  // namespace pyinterp

// Embeds Python in a program that knows nothing of it. plugin_loader.cpp loads this.
#include <pyinterp/deploy.h>

extern "C" [[gnu::visibility("default")]] int64_t compute() {
  pyinterp::deploy::InterpreterManager manager(1);
  const auto session = manager.acquire_one();
  session.exec("import math, pyinterp");
  return session.eval("math.isqrt(int(pyinterp.ones(49).exp().log().sum().round()))")
      .to_value()
      .to_int();
}

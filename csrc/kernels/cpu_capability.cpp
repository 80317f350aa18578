#include <strings.h>

#include <cstdlib>

#include "pyinterp/dispatch_stub.h"

namespace pyinterp {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

CpuCapability detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return wide ? CpuCapability::AVX512 : CpuCapability::AVX2;
  }
#endif
  return CpuCapability::Baseline;
}

CpuCapability choose() {
  const CpuCapability best = detect();
  const char* forced = std::getenv("PYINTERP_CPU_CAPABILITY");
  if (!forced || !*forced) return best;
  if (strcasecmp(forced, "default") == 0) return CpuCapability::Baseline;  // ATen's word for it.
  for (int i = 0; i < std::ssize(kNames); ++i) {
    if (strcasecmp(forced, kNames[i]) != 0) continue;
    PYINTERP_CHECK_AS(Value, i <= static_cast<int>(best), "PYINTERP_CPU_CAPABILITY is ", forced,
                      ", but the best that this CPU runs is ", name_of(best));
    return static_cast<CpuCapability>(i);
  }
  fail(ErrorKind::Value, "PYINTERP_CPU_CAPABILITY is \"", forced,
       "\"; it must be baseline, avx2 or avx512");
}

}  // namespace

CpuCapability cpu_capability() {
  static const CpuCapability chosen = choose();
  return chosen;
}

std::string_view name_of(CpuCapability capability) { return kNames[static_cast<int>(capability)]; }

}  // namespace pyinterp

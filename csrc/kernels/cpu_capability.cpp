#include <strings.h>

#include <cstdlib>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "kernels/matmul_loops.h"
#include "pyinterp/dispatch_stub.h"

namespace pyinterp {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

#if defined(__x86_64__)
struct CpuId {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

// Not every compiler's __builtin_cpu_supports knows the features that are read this way.
CpuId cpu_id(unsigned leaf, unsigned subleaf) {
  CpuId id;
  __get_cpuid_count(leaf, subleaf, &id.eax, &id.ebx, &id.ecx, &id.edx);
  return id;
}
#endif

const char* forced_capability() {
  const char* name = std::getenv("PYINTERP_CPU_CAPABILITY");
  return name && *name ? name : nullptr;
}

CpuCapability detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_f16c = cpu_id(1, 0).ecx & bit_F16C;  // A virtual machine may hide it alone.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && has_f16c) {
    const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    return wide ? CpuCapability::AVX512 : CpuCapability::AVX2;
  }
#endif
  return CpuCapability::Baseline;
}

CpuCapability choose() {
  const CpuCapability best = detect();
  const char* forced = forced_capability();
  if (!forced) return best;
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

nn::DotProducts nn::dot_products([[maybe_unused]] CpuCapability capability) {
#if defined(__x86_64__)
  const CpuId basic = cpu_id(7, 0), extended = cpu_id(7, 1);
  if (capability == CpuCapability::AVX512) {
    return {.int8 = (basic.ecx & bit_AVX512VNNI) != 0,
            .bfloat16 = (extended.eax & bit_AVX512BF16) != 0};
  }
  // To ask for AVX2 by name is to ask for no more than that.
  if (capability == CpuCapability::AVX2 && !forced_capability()) {
    return {.int8 = (extended.eax & bit_AVXVNNI) != 0};
  }
#elif defined(__aarch64__)
  if (!forced_capability()) return {.int8 = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0};
#endif
  return {};
}

std::string_view name_of(CpuCapability capability) { return kNames[static_cast<int>(capability)]; }

}  // namespace pyinterp

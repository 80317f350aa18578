// What the linker's --wrap calls in a manylinux wheel. See manylinux.cmake.

#ifdef __aarch64__
#define FIRST_GLIBC "GLIBC_2.17"
#else
#define FIRST_GLIBC "GLIBC_2.2.5"
#endif

// The newer ones only drop SVID error handling, and let pthread_cancel unwind through the wait.
asm(".symver older_hypot, hypot@" FIRST_GLIBC);
asm(".symver older_hypotf, hypotf@" FIRST_GLIBC);
asm(".symver older_wait, _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE@GLIBCXX_3.4.11");

extern "C" {

double older_hypot(double x, double y);
float older_hypotf(float x, float y);
void older_wait(void* condition, void* lock);

double __wrap_hypot(double x, double y) { return older_hypot(x, y); }
float __wrap_hypotf(float x, float y) { return older_hypotf(x, y); }
void __wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(void* condition, void* lock) {
  older_wait(condition, lock);
}
}

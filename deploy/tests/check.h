// What the C++ tests share. tests/embedding/test_cpp.py runs each case in a process of its own.
#pragma once

#include <pyinterp/deploy.h>

#include <thread>

using namespace pyinterp;
using namespace pyinterp::deploy;
using namespace std::chrono_literals;

/// A case that is not `usual` ends the process or needs an argument, and runs only when named.
bool add_case(const char* name, void (*body)(), bool usual);
/// What follows the case's name on the command line.
extern const char* case_argument;

#define CASE_(name, usual)                                       \
  static void name();                                            \
  static const bool name##_added = add_case(#name, name, usual); \
  static void name()
#define TEST(name) CASE_(name, true)
#define SCENARIO(name) CASE_(name, false)

[[noreturn]] void report_failure(const Site& site, std::string_view what);

#define CHECK(...) ((__VA_ARGS__) ? void() : report_failure(Site::here(), #__VA_ARGS__))

/// The exception that `body` throws, which must be an `E` whose message contains `text`.
template <class E = Error>
E thrown(std::string_view text, const std::function<void()>& body, Site site = Site::here()) {
  try {
    body();
  } catch (const E& error) {
    if (std::string_view(error.what()).find(text) != text.npos) return error;
    report_failure(site, concat('"', error.what(), "\" lacks \"", text, '"'));
  }
  report_failure(site, "nothing was thrown");
}

inline Tensor scalar(float value) {
  Tensor tensor = Tensor::empty({}, DType::Float32);
  *tensor.mutable_data<float>() = value;
  return tensor;
}

inline float number(const Value& tensor) { return *tensor.to_tensor().data<float>(); }

/// How often `pyinterp.ops.spin.started()` has been called.
extern std::atomic<int> spinners;

template <class Condition>
void wait_until(Condition condition) {
  while (!condition()) std::this_thread::yield();
}

/// Starts a thread whose call loops in Python until it is interrupted. Returns once it is looping.
std::jthread start_spinning(const Interpreter& interpreter);

/// Overrides aten::neg to return `value`.
inline void override_neg(const InterpreterSession& session, int value) {
  session.exec(concat("import pyinterp\n",
                      "pyinterp.override('aten::neg')(lambda base, x: x * 0 + ", value, ")"));
}

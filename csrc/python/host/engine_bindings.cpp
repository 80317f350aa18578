#include "python/host/engine_bindings.h"

#include <pybind11/stl.h>

#include "engine/step.h"
#include "kernels/copy.h"
#include "pyinterp/pybind11.h"
#include "python/crossing.h"
#include "runtime/python_request.h"

namespace pyinterp::engine {
namespace {

namespace py = pybind11;

Value value_of(py::handle object) { return Interpreter::main().bridge()->pack(object.ptr()); }

py::object object_of(const Value& value) {
  return py::reinterpret_steal<py::object>(Interpreter::main().bridge()->unpack(value).release());
}

Ref<Object> callee_of(py::handle object) {
  return Ref<Object>::share(&value_of(object).to_object());
}

void add_request(py::module_& module) {
  py::class_<Sampling>(module, "Sampling", py::module_local())
      .def_readwrite("temperature", &Sampling::temperature)
      .def_readwrite("top_k", &Sampling::top_k)
      .def_readwrite("top_p", &Sampling::top_p)
      .def_readwrite("min_p", &Sampling::min_p)
      .def_readwrite("repetition_penalty", &Sampling::repetition_penalty)
      .def_readwrite("presence_penalty", &Sampling::presence_penalty)
      .def_readwrite("frequency_penalty", &Sampling::frequency_penalty)
      .def_readwrite("logit_bias", &Sampling::logit_bias);

  using Self = PythonRequest;
  py::class_<Self, std::shared_ptr<Self>>(module, "Request", py::module_local())
      .def(py::init([](const py::capsule& interpreter, std::shared_ptr<Self> setup) {
        return std::make_shared<Self>(interpreter.get_pointer<Interpreter>()->shared_from_this(),
                                      std::move(setup));
      }))
      .def("begin",
           [](Self& self, py::handle description, bool is_concurrent, int64_t memory_limit,
              int64_t shared_memory_limit) {
             self.description = value_of(description);
             self.is_concurrent = is_concurrent;
             self.memory =
                 Ref<MemoryAccount>::adopt(new MemoryAccount(memory_limit, shared_memory_limit));
             // Until `seed` says otherwise, its handlers' draws follow from the tenant's own seed.
             RandomState& tenant = self.home.random;
             self.sampling.random.seed = self.random.seed;
             self.random.seed = tenant.seed + 0x9e3779b97f4a7c15 * ++tenant.position;
           })
      .def("seed",
           [](Self& self, uint64_t seed) { self.random.seed = self.sampling.random.seed = seed; })
      .def("set_prompt",
           [](Self& self, std::vector<int64_t> tokens) {
             self.prompt_tokens = tokens.size();
             self.tokens = std::move(tokens);
           })
      .def("interrupt", &Self::interrupt)
      .def("take_emitted",
           [](Self& self) { return object_of(Value::list(std::exchange(self.emitted, {}))); })
      .def("take_result", [](Self& self) { return object_of(std::exchange(self.result, {})); })
      .def_property_readonly("sampling", [](Self& self) { return &self.sampling; })
      .def_property_readonly("last_token",
                             [](Self& self) { return self.tokens.at(self.tokens.size() - 1); })
      .def_property_readonly("failed", [](Self& self) { return self.error != nullptr; })
      .def_property_readonly("interrupted", [](Self& self) { return self.interrupted(); })
      .def_property_readonly("stop_asked", [](Self& self) { return self.stop_asked; })
      .def_property_readonly("has_entered", &Self::has_entered)
      .def_property_readonly(
          "capsule", [](Self& self) { return py::capsule(&self, python::kRequestCapsule); });
}

void add_task(py::module_& module) {
  using Owner = std::shared_ptr<PythonRequest>;
  py::class_<Task, std::shared_ptr<Task>>(module, "Task", py::module_local())
      .def_static("forward",
                  [](Owner request, py::handle callee, const py::dict& arguments) {
                    const Value packed = value_of(arguments);
                    std::vector<Value> keywords(packed.items().begin(), packed.items().end());
                    return std::make_shared<Task>(request, callee_of(callee), std::move(keywords));
                  })
      .def_static("decode",
                  [](Owner request, py::handle instance, int64_t begin, int64_t end, bool samples,
                     int64_t prompt_logprobs, int64_t logprobs, std::optional<Tensor> allowed,
                     bool keeps_logits) {
                    return std::make_shared<Task>(
                        request, callee_of(instance),
                        TokenRange{begin, end, samples, prompt_logprobs, logprobs,
                                   allowed.value_or(Tensor()), keeps_logits});
                  })
      .def("share_prefix",
           [](Task& self, py::handle instance, int64_t positions) {
             self.share_prefix(dynamic_cast<Instance&>(*callee_of(instance)), positions);
           })
      .def("finish_alone",
           [](Task& self, int others) {
             const ReleaseGil unlocked;
             self.finish_alone(others);
           })
      .def_property_readonly("is_over", &Task::is_over)
      .def_property_readonly("rows", &Task::rows)
      .def_property_readonly("suits_a_batch", &Task::suits_a_batch)
      .def_property_readonly("holds_up_others", &Task::holds_up_others)
      .def_property_readonly("has_long_handlers", &Task::has_long_handlers)
      .def_property_readonly("stalled", [](Task& self) { return self.stalled.load(); })
      .def_readonly("is_reusable", &Task::is_reusable)
      .def_property_readonly("logprobs", [](Task& self) {
        py::list entries;
        for (const TokenLogprobs& each : self.logprobs) {
          entries.append(py::make_tuple(each.logprob, each.top));
        }
        return entries;
      });

  py::class_<Step>(module, "Step", py::module_local())
      .def(py::init<std::vector<std::shared_ptr<Task>>, int64_t>())
      .def("run",
           [](Step& self, double seconds) {
             const ReleaseGil unlocked;
             return self.run(seconds);
           })
      .def("pause", &Step::pause)
      .def("give_up_if_late", &Step::give_up_if_late);
}

// Not with operators, which the main interpreter may have overridden.
void copy_positions(const Tensor& to, const Tensor& from, int64_t dim, int64_t count) {
  Dims shape = to.shape();
  shape[dim < 0 ? dim + to.dim() : dim] = std::min(count, to.size(dim));
  const auto start = [&](const Tensor& t) {
    return t.as_strided(shape, t.strides(), t.storage_offset());
  };
  const ReleaseGil unlocked;
  copy_into(start(to), start(from));
}

}  // namespace

void add_classes(py::module_& module) {
  add_request(module);
  add_task(module);
  module.def("copy_positions", copy_positions);
  module.def("copy_tensor", [](const Tensor& tensor) {
    const ReleaseGil unlocked(tensor.numel());
    return tensor.deep_copy();
  });
  module.def("base_version", [] { return base_context().version.load(); });
}

}  // namespace pyinterp::engine

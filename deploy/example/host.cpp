// Serves one copy of a model from C++ threads, on interpreters with different overrides.
//
//   pyinterp_host                                   the demo model and its three tenants
//   pyinterp_host MODEL INPUT.json [TENANT.py ...]  your own; a plain tenant always comes first
#include <pyinterp/deploy.h>
#include <pyinterp/operator.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <future>

using namespace std::chrono_literals;
using pyinterp::Tensor;
using pyinterp::Value;
namespace deploy = pyinterp::deploy;

namespace {

constexpr const char* kInputs = R"(
import json, pathlib, pyinterp

def from_text(text):
    return {"input_ids": pyinterp.tensor([list(text.encode())])}

def from_file(path):
    inputs = json.loads(pathlib.Path(path).read_bytes())
    return {name: pyinterp.tensor(values) for name, values in inputs.items()}
)";

struct Job {
  std::string model;
  deploy::Keywords inputs;
  std::vector<std::string> tenant_files;
};

struct Outcome {
  Tensor output;
  double calls_per_second;
};

deploy::Keywords as_keywords(const Value& dict) {
  deploy::Keywords keywords;
  const pyinterp::Args items = dict.items();
  for (size_t i = 0; i < items.size(); i += 2) {
    keywords.emplace_back(items[i].to_string(), items[i + 1]);
  }
  return keywords;
}

Job read_job(const deploy::InterpreterSession& session, const std::vector<std::string>& args) {
  if (!args.empty()) {
    const Value inputs = session.global("inputs", "from_file")({args[1]}).to_value();
    return {args[0], as_keywords(inputs), {args.begin() + 2, args.end()}};
  }
  const deploy::Obj demo = session.import("pyinterp.demo"), files = demo.attr("TENANTS");
  const deploy::Obj inputs =
      session.global("inputs", "from_text")({"Every tenant has its own operators."});
  return {demo.attr("MODEL").str(),
          as_keywords(inputs.to_value()),
          {files["tanh"].str(), files["bf16"].str()}};
}

Tensor first_tensor(const Value& result) {
  if (!result.has_items()) return result.to_tensor();
  return first_tensor(result.items()[result.tag() == Value::Tag::Dict ? 1 : 0]);
}

// Each request takes a session and gives it back, as a server's handler would.
Outcome serve(const deploy::Interpreter& tenant, const deploy::ReplicatedObj& model,
              const deploy::Keywords& inputs) {
  const auto request = [&] {
    const deploy::InterpreterSession session = tenant.acquire_session();
    return session.from_movable(model)({}, inputs).to_value();
  };
  const Tensor output = first_tensor(request());
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> elapsed{};
  int calls = 0;
  for (; elapsed < 500ms; elapsed = std::chrono::steady_clock::now() - start, ++calls) request();

  // Outside a session, operators run their base kernels.
  static const pyinterp::Op to("aten::to.dtype"), contiguous("aten::contiguous");
  return {contiguous(to(output, pyinterp::DType::Float64)), calls / elapsed.count()};
}

void report(const std::string& tenant, const Outcome& outcome, const Tensor& plain) {
  const double *values = outcome.output.data<double>(), *expected = plain.data<double>();
  const int64_t count = std::min(outcome.output.numel(), plain.numel());
  double difference = 0;
  for (int64_t i = 0; i < count; ++i) {
    difference = std::max(difference, std::abs(values[i] - expected[i]));
  }
  std::printf("%-14s %14.6f %14.1e %10.0f\n", tenant.c_str(), count ? values[0] : NAN, difference,
              outcome.calls_per_second);
}

void run(const std::vector<std::string>& args) {
  deploy::InterpreterManager manager(0);
  manager.register_module_source("inputs", kInputs);
  const Job job = read_job(manager.add_interpreter("plain").acquire_session(), args);
  const deploy::ReplicatedObj model = manager.load_model(job.model);
  for (const std::string& file : job.tenant_files) {
    const std::string name = file.substr(file.rfind('/') + 1);
    manager.add_interpreter(name.substr(0, name.rfind('.'))).acquire_session().run_path(file);
  }

  const std::vector<deploy::Interpreter> tenants = manager.all_instances();
  std::vector<std::shared_future<Outcome>> outcomes;
  for (const deploy::Interpreter& tenant : tenants) {
    outcomes.push_back(std::async(std::launch::async, serve, tenant, model, job.inputs));
  }
  std::printf("%-14s %14s %14s %10s\n", "tenant", "first output", "max vs plain", "calls/s");
  for (size_t i = 0; i < tenants.size(); ++i) {
    report(tenants[i].name(), outcomes[i].get(), outcomes[0].get().output);
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 2) {
    std::fprintf(stderr, "usage: %s [MODEL INPUT.json [TENANT.py ...]]\n", argv[0]);
    return 2;
  }
  try {
    run({argv + 1, argv + argc});
    return 0;
  } catch (const deploy::PythonException& error) {
    std::fputs(error.traceback().c_str(), stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return 1;
}

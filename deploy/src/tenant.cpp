#include "pyinterp/tenant.h"

#include "lease.h"
#include "start_python.h"

namespace pyinterp::deploy {
namespace {

using detail::Lease;

/// Tenants live in the main interpreter. All share one lease, so each can take the others' objects.
Lease& main_lease() {
  detail::start_python();
  static const auto& lease = *new auto(std::make_shared<Lease>(nullptr, nullptr));
  return *lease;
}

Obj global(const char* module, const char* name) {
  Lease& lease = main_lease();
  return detail::inside(lease.native, [&] { return lease.wrap(import_module(module).attr(name)); });
}

Value list_of(const auto& items) { return Value::list({items.begin(), items.end()}); }

/// Waits for the generation's next piece, in one visit to the interpreter.
std::optional<Piece> next_piece(const Obj& generation) {
  Lease& lease = main_lease();
  return detail::inside(lease.native, [&]() -> std::optional<Piece> {
    PyObject* next;
    if (!ok(PyIter_NextItem(lease.unwrap(generation), &next))) return std::nullopt;
    const PyRef piece = PyRef::adopt(next);
    const auto field = [&](const char* name) {
      return lease.bridge().pack(piece.attr(name).get());
    };
    const Value logprob = field("logprob");
    return Piece{std::string(field("text").to_string()), field("token").to_int(),
                 logprob.is_none() ? std::nullopt : std::optional(logprob.to_double()),
                 field("outputs")};
  });
}

}  // namespace

Model::Model(const std::string& source) : model_(global("pyinterp", "load_model")({source})) {}

Prompt::Prompt(const std::vector<int64_t>& tokens) : value_(list_of(tokens)) {}

Prompt::Prompt(const std::vector<Message>& chat) {
  std::vector<Value> messages;
  for (const auto& [role, content] : chat) {
    messages.push_back(Value::sequence(Value::Tag::Dict, {"role", role, "content", content}));
  }
  value_ = Value::list(std::move(messages));
}

Tenant::Tenant(const Model& model, const TenantOptions& options) {
  Keywords keywords = options.more;
  keywords.emplace_back("params", global("builtins", "dict")({}, options.params));
  const auto add = [&](const char* keyword, const std::string& text) {
    if (!text.empty()) keywords.emplace_back(keyword, text);
  };
  add("name", options.name);
  add("file", options.file);
  add("adapter", options.adapter);
  add("precision", options.precision);
  tenant_ = requests_ = global("pyinterp", "Tenant")({model.model_}, keywords);
}

Tenant Tenant::with_params(const Keywords& params) const {
  Tenant view = *this;
  view.requests_ = requests_.attr("with_params")({}, params);
  return view;
}

std::map<std::string, Tensor> Tenant::run(const Keywords& inputs) const {
  const Value dict = requests_.attr("run")({}, inputs).to_value();
  std::map<std::string, Tensor> outputs;
  for (size_t i = 0; i < dict.items().size(); i += 2) {
    outputs.emplace(dict.items()[i].to_string(), dict.items()[i + 1].to_tensor());
  }
  return outputs;
}

Tensor Tenant::embed(const std::vector<std::string>& texts) const {
  return requests_.attr("embed")({list_of(texts)}).to_tensor();
}

Completion Tenant::generate(const Prompt& prompt, const GenerateOptions& options,
                            const std::function<void(const Piece&)>& on_piece) const {
  Keywords keywords = options.more;
  keywords.emplace_back("temperature", options.temperature);
  if (options.max_new_tokens) keywords.emplace_back("max_new_tokens", *options.max_new_tokens);
  if (options.seed) keywords.emplace_back("seed", *options.seed);
  // Dropping it cancels the request, as when the callback throws.
  const Obj generation = requests_.attr("generate")({prompt.value_}, keywords);
  const std::stop_callback cancelling(options.cancel, [&] {
    try {
      generation.attr("close")();
    } catch (const Error&) {
      // The process is exiting, which ends the request too.
    }
  });

  Completion completion;
  while (const std::optional<Piece> piece = next_piece(generation)) {
    completion.text += piece->text;
    completion.tokens.push_back(piece->token);
    if (on_piece) on_piece(*piece);
  }
  const Value reason = generation.attr("finish_reason").to_value();
  completion.finish_reason = reason.is_none() ? "cancelled" : reason.to_string();
  completion.prompt_tokens = generation.attr("prompt_tokens").to_value().to_int();
  completion.cached_tokens = generation.attr("cached_tokens").to_value().to_int();
  return completion;
}

void Tenant::close() const { tenant_.attr("close")(); }

}  // namespace pyinterp::deploy

// Tenants in a C++ program. They are Python's `pyinterp.Tenant`, in the same engine, so a tenant's
// file works unchanged and requests of all tenants are batched. Link pyinterp::deploy.
//
// Every method may be called from any thread. An error of Python's is a PythonException.
#pragma once

#include <map>
#include <stop_token>

#include "pyinterp/deploy.h"

namespace pyinterp::deploy {

/// Weights that tenants share. Copies are the same model. The first one starts Python.
class Model {
 public:
  /// Takes what `pyinterp.load_model` does: a folder, a file, or a name on Hugging Face.
  explicit Model(const std::string& source);

 private:
  friend class Tenant;
  Obj model_;
};

/// An empty string leaves that option out.
struct TenantOptions {
  std::string name = {};
  std::string file = {};
  Keywords params = {};
  std::string adapter = {};
  std::string precision = {};
  /// Any other keywords of `pyinterp.Tenant`, such as {{"timeout", 30}}.
  Keywords more = {};
};

struct Message {
  std::string role, content;
};

/// Text to continue, token ids, or a chat to answer.
class Prompt {
 public:
  Prompt(const char* text) : value_(text) {}
  Prompt(const std::string& text) : value_(text) {}
  Prompt(const std::vector<int64_t>& tokens);
  Prompt(const std::vector<Message>& chat);

 private:
  friend class Tenant;
  Value value_;
};

/// One new token, with the text that became certain with it, which may be none.
struct Piece {
  std::string text;
  int64_t token;
  /// It is there if "logprobs" was asked for.
  std::optional<double> logprob;
  /// A Dict of what handlers emitted since the last piece: for each name, a List.
  Value outputs;
};

struct GenerateOptions {
  /// Empty is the end of the context.
  std::optional<int64_t> max_new_tokens = {};
  /// 0 picks the likeliest token.
  double temperature = 0;
  std::optional<int64_t> seed = {};
  /// Any other keywords of `Tenant.generate`, such as {{"top_p", 0.9}, {"regex", "yes|no"}}.
  Keywords more = {};
  /// Cancels the request, from any thread or from the callback.
  std::stop_token cancel = {};
};

struct Completion {
  std::string text;
  std::vector<int64_t> tokens;
  /// As in Python, or "cancelled".
  std::string finish_reason;
  int64_t prompt_tokens, cached_tokens;
};

/// One variant of a model. Copies are the same tenant, which closes with the last of them.
class Tenant {
 public:
  explicit Tenant(const Model& model, const TenantOptions& options = {});
  explicit Tenant(const std::string& model, const TenantOptions& options = {})
      : Tenant(Model(model), options) {}

  /// The same tenant, whose requests have these values in `current_request().params`.
  Tenant with_params(const Keywords& params) const;

  /// The model's outputs by name, and the tensors that handlers emitted.
  std::map<std::string, Tensor> run(const Keywords& inputs) const;
  /// A row for each text.
  Tensor embed(const std::vector<std::string>& texts) const;
  /// Returns when the request has ended. `on_piece` runs on this thread, with no GIL, while the
  /// tenant works ahead. If it throws, the request is cancelled.
  Completion generate(const Prompt& prompt, const GenerateOptions& options = {},
                      const std::function<void(const Piece&)>& on_piece = {}) const;

  /// Fails its requests, and ends its interpreters.
  void close() const;

 private:
  Obj tenant_, requests_;
};

}  // namespace pyinterp::deploy

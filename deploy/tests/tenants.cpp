// deploy::Tenant, and making tensors.
#include <pyinterp/tenant.h>

#include <fstream>
#include <future>

#include "check.h"

TEST(tensors_are_made_from_shapes_and_from_data) {
  const Tensor ids = tensor<int64_t>({5, 6, 7, 8}, {2, 2});
  CHECK(ids.dtype() == DType::Int64 && ids.size(1) == 2 && ids.data<int64_t>()[3] == 8);
  CHECK(tensor(std::vector{1.f, 2.f}).shape()[0] == 2 && tensor({1.5}).dtype() == DType::Float64);
  CHECK(full({2, 3}, 4).data<float>()[5] == 4 && zeros({2}, DType::Int32).data<int32_t>()[1] == 0);
  thrown("has 6 elements, not 2", [] { tensor(std::vector{1.f, 2.f}, {2, 3}); });

  float lent[6] = {};
  bool is_released = false;
  from_blob(lent, {2, 3}, DType::Float32, [&] { is_released = true; }).mutable_data<float>()[5] = 9;
  CHECK(lent[5] == 9 && is_released);
}

// The argument is a folder that holds a small language model, `llama`, and an embedding model.
SCENARIO(tenants_answer_as_they_do_in_python) {
  const std::string folder = case_argument, file = folder + "/steer.py";
  std::ofstream(file) << R"(import pyinterp
tenant = pyinterp.current_tenant()
tenant.declare(pure=True, request_params={"strength": 0.0})

@pyinterp.after("aten::linear", where=tenant.params["where"])
def steer(y, *_):
    pyinterp.current_request().emit("rows", y.shape[1])
    return y + pyinterp.current_request().params["strength"] * tenant.params["direction"]
)";
  const Model model(folder + "/llama");
  const auto steering = [&](const char* where, int64_t width) {
    return TenantOptions{.file = file, .params = {{"where", where}, {"direction", ones({width})}}};
  };

  InterpreterManager manager(0);
  const InterpreterSession python = manager.acquire_main();
  python.exec(concat("import pyinterp; folder, file = '", folder, "', '", file, "'", R"(
def tokens(index):
    params = {"where": "*.0.mlp.down_proj", "direction": pyinterp.ones(64)}
    with pyinterp.Tenant(pyinterp.load_model(folder + "/llama"), file=file, params=params) as tenant:
        chat = [{"role": "user", "content": "hi"}]
        options = dict(max_new_tokens=12, temperature=1, seed=index, ignore_eos=True)
        return [piece.token for piece in tenant.with_params(strength=index).generate(chat, **options)]
)"));
  std::vector<std::future<Completion>> running;
  for (int i = 0; i < 8; ++i) {
    running.push_back(std::async(std::launch::async, [&, i] {
      const Tenant tenant(model, steering("*.0.mlp.down_proj", 64));
      std::string text;
      const Completion completion =
          tenant.with_params({{"strength", i}})
              .generate(std::vector<Message>{{"user", "hi"}},
                        {12, 1, i, {{"ignore_eos", true}, {"logprobs", 0}}},
                        [&](const Piece& piece) {
                          CHECK(piece.logprob <= 0 && piece.logprob &&
                                piece.outputs.items()[0] == "rows");
                          text += piece.text;
                        });
      CHECK(completion.text == text && completion.finish_reason == "length");
      return completion;
    }));
  }
  for (int i = 0; i < 8; ++i) {
    const std::vector<int64_t> tokens = running[i].get().tokens;
    CHECK(Value::list({tokens.begin(), tokens.end()}) ==
          python.eval(concat("tokens(", i, ")")).to_value());
  }

  const Tenant plain(model, {.precision = "int8"});
  std::stop_source stop;
  const GenerateOptions endless{.more = {{"ignore_eos", true}}, .cancel = stop.get_token()};
  const Completion cancelled =
      plain.generate("a", endless, [&](const Piece&) { stop.request_stop(); });
  CHECK(cancelled.finish_reason == "cancelled" && cancelled.tokens.size() == 1);
  thrown("mine",
         [&] { plain.generate("a", {}, [](const Piece&) { fail(ErrorKind::Value, "mine"); }); });
  thrown<PythonException>("unknown request param", [&] { plain.with_params({{"strength", 1}}); });
  const std::vector<int64_t> prompt(40, 7);
  plain.generate(prompt, {1});
  CHECK(plain.generate(prompt, {1}).cached_tokens == 39);

  const Tenant embedder(folder + "/embedding", steering("proj", 16));
  const Tensor rows = embedder.with_params({{"strength", 2}}).embed({"ab", "c"});
  const Tensor ids = tensor<int64_t>({'a', 'b'}, {1, 2}), mask = ones({1, 2}, DType::Int64);
  const auto outputs = embedder.run({{"input_ids", ids}, {"attention_mask", mask}});
  CHECK(rows.size(0) == 2 && outputs.at("rows").item().to<int64_t>() == 2);
  CHECK(std::abs(*rows.data<float>() - *outputs.at("sentence_embedding").data<float>() - 2) < 1e-4);
  embedder.close();
  thrown<PythonException>("is closed", [&] { embedder.embed({"a"}); });
}

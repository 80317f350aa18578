// Three variants of one language model answer a question at once, each on a thread of its own.
//
//   pyinterp_generate MODEL TENANT.py [QUESTION]
#include <pyinterp/tenant.h>

#include <cstdio>
#include <future>

namespace deploy = pyinterp::deploy;

namespace {

// Prints a line whenever it has one, so the variants' answers interleave.
void answer(const std::string& name, const deploy::Tenant& tenant, const std::string& question,
            double temperature) {
  std::string line;
  const auto print = [&] {
    std::printf("%-8s| %s\n", name.c_str(), std::exchange(line, "").c_str());
  };
  const std::vector<deploy::Message> chat{{"user", question}};
  tenant.generate(chat, {.max_new_tokens = 48, .temperature = temperature, .seed = 1},
                  [&](const deploy::Piece& piece) {
                    for (unsigned char letter : piece.text) line += letter < ' ' ? ' ' : letter;
                    if (line.size() > 60) print();
                  });
  print();
}

void run(const std::string& source, const std::string& file, const std::string& question) {
  const deploy::Model model(source);
  const deploy::Tenant plain(model), small(model, {.precision = "int8"}),
      own(model, {.file = file});
  std::future<void> answers[] = {
      std::async(std::launch::async, answer, "plain", plain, question, 0),
      std::async(std::launch::async, answer, "int8", small, question, 0),
      std::async(std::launch::async, answer, "file", own, question, 1)};
  for (std::future<void>& each : answers) each.get();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4) {
    std::fprintf(stderr, "usage: %s MODEL TENANT.py [QUESTION]\n", argv[0]);
    return 2;
  }
  try {
    run(argv[1], argv[2], argc > 3 ? argv[3] : "Why is the sky blue?");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

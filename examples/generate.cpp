// generate MODEL QUESTION: streams a model's answer.

#include <iostream>
#include <strata/strata.hpp>

int main(int count, char** words) try {
  if (count != 3) throw strata::usage_error("usage: generate MODEL.gguf QUESTION");
  const strata::model_text text(words[1]);
  strata::any_engine engine = strata::open_engine(words[1]);
  const strata::chat_message question[] = {{"user", words[2], ""}};
  const auto stops = text.vocabulary().stop_tokens();
  strata::detokenizer letters(text.vocabulary());
  engine.generate(
      {.prompt = text.chat().encode(question),
       .max_new_tokens = 64,
       .stop_tokens = {stops.begin(), stops.end()}},
      [&](strata::token_id token) { return (std::cout << letters.push(token) << std::flush).good(); });
  std::cout << letters.finish() << '\n';
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

// tokenize: prints a text's token ids.

#include <fmt/ranges.h>

#include "common/console.hpp"
#include "output.hpp"
#include "request_flags.hpp"
#include "strata/gguf/model_file.hpp"
#include "strata/hub/resolve.hpp"

namespace strata::app {

void run_tokenize(const arguments& args) {
  const std::string text = prompt_bytes(args);
  const auto model = detail::model_file::open(detail::resolve_model(args.model, progress_bar()));
  const std::vector<token_id> tokens = tokenizer(model.keys()).encode(text);
  if (args.json) {
    print_json({{"tokens", tokens}});
  } else {
    print(fmt::format("{}\n", fmt::join(tokens, ",")));
  }
}

}  // namespace strata::app

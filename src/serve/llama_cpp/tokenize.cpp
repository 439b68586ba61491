// llama.cpp's /tokenize and /detokenize, which also suit vLLM's clients, and vLLM's /tokenizer_info.

#include <nlohmann/json.hpp>

#include "codec/endpoints.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::serve {

/// Takes the text in llama.cpp's "content" or in vLLM's "prompt".
void post_tokenize(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  const tokenizer& vocabulary = builder.card().vocabulary;
  const field text = body["prompt"].otherwise(body["content"]);
  if (text.text().size() > 4 * mib) text.refuse("at most 4 MiB of text");
  std::vector<token_id> ids =
      vocabulary.encode(text.text(), body["parse_special"].flag().value_or(true) ? special_tokens::parse
                                                                                 : special_tokens::as_text);
  if (const auto bos = vocabulary.bos(); body["add_special"].flag().value_or(false) && bos)
    ids.insert(ids.begin(), *bos);
  const bool with_pieces = body["with_pieces"].flag().value_or(false);
  const std::size_t count = ids.size();
  const auto kept = std::make_shared<const std::vector<token_id>>(std::move(ids));
  long_lists lists;
  json tokens = lists.add(count, [kept, with_pieces, vocabulary](std::size_t index) -> json {
    if (!with_pieces) return (*kept)[index];
    json token;
    token["id"] = (*kept)[index];
    // Decoding changes a piece only if it is not whole UTF-8, which a JSON string cannot hold.
    const std::string_view piece = vocabulary.piece((*kept)[index]);
    token["piece"] = vocabulary.decode(std::span(*kept).subspan(index, 1)) == piece
                         ? json(piece)
                         : json(std::vector<unsigned char>(piece.begin(), piece.end()));
    return token;
  });
  out->send(lists.expand(json_response({{"tokens", std::move(tokens)}, {"count", count}})));
}

void post_detokenize(const job_builder& builder, const http_request& request, responder_ref out) {
  const json parsed = request.json();
  const tokenizer& vocabulary = builder.card().vocabulary;
  const field given = field(parsed)["tokens"];
  const std::vector<token_id> ids = given.tokens(vocabulary.size());
  std::size_t bytes = 0;
  for (const token_id id : ids) bytes += vocabulary.piece(id).size();
  if (bytes > 32 * mib) given.refuse("tokens that spell at most 32 MiB");
  const std::string text = vocabulary.decode(ids);
  out->send(json_response({{"content", text}, {"prompt", text}}));
}

void get_tokenizer_info(const job_builder& builder, const http_request& /*request*/, responder_ref out) {
  const model_card& model = builder.card();
  const auto spelling = [&](std::optional<token_id> token) {
    return token ? json(model.vocabulary.piece(*token)) : json();
  };
  out->send(json_response({{"bos_token", spelling(model.vocabulary.bos())},
                           {"eos_token", spelling(model.vocabulary.eos())},
                           {"chat_template", model.chat ? json(model.chat->source()) : json()}}));
}

}  // namespace strata::detail::serve

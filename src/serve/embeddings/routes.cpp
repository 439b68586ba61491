// The routes for embeddings, in OpenAI's and llama.cpp's formats, and for reranking, in Jina's and in that of
// Hugging Face's Text Embeddings Inference (TEI).

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "codec/attachments.hpp"
#include "embeddings/embedder.hpp"

namespace strata::detail::serve {
namespace {

/// Returns the floats' bytes, which are little-endian, as a JSON string of base64.
std::string vector_base64(std::span<const float> values) {
  return '"' + to_base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()}) + '"';
}

/// Returns the fields that precede the list in OpenAI's and Jina's responses.
json list_fields(const std::string& model, int tokens) {
  return {
      {"model", model}, {"object", "list"}, {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
}

http_response response_around(std::string opening, lazy_text items, std::string closing) {
  http_response response{.long_body = std::move(opening)};
  response.long_body.splice(std::move(items));
  response.long_body.append(std::move(closing));
  return response;
}

http_response openai_embeddings(const std::string& model, bool as_base64, embedding_result result) {
  const auto item = [as_base64](std::size_t index, std::span<const float> values) {
    return fmt::format(R"({{"object":"embedding","index":{},"embedding":{}{}}})", index,
                       as_base64 ? vector_base64(values) : vector_text(values),
                       as_base64 ? R"(,"encoding_format":"base64")" : "");
  };
  std::string opening = text_of(list_fields(model, result.tokens));
  opening.pop_back();
  return response_around(opening + R"(,"data":[)", vector_items(std::move(result.vectors), item), "]}");
}

/// llama.cpp's format has room for a vector for each token, so a pooled vector is a list of one.
http_response llama_cpp_embeddings(embedding_result result) {
  const auto item = [](std::size_t index, std::span<const float> values) {
    return fmt::format(R"({{"index":{},"embedding":[{}]}})", index, vector_text(values));
  };
  return response_around("[", vector_items(std::move(result.vectors), item), "]");
}

/// In OpenAI's API, token ids are those of OpenAI's vocabulary, and by default LangChain sends them in place
/// of text, through OpenAI's Python package. They would be other words here. So that package's ids are taken
/// only if they have the BOS or end token, as this model's own inputs do.
void refuse_openai_tokens(const http_request& request, const field& input, const tokenizer& vocabulary) {
  if (request.header("user-agent").find("OpenAI/Python") == std::string_view::npos) return;
  const token_id bos = vocabulary.bos().value_or(-1);
  const auto is_foreign = [&](const json& ids) {
    if (!ids.is_array() || ids.empty() || !ids.front().is_number()) return false;
    return ids.front() != bos &&
           std::ranges::none_of(vocabulary.stop_tokens(), [&](token_id end) { return ids.back() == end; });
  };
  if (is_foreign(input.value()) || (input.is_list() && std::ranges::any_of(input.value(), is_foreign)))
    throw usage_error(
        "input has token ids without this model's BOS or end token, so they seem to be OpenAI's; send text "
        "(in LangChain, set check_embedding_ctx_length=False), or add that token");
}

void post_embeddings(const embedder& model, const http_request& request,
                     const std::shared_ptr<responder>& out) {
  const json parsed = request.json();
  const field body(parsed);
  const bool has_content = body["content"] && !body["input"];
  const embedding_request asked{
      .input = body[has_content ? "content" : "input"],
      .dimensions = body["dimensions"],
      .norm = static_cast<int>(body["embd_normalize"].integer(-1, 1000).value_or(2)),
      .truncates = body["truncate"].flag().value_or(false)};
  const bool as_base64 = body["encoding_format"].choice("float|base64") == 1;
  if (has_content || !request.path.starts_with("/v1/"))
    return model.embed(asked, {request, out, llama_cpp_embeddings});
  refuse_openai_tokens(request, asked.input, model.card().vocabulary);
  model.embed(asked, {request, out, std::bind_front(openai_embeddings, model.card().name, as_base64)});
}

/// How a rerank request wants its answer.
struct ranking_style {
  std::string model;
  std::size_t top_n;
  bool is_tei;
  std::vector<std::string> texts{};  ///< The documents, if they are to be sent back.
};

http_response ranking_response(const ranking_style& style, const rerank_result& result) {
  std::vector<std::size_t> order(result.scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t index) { return result.scores[index]; });
  order.resize(std::min(order.size(), style.top_n));
  json ranked = json::array();
  for (const std::size_t index : order) {
    ranked.push_back({{"index", index}, {style.is_tei ? "score" : "relevance_score", result.scores[index]}});
    if (!style.texts.empty()) ranked.back()["text"] = style.texts[index];
  }
  if (style.is_tei) return json_response(ranked);
  json whole = list_fields(style.model, result.tokens);
  whole["results"] = std::move(ranked);
  return json_response(whole);
}

void post_rerank(const embedder& model, const http_request& request, const std::shared_ptr<responder>& out) {
  const json parsed = request.json();
  const field body(parsed);
  ranking_style style{.model = model.card().name,
                      .top_n = static_cast<std::size_t>(body["top_n"].integer(0).value_or(INT32_MAX)),
                      .is_tei = static_cast<bool>(body["texts"])};
  const field documents = body[style.is_tei && !body["documents"] ? "texts" : "documents"];
  if (style.is_tei && body["return_text"].flag().value_or(false))
    for (const field& item : documents.items()) style.texts.push_back(rerank_text(item));
  model.rerank(body["query"], documents, {request, out, std::bind_front(ranking_response, std::move(style))});
}

}  // namespace

route_table embedding_routes(const embedder& model) {
  route_table routes;
  for (const char* path : {"/v1/embeddings", "/embeddings", "/embedding"})
    routes.push_back({"POST", path, std::bind_front(post_embeddings, model)});
  for (const char* path : {"/v1/rerank", "/v1/reranking", "/rerank", "/reranking"})
    routes.push_back({"POST", path, std::bind_front(post_rerank, model)});
  return routes;
}

}  // namespace strata::detail::serve

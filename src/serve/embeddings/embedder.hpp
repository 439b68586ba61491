#pragma once

// Embeds texts and scores documents for any API's codec.

#include "embeddings/embedding_format.hpp"
#include "strata/serve/field.hpp"
#include "strata/serve/http/handler.hpp"
#include "strata/serve/served_model.hpp"

namespace strata::detail::serve {

struct embedding_request {
  field input;         ///< A string, a list of tokens, or a list of either.
  field dimensions{};  ///< If given, each vector is cut to this length before it is normalised.
  /// As llama.cpp's `embd_normalize`: -1 for none, 0 for a greatest magnitude of 32,760, or p for the p-norm.
  int norm = 2;
  /// Whether an input that exceeds the context is cut short instead of refused. Unset on a route that has no
  /// such field, so that the refusal does not advise it.
  std::optional<bool> truncates{};
};

struct embedding_result {
  std::vector<std::vector<float>> vectors;  ///< One for each input.
  int tokens = 0;
};

struct rerank_result {
  std::vector<double> scores;  ///< One for each document.
  int tokens = 0;
};

/// Where a request's answer goes. `answer` is called on the engine's thread, so it must be quick.
template <class Result>
struct embedding_client {
  const http_request& request;
  std::shared_ptr<responder> out;
  std::function<http_response(Result)> answer;
  http_response (*shape_error)(const http_error&) = plain_error;
  std::string remark{};  ///< See `request_label::remark`.
};

/// Turns a request into one job, and answers when that has finished. A bad request is thrown as `usage_error`
/// or `http_error`. Copies share their state, and any thread may call them.
class embedder {
 public:
  /// `model` must outlive this and its copies. `description` need not.
  embedder(served_model& model, const model_description& description);

  const model_card& card() const { return model_->card(); }

  void embed(const embedding_request& asked, embedding_client<embedding_result> client) const;
  /// `query` is a string and `documents` a list of them. An object with a "text" may stand for any of them.
  void rerank(const field& query, const field& documents, embedding_client<rerank_result> client) const;

 private:
  [[noreturn]] void refuse_model(std::string_view use) const;
  void refuse_if_huge(std::string_view text, bool could_truncate) const;
  embedding_input tokens_of(const field& input, std::optional<bool> may_truncate) const;

  served_model* model_;
  std::shared_ptr<const embedding_format> format_;
};

/// Returns the text of a reranker's query or document.
const std::string& rerank_text(const field& item);

/// Returns the items of a JSON list, without its brackets, as text that is produced while it is sent. `item`
/// gets an index and a vector.
lazy_text vector_items(std::vector<std::vector<float>> vectors,
                       std::function<std::string(std::size_t, std::span<const float>)> item);
/// Returns a vector as a JSON list, with the fewest digits that identify each float.
std::string vector_text(std::span<const float> values);

/// POST /v1/embeddings and /v1/rerank, and llama.cpp's other names for them. `openapi.json` here describes
/// them.
route_table embedding_routes(const embedder& model);

}  // namespace strata::detail::serve

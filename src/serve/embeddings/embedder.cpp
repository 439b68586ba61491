#include "embeddings/embedder.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "codec/job_builder.hpp"
#include "strata/chat/excerpt.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"

namespace strata::detail::serve {
namespace {

// LangChain's client for Ollama sends a whole corpus in one request, so these limits are generous.
constexpr std::size_t most_embedded_texts = 1 << 16;
constexpr std::size_t most_embedded_tokens = 1 << 23;
/// In all the vectors of a request, which are held until the last is ready.
constexpr std::size_t most_embedded_values = 1 << 26;

std::vector<field> inputs_in(const field& list, std::size_t values_each) {
  const std::size_t most = std::min(most_embedded_texts, most_embedded_values / values_each);
  if (!list.is_list() || list.value().empty() || list.value().size() > most)
    list.refuse(fmt::format("a list of 1 to {} items", most));
  return list.items();
}

void normalise_vector(std::vector<float>& values, int norm) {
  constexpr double greatest_int16 = 32760;
  if (norm < 0) return;
  double greatest = 0, sum = 0;
  for (const double value : values) greatest = std::max(greatest, std::abs(value));
  if (greatest == 0) return;
  for (const double value : values) sum += std::pow(std::abs(value) / greatest, norm);
  const double size = norm == 0 ? greatest / greatest_int16 : greatest * std::pow(sum, 1.0 / norm);
  for (float& value : values) value = static_cast<float>(value / size);
}

[[noreturn]] void refuse_long_input(std::int64_t tokens, int context, bool could_truncate) {
  refuse_length(tokens, context,
                could_truncate ? fmt::format("split it, raise {}, or set truncate to true to lose its end",
                                             option_name("max_context"))
                               : "");
}

/// Gathers a request's inputs into a job, and then its results into the response.
template <class Result>
class embedding_job final : public job_listener {
 public:
  embedding_job(served_model& model, embedding_client<Result> client)
      : model_(model),
        label_{.route = client.request.path,
               .client = std::string(client.request.header("user-agent")),
               .remark = std::move(client.remark),
               .key = client.request.key},
        out_(std::move(client.out)),
        answer_(std::move(client.answer)),
        shape_error_(client.shape_error) {}

  void add(const std::vector<token_id>& tokens, const field& given, bool could_truncate) {
    if (tokens.empty()) given.refuse("some text or tokens");
    if (std::ssize(tokens) > model_.card().context)
      refuse_long_input(std::ssize(tokens), model_.card().context, could_truncate);
    if (!tokens_.empty() && tokens_.size() + tokens.size() > most_embedded_tokens)
      fail<usage_error>("the inputs have more than {} tokens in all; send them in several requests",
                        most_embedded_tokens);
    tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
    lengths_.push_back(static_cast<int>(tokens.size()));
  }

  /// Adds to the request's line in the log.
  void remark(const std::string& text) { label_.remark += (label_.remark.empty() ? "" : "; ") + text; }

  /// `take` adds each input's pooled vector to the result.
  static void submit(const std::shared_ptr<embedding_job>& self,
                     std::function<void(Result&, std::vector<float>)> take) {
    self->result_.tokens = static_cast<int>(self->tokens_.size());
    job work{.request = {.prompt = std::move(self->tokens_), .max_new_tokens = 0},
             .listener = self,
             .keeps = false,
             .owner = {.key = self->label_.key}};
    work.embedding = {std::move(self->lengths_), [self, add_to = std::move(take)](std::vector<float> pooled) {
                        add_to(self->result_, std::move(pooled));
                      }};
    self->out_->when_client_leaves([cancelled = work.cancelled] { *cancelled = true; });
    self->model_.submit(std::move(work), self->label_);
  }

  bool on_token(const scored_token& /*chosen*/, std::span<const scored_token> /*best*/) override {
    return false;
  }

  void on_finish(const generation& ended) override {
    try {
      if (ended.finish == finish_reason::cancelled)
        throw http_error(503, "the request was cancelled; send it again");
      out_->send(answer_(std::move(result_)));
    } catch (const std::exception&) {
      on_failure(std::current_exception());
    }
  }

  void on_failure(const std::exception_ptr& problem) override {
    out_->send(shape_error_(http_error::from(problem)));
  }

 private:
  served_model& model_;
  request_label label_;
  std::shared_ptr<responder> out_;
  std::function<http_response(Result)> answer_;
  http_response (*shape_error_)(const http_error&);
  std::vector<token_id> tokens_;
  std::vector<int> lengths_;
  Result result_;
};

}  // namespace

embedder::embedder(served_model& model, const model_description& description)
    : model_(&model), format_(std::make_shared<embedding_format>(description, model.card().vocabulary)) {}

void embedder::refuse_model(std::string_view use) const {
  std::string_view reason = "its file has no pooling type";
  if (format_->embeds()) reason = "it is an embedding model";
  if (format_->pooling() == pooling_type::rank)
    reason = format_->reranks() ? "it is a reranker" : "its file has no classifier";
  fail<usage_error>("{} cannot do that, since {}; use {}", card().name, reason, use);
}

void embedder::refuse_if_huge(std::string_view text, bool could_truncate) const {
  if (const auto estimate = chat::tokens_beyond(card().context, text, card().vocabulary))
    refuse_long_input(*estimate, card().context, could_truncate);
}

embedding_input embedder::tokens_of(const field& input, std::optional<bool> may_truncate) const {
  const bool truncates = may_truncate.value_or(false);
  const int context = card().context;
  if (input.is_text()) {
    if (!truncates) refuse_if_huge(input.text(), may_truncate.has_value());
    return format_->text_tokens(input.text(), truncates ? std::optional(context) : std::nullopt);
  }
  if (!input.is_list()) input.refuse("some text or tokens");
  std::vector<token_id> tokens = input.tokens(card().vocabulary.size());
  const bool is_truncated = truncates && std::ssize(tokens) > context;
  if (is_truncated) tokens.resize(context);
  return {std::move(tokens), is_truncated};
}

void embedder::embed(const embedding_request& asked, embedding_client<embedding_result> client) const {
  if (!format_->embeds()) refuse_model("an embedding model, such as Qwen3-Embedding");
  const std::int64_t dimensions =
      asked.dimensions.integer(1, format_->dimensions()).value_or(format_->dimensions());
  const field& input = asked.input;
  const bool several = input.is_list() && (input.value().empty() || !input.value().front().is_number());
  const auto work = std::make_shared<embedding_job<embedding_result>>(*model_, std::move(client));
  int truncated = 0;
  for (const field& item : several ? inputs_in(input, format_->dimensions()) : std::vector{input}) {
    const auto [tokens, is_truncated] = tokens_of(item, asked.truncates);
    work->add(tokens, item, asked.truncates.has_value());
    truncated += is_truncated ? 1 : 0;
  }
  if (truncated > 0)
    work->remark(fmt::format("{} truncated to {} tokens", format_count(truncated, "input"), card().context));
  embedding_job<embedding_result>::submit(
      work, [dimensions, norm = asked.norm](embedding_result& result, std::vector<float> pooled) {
        pooled.resize(dimensions);
        normalise_vector(pooled, norm);
        result.vectors.push_back(std::move(pooled));
      });
}

void embedder::rerank(const field& query, const field& documents,
                      embedding_client<rerank_result> client) const {
  if (!format_->reranks()) refuse_model("a reranker, such as Qwen3-Reranker");
  const std::string& question = rerank_text(query);
  refuse_if_huge(question, false);
  const auto work = std::make_shared<embedding_job<rerank_result>>(*model_, std::move(client));
  for (const field& item : inputs_in(documents, 1)) {
    const std::string& document = rerank_text(item);
    refuse_if_huge(document, false);
    work->add(format_->pair_tokens(question, document), item, false);
  }
  embedding_job<rerank_result>::submit(
      work, [kept = format_](rerank_result& result, const std::vector<float>& pooled) {
        const double score = kept->relevance(pooled);
        if (!std::isfinite(score))
          fail("the model's score is not a number; its file is damaged, so fetch it again");
        result.scores.push_back(score);
      });
}

const std::string& rerank_text(const field& item) { return (item.is_object() ? item["text"] : item).text(); }

lazy_text vector_items(std::vector<std::vector<float>> vectors,
                       std::function<std::string(std::size_t, std::span<const float>)> item) {
  lazy_text text;
  text.append([all = std::make_shared<const std::vector<std::vector<float>>>(std::move(vectors)),
               spell = std::move(item), next = std::size_t{0}]() mutable {
    if (next == all->size()) return std::string();
    const std::size_t index = next++;
    return (index == 0 ? "" : ",") + spell(index, (*all)[index]);
  });
  return text;
}

std::string vector_text(std::span<const float> values) {
  std::string text = "[";
  for (const float value : values)
    fmt::format_to(std::back_inserter(text), "{}{}", text.size() > 1 ? "," : "", value);
  return text + ']';
}

}  // namespace strata::detail::serve

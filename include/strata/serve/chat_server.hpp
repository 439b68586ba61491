#pragma once

// Serves many chat requests at once from one loaded model, inside the calling process. Link `strata::serve`.

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "strata/chat/message.hpp"
#include "strata/core/error.hpp"
#include "strata/core/log.hpp"
#include "strata/generation.hpp"
#include "strata/options.hpp"

namespace strata {

struct chat_server_options {
  /// `engine.batch` is the number of requests that decode together. Here it defaults to 0, which lets the
  /// engine choose.
  engine_options engine{.batch = 0};
  int max_queue = 1024;       ///< How many more requests may wait for a place in the batch.
  std::string chat_template;  ///< The path of a Jinja template to use instead of the model's own.
  /// Receives warnings and a line for each request. It may be called from several threads at once.
  log_callback log;
};

struct chat_request {
  /// The whole conversation. The prefix cache skips the part that an earlier request has already prefilled.
  std::vector<chat::message> messages;
  std::vector<chat::tool> tools;
  int max_tokens = 0;  ///< The longest reply. 0 allows the rest of the context.
  std::optional<double>
      temperature;  ///< 0 is greedy. Unset: the sampling that the model's publisher advises.
  /// Any other fields of a /v1/chat/completions request, as a JSON object: for example
  /// {"seed": 1, "stop": "END", "tool_choice": "required"}. The members above take precedence when they are
  /// set. There is always one reply, without log probabilities.
  std::string extra_fields = "{}";
  /// These receive the answer and the model's thinking piece by piece, on the engine's thread. They must not
  /// block or wait for a reply. An exception from them fails this request alone.
  std::function<void(std::string_view)> on_text, on_reasoning;
};

struct chat_reply {
  /// The assistant's turn, with only complete tool calls. Append it to the conversation unchanged, followed
  /// by a `role::tool` message for each call.
  chat::message message;
  /// `stop` also covers a stop string and a turn that ends with tool calls.
  finish_reason finish = finish_reason::stop;
  int tokens = 0;              ///< Generated tokens, including the thinking. 0 if the request was cancelled.
  generation_timings timings;  ///< All zero if the request was cancelled.
};

/// A loaded model with a queue of requests. It has the continuous batching, the prefix cache (in RAM only)
/// and the tool-call parsing of strata-server, and opens no port. Any thread may call `submit`.
class chat_server {
 public:
  /// Loads the model, and throws `error` if it cannot. `model` is a GGUF file, a folder of GGUF shards or
  /// safetensors, or hf:OWNER/REPO[:QUANT], which is downloaded unless Hugging Face's cache has it.
  explicit chat_server(std::string_view model, chat_server_options options = {});
  /// Unfinished requests fail with an `error`. Do not destroy the server from one of its callbacks.
  ~chat_server();

  /// Queues a request, and returns without waiting for the model. Throws `usage_error` for a request that is
  /// invalid or too long for the context, and `error` if the queue is full. A later failure is thrown by the
  /// future.
  ///
  /// Requesting a stop on `cancel` ends the reply early: it then has the text so far, and
  /// `finish_reason::cancelled`. Dropping the future does not cancel the request.
  std::future<chat_reply> submit(chat_request request, const std::stop_token& cancel = {});

 private:
  struct state;

  std::unique_ptr<state> state_;
};

}  // namespace strata

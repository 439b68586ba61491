#pragma once

#include <nlohmann/json.hpp>

#include "codec/parsed_request.hpp"
#include "server_parts.hpp"
#include "strata/core/stopwatch.hpp"

namespace strata::detail::serve::ollama {

/// A request to one of Ollama's inference routes. It separates Ollama's own fields from those that every API
/// takes, and keeps a list of what is not obeyed. The arguments must outlive it.
class request_body {
 public:
  request_body(const server_parts& parts, const http_request& request);

  const stopwatch since_arrival;

  /// One of Ollama's own fields, such as "messages".
  field operator[](std::string_view name) const { return field(own_)[name]; }
  /// The other fields, with `options` and `stream` under the names and defaults that `job_builder` expects.
  field common() const { return field(common_); }
  /// The name that the response repeats: the client's, or else the model's own.
  const std::string& model() const { return model_; }

  /// Whether `keep_alive` is zero.
  bool asks_to_unload() const { return asks_to_unload_; }
  /// Whether it is zero, and the client may unload a model.
  bool unloads() const { return unloads_; }

  /// Reads what /api/chat and /api/generate share: thinking, the format, stop strings and log probabilities.
  parsed_request parse() const;

  void ignore(std::string_view name);
  /// Returns `earlier`, a remark for the log, with the names of what was ignored added.
  std::string remark(std::string earlier = {}) const;

 private:
  void read_options(int context);

  const http_request& request_;
  json common_, own_ = json::object();
  std::string model_;
  std::vector<std::string> ignored_;
  bool asks_to_unload_ = false, unloads_ = false;
};

/// Adds the `messages` and `tools` of /api/chat.
void read_conversation(parsed_request& asked, const request_body& body);

/// A message that has its `images`, and then its text.
chat::message message_with_images(parsed_request& asked, chat::role from, const field& text,
                                  const field& images);

}  // namespace strata::detail::serve::ollama

#pragma once

#include <map>

#include "codec/ownership.hpp"
#include "strata/chat/conversation.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail::serve {

/// What a codec makes of a request, with the pieces that the APIs have in common.
class parsed_request {
 public:
  /// Reads the fields that every API takes. `body` must outlive it.
  parsed_request(const http_request& request, const field& body);

  conversation_owner owner;
  /// The labels of the stored responses that the conversation includes: deleting one deletes it too.
  std::vector<std::uint64_t> included;
  chat::conversation talk;
  reply_rules rules;  ///< Its tools, choice of tool, answer and stop strings.
  /// Where the API has a place of its own for these, they outrank the common settings.
  std::optional<bool> thinking;
  field effort, thinking_budget;
  std::optional<int> log_probabilities;

  /// Of a name, the first counts. One that is not `listed` is shown only where a message refers to it.
  void add_tool(chat::tool offered, bool strict, bool listed = true);
  /// From an object with a name, a description, and a schema under `schema_key`.
  static chat::tool tool_in(const field& definition, std::string_view schema_key);

  /// Anthropic's `system`: a string, or a list of parts.
  void add_system(const field& system);

  /// A string, or a list of parts. An image, or a file that is not text, leaves a note, and a part of an
  /// unknown type nothing.
  std::string text_in(const field& content);
  void append_part(std::string& text, const field& part);

  /// OpenAI's "none", "auto" or "required".
  void choose_policy(const field& mode);
  void choose_tool(std::string name);
  void allow_only(const std::vector<std::string>& names);

  /// The "type" of `format` is "text", "json_object" or "json_schema", and `details` holds "schema" and
  /// "strict". Unless that asks for JSON, llama.cpp's "json_schema" in `body` may.
  void set_answer_format(const field& body, const field& format, const field& details);

  /// Counts something that the model will not see.
  void omit(std::string_view what) { ++omissions_[what]; }
  /// For the log: "2 images omitted; ignored mirostat".
  std::string remark() const;

 private:
  void read_thinking(const field& body);
  void append_document(std::string& text, const field& part);
  void append_file(std::string& text, const field& data);
  std::string refer_to(const std::string& name);

  /// By tool: its definition, until the model has been shown it.
  std::map<std::string, std::string> unseen_;
  std::map<std::string_view, int> omissions_;
  std::string ignored_;
};

chat::role role_in(const field& role);

/// Of a tool or its namespace. Refuses one that a call's markup could not carry.
const std::string& tool_name_in(const field& name);

/// A string or a list of them.
std::vector<std::string> stop_strings_in(const field& stop);

/// A call's arguments, which some clients send as an object and not as a string.
std::string arguments_in(const field& arguments);

}  // namespace strata::detail::serve

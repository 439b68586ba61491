#pragma once

#include <map>
#include <set>

#include "codec/ownership.hpp"
#include "strata/serve/thinking.hpp"

namespace strata::detail::serve {

/// A request in a form that belongs to no one API. Each codec fills one in, with the help of the member
/// functions, which parse the pieces that the APIs have in common.
class parsed_request {
 public:
  /// Reads the fields that every API takes. `body` must outlive it.
  parsed_request(const http_request& request, const field& body);

  conversation_owner owner;
  /// The labels of the stored responses that this conversation includes. Deleting one of those responses also
  /// deletes this conversation from the caches.
  std::vector<std::uint64_t> included;
  chat::conversation talk;
  reply_rules rules;  ///< The callable tools, the tool choice, the answer's format and the stop strings.
  thinking_controls thinking;
  std::optional<int> log_probabilities;
  /// Whether the prompt's tokens get log probabilities too.
  bool scores_prompt = false;
  /// Whether the prompt is only prefilled, whatever `max_tokens` is.
  bool prefills_only = false;

  /// Adds a tool, unless there is one of that name already. A tool that is not `listed` stays out of the
  /// prompt until a message refers to it.
  void add_tool(chat::tool offered, bool strict, bool listed = true, std::optional<input_grammar> input = {});
  /// Leaves out a tool that the API's owner would run, such as a web search. A tool choice that only such a
  /// tool could meet lets the model answer as it likes.
  void omit_hosted_tool(const field& definition);
  /// Parses a tool from an object with a name, a description, and a schema under `schema_key`.
  static chat::tool tool_in(const field& definition, std::string_view schema_key);

  /// Adds system messages from Anthropic's `system` field, which is a string or a list of parts.
  void add_system(const field& system);

  /// A message with this content, which is a string or a list of parts. A binary file, or a picture in an
  /// assistant's message, is replaced by a note such as "[file omitted]". A part of an unknown type is
  /// skipped.
  chat::message message_with(chat::role from, const field& content);
  void append_content(chat::message& turn, const field& content);
  void append_part(chat::message& turn, const field& part);
  /// Reads what a message has besides its content and its calls: its name, a refusal and its thinking.
  void read_details(chat::message& turn, const field& given);
  /// Appends the picture whose file `read` finds in `given`. If that throws, `settle_pictures` reports it.
  void append_picture(chat::message& turn, const field& given, std::string (*read)(const field&));

  /// Call it once all the messages are there. For a model that sees, it throws if a picture was not given as
  /// a file. For any other, it replaces the pictures by notes, whatever they were.
  void settle_pictures(bool model_sees);

  /// Sets the tool choice from OpenAI's "none", "auto" or "required", or Anthropic's "any".
  void choose_policy(const field& mode);
  void choose_tool(std::string name);
  void allow_only(const std::vector<std::string>& names);

  /// Sets up structured output. The "type" of `format` is "text", "json_object" or "json_schema", and
  /// `details` holds "schema" and "strict". If `format` does not ask for JSON, llama.cpp's "json_schema" in
  /// `body` is used. A schema is strict unless "strict" is false.
  void set_answer_format(const field& body, const field& format, const field& details);
  /// The same, except that OpenAI defines a "json_schema" without "strict" as not strict.
  void set_openai_answer_format(const field& body, const field& format, const field& details);

  /// Counts, for the log, a part of the request that the model will not see.
  void omit(std::string_view what) { ++omissions_[what]; }
  /// For the log: "2 images omitted; ignored mirostat".
  std::string remark() const;

 private:
  void drop_hosted_choice();
  void show_schema(const json_schema& schema);
  void append_thinking(chat::message& turn, const field& given);
  void append_document(chat::message& turn, const field& part);
  void append_file(chat::message& turn, const field& data);
  std::string refer_to(const std::string& name);

  /// A deferred tool is left out of the prompt until a tool search finds it. This maps each tool's name to
  /// its definition while it is still left out, and otherwise to an empty string.
  std::map<std::string, std::string> unseen_;
  std::set<std::string> hosted_;  ///< The names of the hosted tools.
  std::map<std::string_view, int> omissions_;
  std::string ignored_;
  std::string picture_problem_;  ///< Why the first picture that has no file has none.
  bool is_blind_to_pictures_ = false;
};

chat::role role_in(const field& role);

/// Whether a last message from the assistant is to be continued. It is `usual` unless the request says.
bool continues_in(const field& body, bool usual = true);

/// Reads the name of a tool or a namespace. Refuses a name that would break the markup of a tool call.
const std::string& tool_name_in(const field& name);

/// Reads a single stop string or a list of them.
std::vector<std::string> stop_strings_in(const field& stop);

/// A tool call's arguments as JSON text. Some clients send them as an object instead of a string.
std::string arguments_in(const field& arguments);

}  // namespace strata::detail::serve

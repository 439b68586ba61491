// OpenAI's Responses API, with stored responses that later requests can continue.

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "codec/endpoints.hpp"
#include "openai/custom_tools.hpp"
#include "openai/input_items.hpp"
#include "openai/log_probabilities.hpp"
#include "openai/responses_input.hpp"
#include "strata/core/strings.hpp"
#include "strata/text/ordered_json.hpp"

// The response store has these entries:
// - RESPONSE_ID: the response;
// - RESPONSE_ID/input: the input items of its request;
// - RESPONSE_ID/conversations: the labels of the conversations that it belongs to;
// - ITEM_ID: one output item.

namespace strata::detail::serve {
namespace {

constexpr std::string_view response_prefix = "resp_";

/// The part of the response store that belongs to one API key.
struct own_responses {
  response_store all;
  std::string key;

  std::optional<json> find(const std::string& name) const {
    const chat::reply_cache::note note = all->find(key + name);
    if (!note) return std::nullopt;
    return parse_ordered_json(*note);
  }

  std::optional<json> find_response(const std::string& id) const {
    return id.starts_with(response_prefix) && id.find('/') == std::string::npos ? find(id) : std::nullopt;
  }
};

/// Builds an output item's id. The id embeds the response's id and the conversation's tag, if any, so that a
/// resent item identifies both even after a restart.
std::string item_id(std::string_view prefix, std::string_view response_id, std::size_t index,
                    std::optional<std::uint64_t> tag) {
  return fmt::format("{}{}_{}{}", prefix, response_id.substr(response_prefix.size()), index,
                     tag ? fmt::format("_{:016x}", *tag) : "");
}

/// Turns a conversation's label into the tag that clients see, and back, by XOR with a value that depends on
/// the API key. Under another key, the tag maps to no conversation.
std::uint64_t masked(std::uint64_t value, const std::string& key, std::string_view response_id) {
  return value ^ label_for(key, response_id);
}

/// The id of the response that an item came from. Empty if `id` is not of the form that `item_id` makes.
std::string response_of_item(std::string_view id) {
  take_until(id, '_');
  const std::string_view digits = take_until(id, '_');
  return id.empty() ? "" : fmt::format("{}{}", response_prefix, digits);
}

/// The label of the conversation whose tag is embedded in an item's id, if there is one.
std::optional<std::uint64_t> conversation_of_item(std::string_view id, const std::string& key) {
  const std::string response = response_of_item(id);
  for (int part = 0; part < 3; ++part) take_until(id, '_');
  std::uint64_t tag = 0;
  if (id.size() != 16 ||
      std::from_chars(id.data(), id.data() + id.size(), tag, 16).ptr != id.data() + id.size())
    return std::nullopt;
  return masked(tag, key, response);
}

std::string not_stored(const std::string& id) {
  return fmt::format("{:.80} is not stored, or no longer; send the whole conversation as input", id);
}

/// Follows the chain of `previous_response_id` back from `id`, and returns each response's input and output
/// lists, oldest first. Adds the responses' ids to `sources`.
std::vector<json> history_before(const own_responses& stored, std::string id,
                                 std::set<std::string>& sources) {
  std::vector<json> lists;
  while (!id.empty()) {
    std::optional<json> response = stored.find_response(id), input = stored.find(id + "/input");
    if (!response || !input) throw http_error(400, not_stored(id), "previous_response_not_found");
    sources.insert(id);
    id = field(*response)["previous_response_id"].text_or("");
    lists.push_back(std::move((*response)["output"]));
    lists.push_back(std::move(*input));
  }
  std::reverse(lists.begin(), lists.end());
  return lists;
}

/// The request's input as a list of items, with each item reference replaced by the stored item.
json input_in(const field& input, const own_responses& stored) {
  if (input.is_text()) return json::array({{{"role", "user"}, {"content", input.text()}}});
  json items = json::array();
  std::set<std::string> referred;
  for (const field& item : input.items()) {
    if (!item["type"].is("item_reference") && (item["type"] || item["role"] || !item["id"])) {
      items.push_back(item.value());
    } else if (const std::string id = item["id"].text(); referred.insert(id).second) {
      std::optional<json> found = stored.find(id);
      if (!found || response_of_item(id).empty()) throw http_error(400, not_stored(id));
      items.push_back(std::move(*found));
    }
  }
  return items;
}

/// Labels the request so that its cache entries are also deleted when any response in `sources`, any
/// conversation of those responses, or any of `conversations` is deleted. The label of its own conversation
/// stays first.
void inherit_labels(parsed_request& asked, const own_responses& stored, const std::set<std::string>& sources,
                    std::set<std::uint64_t> conversations) {
  for (const std::string& id : sources) {
    asked.included.push_back(label_for(stored.key, id));
    if (const std::optional<json> labels = stored.find(id + "/conversations"))
      for (const json& label : *labels) conversations.insert(label.get<std::uint64_t>());
  }
  for (const std::uint64_t own : asked.owner.labels) conversations.erase(own);
  asked.owner.labels.insert(asked.owner.labels.end(), conversations.begin(), conversations.end());
}

/// Whether the model should continue the last input item. An item whose status is "completed" is a finished
/// reply that the client has resent, so a new reply follows it.
bool ends_unfinished(const json& input) {
  return !input.empty() && !field(input.back())["status"].is("completed");
}

/// Parses a request, with the stored responses that it continues. Returns its tools and its own input items.
std::pair<tool_identities, json> read_conversation(parsed_request& asked, const own_responses& stored,
                                                   const field& body) {
  tool_identities tools = read_response_request(asked, body);
  std::set<std::string> sources;
  std::set<std::uint64_t> conversations;
  std::vector<json> lists = history_before(stored, body["previous_response_id"].text_or(""), sources);
  lists.push_back(input_in(body["input"], stored));
  for (const json& list : lists) {
    for (const field& item : field(list, "input").items()) {
      read_response_item(asked, tools, item);
      if (!item["id"].is_text()) continue;
      sources.insert(response_of_item(item["id"].text()));
      if (const auto label = conversation_of_item(item["id"].text(), stored.key))
        conversations.insert(*label);
    }
  }
  sources.erase("");
  inherit_labels(asked, stored, sources, std::move(conversations));
  asked.talk.continues = continues_in(body, ends_unfinished(lists.back()));
  read_response_tool_choice(asked, body["tool_choice"]);
  return {std::move(tools), std::move(lists.back())};
}

/// The items that the model saw for the stored response `id`, oldest first. They include the earlier
/// responses' items, back to the first response that is no longer stored.
std::vector<json> items_before(const own_responses& stored, const std::string& id) {
  std::vector<json> items;
  std::set<std::string> ids;
  for (std::string at = id; !at.empty();) {
    std::optional<json> response = stored.find_response(at), list = stored.find(at + "/input");
    if (!response || !list) {
      if (at == id) throw http_error(404, not_stored(id));
      break;
    }
    if (at != id)
      for (json& item : (*response)["output"]) list->push_back(std::move(item));
    for (std::size_t index = list->size(); index-- > 0;) {
      // Pages are found by id, so no two items may share one.
      const std::string spare = item_id("item_", at, index, std::nullopt);
      json& item = items.emplace_back(full_item(std::move((*list)[index]), spare));
      if (!ids.insert(item["id"].get<std::string>()).second) item["id"] = spare;
    }
    at = field(*response)["previous_response_id"].text_or("");
  }
  std::reverse(items.begin(), items.end());
  return items;
}

/// The initial response object for a request, with no output yet.
json response_to(const field& body, const std::string& model) {
  json response{{"id", new_id(response_prefix)},
                {"object", "response"},
                {"created_at", unix_time()},
                {"status", "in_progress"},
                {"model", model},
                {"output", json::array()},
                {"parallel_tool_calls", body["parallel_tool_calls"].flag().value_or(true)},
                {"store", body["store"].flag().value_or(true)},
                {"tool_choice", body["tool_choice"] ? body["tool_choice"].value() : json("auto")},
                {"tools", body["tools"] ? body["tools"].value() : json::array()}};
  for (const char* name : {"error", "incomplete_details", "usage"}) response[name] = nullptr;
  for (const char* name : {"instructions", "max_output_tokens", "metadata", "previous_response_id",
                           "reasoning", "temperature", "text", "top_logprobs", "top_p"})
    response[name] = body[name].value();
  if (!body["reasoning"].is_object()) response["reasoning"] = nullptr;
  return response;
}

json usage_of(const reply& done) {
  json usage{{"input_tokens", done.reuse.prompt_tokens},
             {"output_tokens", done.tokens},
             {"total_tokens", done.reuse.prompt_tokens + done.tokens}};
  usage["input_tokens_details"] = {{"cached_tokens", done.reuse.reused}, {"cache_write_tokens", 0}};
  usage["output_tokens_details"]["reasoning_tokens"] = done.thinking_tokens;
  return usage;
}

/// Thinking is sent as a reasoning summary, because that is the form that clients display and send back.
json content_of(const reply_part& part, json scores = json::array()) {
  if (part.what == reply_part::kind::thinking) return {{"type", "summary_text"}, {"text", part.text}};
  return {{"type", "output_text"},
          {"text", part.text},
          {"annotations", json::array()},
          {"logprobs", std::move(scores)}};
}

class response_codec final : public reply_codec {
 public:
  response_codec(json response, tool_identities tools, own_responses stored, const parsed_request& asked,
                 const json& input, const tokenizer& vocabulary)
      : response_(std::move(response)),
        tools_(std::move(tools)),
        vocabulary_(vocabulary),
        stored_(std::move(stored)),
        kept_{asked.owner.labels},
        input_(response_["store"] == true ? text_of(input) : "") {}

  bool streams_arguments(const reply_part& call) const override { return !identity_of(call).is_custom; }

  http_response whole(std::span<const reply> replies) override {
    for (const reply_part& part : replies.front().parts)
      response_["output"].push_back(item_of(part, content_of(part, scores_of(replies.front(), part, 0))));
    complete(replies.front());
    return json_response(response_);
  }

  std::string opening(std::span<const reply> /*replies*/) override {
    const std::string created = response_event("created");
    return created + response_event("in_progress");
  }

  std::string keep_alive() override { return numbered("keepalive", json::object()); }

  std::string part_begun(const reply& so_far) override {
    const reply_part& part = so_far.parts.back();
    response_["output"].push_back(item_of(part, nullptr));
    std::string events = item_event("output_item.added");
    if (part.what == reply_part::kind::thinking)
      events += part_event(part, "reasoning_summary_part.added", "part", content_of(part));
    if (part.what == reply_part::kind::text)
      events += part_event(part, "content_part.added", "part", content_of(part));
    return events;
  }

  std::string part_grew(const reply& so_far, const std::string& more) override {
    const reply_part& part = so_far.parts.back();
    if (part.what == reply_part::kind::thinking)
      return part_event(part, "reasoning_summary_text.delta", "delta", more);
    if (part.what == reply_part::kind::text)
      return part_event(part, "output_text.delta", "delta", more,
                        scores_of(so_far, part, std::exchange(scores_sent_, part.end_score)));
    return identity_of(part).is_custom ? ""
                                       : part_event(part, "function_call_arguments.delta", "delta", more);
  }

  std::string part_ended(const reply& so_far) override {
    const reply_part& part = so_far.parts.back();
    json& item = response_["output"].back();
    const json scores = scores_of(so_far, part, 0), content = content_of(part, scores);
    item = item_of(part, content, item["id"]);
    std::string events;
    if (part.what == reply_part::kind::thinking) {
      events += part_event(part, "reasoning_summary_text.done", "text", part.text);
      events += part_event(part, "reasoning_summary_part.done", "part", content);
    } else if (part.what == reply_part::kind::text) {
      events += part_event(part, "output_text.done", "text", part.text, scores);
      events += part_event(part, "content_part.done", "part", content);
    } else if (identity_of(part).is_custom) {
      events += part_event(part, "custom_tool_call_input.delta", "delta", item["input"]);
      events += part_event(part, "custom_tool_call_input.done", "input", item["input"]);
    } else {
      events += part_event(part, "function_call_arguments.done", "arguments", part.text);
    }
    return events + item_event("output_item.done");
  }

  std::string closing(std::span<const reply> replies) override {
    complete(replies.front());
    return response_event(response_["status"].get<std::string>());
  }

  std::string failure(const http_error& problem) override {
    response_["status"] = "failed";
    response_["error"] = {{"code", problem.code().empty() ? "server_error" : problem.code()},
                          {"message", problem.what()}};
    return response_event("failed");
  }

 private:
  /// A tool name that the model invented is passed on unchanged, so that the client can report the error to
  /// the model.
  tool_identity identity_of(const reply_part& call) const {
    const auto found = tools_.find(call.name);
    return found == tools_.end() ? tool_identity{call.name} : found->second;
  }

  /// The log probabilities of a text part's tokens, skipping those before position `first` in the reply.
  json scores_of(const reply& so_far, const reply_part& part, std::size_t first) {
    if (part.what != reply_part::kind::text) return json::array();
    const auto scores =
        std::span(so_far.scores).first(part.end_score).subspan(std::max(first, part.first_score));
    return scored_entries(scores, vocabulary_, lists);
  }

  std::string next_item_id(std::string_view prefix) const {
    const auto id = response_["id"].get<std::string>();
    std::optional<std::uint64_t> tag;
    // The last label is the response's own, so there is a conversation only if there are more.
    if (kept_.labels.size() > 1) tag = masked(kept_.labels.front(), stored_.key, id);
    return item_id(prefix, id, response_["output"].size(), tag);
  }

  /// Builds the output item for a part. `content` is null until the part has ended.
  json item_of(const reply_part& part, const json& content, const json& id = {}) const {
    const bool ended = !content.is_null();
    const auto item = [&](const char* type, const char* prefix) -> json {
      return {{"type", type},
              {"id", id.is_null() ? json(next_item_id(prefix)) : id},
              {"status", !ended     ? "in_progress"
                         : part.cut ? "incomplete"
                                    : "completed"}};
    };
    if (part.what != reply_part::kind::call) {
      const bool thinks = part.what == reply_part::kind::thinking;
      json made = thinks ? item("reasoning", "rs_") : item("message", "msg_");
      if (!thinks) made["role"] = "assistant";
      made[thinks ? "summary" : "content"] = ended ? json::array({content}) : json::array();
      return made;
    }
    const tool_identity tool = identity_of(part);
    json made = tool.is_custom ? item("custom_tool_call", "ctc_") : item("function_call", "fc_");
    made["call_id"] = part.id;
    made["name"] = tool.name;
    if (!tool.space.empty()) made["namespace"] = tool.space;
    made[tool.is_custom ? "input" : "arguments"] = tool.is_custom ? custom_input_of(part) : part.text;
    return made;
  }

  void complete(const reply& done) {
    response_["status"] = done.why == ending::length ? "incomplete" : "completed";
    if (done.why == ending::length) response_["incomplete_details"]["reason"] = "max_output_tokens";
    response_["usage"] = usage_of(done);
    if (response_["store"] == true) store(response_);
  }

  /// Stores the response without its log probabilities, which could be large enough to evict all the other
  /// responses.
  void store(json response) {
    const auto put = [&](const std::string& name, std::string text) {
      stored_.all->put(stored_.key + name, std::move(text), kept_);
    };
    const auto id = response["id"].get<std::string>();
    for (json& item : response["output"]) {
      if (item.contains("content")) item["content"][0]["logprobs"] = json::array();
      put(item["id"].get<std::string>(), text_of(item));
    }
    std::vector<std::uint64_t> conversations = kept_.labels;
    std::erase(conversations, label_for(stored_.key, id));
    put(id + "/conversations", text_of(conversations));
    put(id + "/input", std::move(input_));
    put(id, text_of(response));
  }

  std::string numbered(std::string_view type, const json& details) {
    json data{{"type", type}, {"sequence_number", events_++}};
    data.update(details);
    return event_of(data);
  }

  std::string event(std::string_view type, const json& details) {
    return numbered(fmt::format("response.{}", type), details);
  }

  std::string response_event(std::string_view type) { return event(type, {{"response", response_}}); }

  std::string item_event(std::string_view type) {
    const json& output = response_["output"];
    return event(type, {{"output_index", output.size() - 1}, {"item", output.back()}});
  }

  std::string part_event(const reply_part& part, std::string_view type, const char* name, json value,
                         json scores = {}) {
    const json& output = response_["output"];
    json details{
        {"item_id", output.back()["id"]}, {"output_index", output.size() - 1}, {name, std::move(value)}};
    if (part.what == reply_part::kind::thinking) details["summary_index"] = 0;
    if (part.what == reply_part::kind::text) details["content_index"] = 0;
    if (!scores.is_null()) details["logprobs"] = std::move(scores);
    return event(type, details);
  }

  json response_;
  tool_identities tools_;
  tokenizer vocabulary_;
  own_responses stored_;
  chat::retention kept_;
  std::string input_;
  int events_ = 0;
  std::size_t scores_sent_ = 0;
};

std::string id_in_path(const http_request& request) {
  return request.path.substr(request.path.find('/', std::string_view("/v1/").size()) + 1);
}

}  // namespace

void post_response(const job_builder& builder, const response_store& all, const http_request& request,
                   responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  const own_responses stored{all, request.key};
  parsed_request asked(request, body);
  auto [tools, input] = read_conversation(asked, stored, body);
  json response = response_to(body, builder.card().name);
  asked.owner.labels.push_back(label_for(request.key, response["id"].get<std::string>()));
  auto codec = std::make_unique<response_codec>(std::move(response), std::move(tools), stored, asked, input,
                                                builder.card().vocabulary);
  reply_plan plan;
  try {
    plan = builder.plan_chat(std::move(asked), body);
  } catch (const http_error& problem) {
    // Codex recognises a full context only if the error arrives as an event in a stream.
    if (!request.header("originator").starts_with("codex") || body["stream"].flag() != true) throw;
    out->begin_stream();
    out->write(codec->opening({}));
    out->write(codec->failure(problem));
    out->end_stream();
    throw;
  }
  builder.run(std::move(plan), std::move(codec), request, out);
}

void post_input_tokens(const job_builder& builder, const response_store& all, const http_request& request,
                       responder_ref out) {
  const json parsed = request.json();
  const field body(parsed);
  parsed_request asked(request, body);
  read_conversation(asked, {all, request.key}, body);
  out->send(json_response(
      {{"object", "response.input_tokens"}, {"input_tokens", builder.count_tokens(std::move(asked), body)}}));
}

void get_response(const response_store& all, const http_request& request, responder_ref out) {
  constexpr std::string_view items = "/input_items";
  const own_responses stored{all, request.key};
  const std::string id = id_in_path(request);
  if (id.ends_with(items))
    return out->send(
        json_response(page_of_items(items_before(stored, id.substr(0, id.size() - items.size())), request)));
  const std::optional<json> response = stored.find_response(id);
  if (!response) throw http_error(404, not_stored(id));
  out->send(json_response(*response));
}

void delete_by_id(const job_builder& builder, const response_store& all, const http_request& request,
                  responder_ref out) {
  const std::string id = id_in_path(request);
  const std::uint64_t label = label_for(request.key, id);
  // Erase from both places: the prefix cache can outlive the stored response, for example across a restart.
  const bool stored = all->erase_labelled(label), cached = builder.erase(label);
  const bool is_response = request.path.starts_with("/v1/responses/");
  if (is_response && !stored && !cached) throw http_error(404, not_stored(id));
  out->send(json_response(
      {{"id", id}, {"object", is_response ? "response" : "conversation.deleted"}, {"deleted", true}}));
}

}  // namespace strata::detail::serve

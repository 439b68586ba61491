#include "mcp/client.hpp"

#include "strata/core/fail.hpp"
#include "strata/core/stopwatch.hpp"
#include "strata/core/strings.hpp"
#include "strata/serve/options.hpp"

namespace strata::detail::serve::mcp {
namespace {

constexpr const char* handshake_revision = "2025-11-25";
constexpr const char* stateless_revision = "2026-07-28";
constexpr int method_not_found = -32601;
constexpr std::size_t most_tools = 1000;

/// A member of an object, or null. Any part of a tool server's message may be missing or of the wrong type.
const json& field(const json& object, const std::string& name) {
  static const json absent;
  const auto found = object.find(name);
  return found == object.end() ? absent : *found;
}

std::string text_in(const json& object, const std::string& name) {
  const json& value = field(object, name);
  return value.is_string() ? value.get<std::string>() : "";
}

/// Returns null for text that is not a JSON-RPC message, such as a banner or a log line. The limits on size
/// and nesting are those of an HTTP request's body.
json parse_message(std::string text) {
  const std::string_view bare = trimmed(without_byte_order_mark(text));
  if (!bare.starts_with('{') || bare.find("\"jsonrpc\"") == std::string_view::npos) return {};
  try {
    return http_request{.body = std::move(text)}.json();
  } catch (const http_error&) {
    fail("it sent a message that is not JSON in UTF-8, or that nests too deep; tell its authors");
  }
}

json client_info() { return {{"name", "strata"}, {"version", server_version()}}; }

/// Adds a header for each argument that the tool's schema marks with "x-mcp-header".
void add_mirrored(const json& schema, const json& value, named_values& routing) {
  const std::string name = text_in(schema, "x-mcp-header");
  if (is_header_name(name) && value.is_primitive() && !value.is_null())
    routing["Mcp-Param-" + name] = value.is_string() ? value.get<std::string>() : value.dump();
  if (!value.is_object()) return;
  for (const auto& member : value.items())
    add_mirrored(field(field(schema, "properties"), member.key()), member.value(), routing);
}

std::string text_of_block(const json& block) {
  const std::string type = text_in(block, "type");
  if (type == "text") return text_in(block, "text");
  if (type == "resource_link") return text_in(block, "uri");
  if (std::string text = text_in(field(block, "resource"), "text"); !text.empty()) return text;
  return fmt::format("[{} left out: this chat takes only text and pictures]", type);
}

tool_result read_result(const json& result) {
  tool_result read{.is_error = field(result, "isError") == true};
  for (const json& block : field(result, "content")) {
    if (text_in(block, "type") == "image") {
      read.pictures.push_back(
          fmt::format("data:{};base64,{}", text_in(block, "mimeType"), text_in(block, "data")));
    } else {
      read.text += (read.text.empty() ? "" : "\n") + text_of_block(block);
    }
  }
  const json& structured = field(result, "structuredContent");
  if (read.text.empty() && read.pictures.empty() && !structured.is_null()) read.text = structured.dump();
  return read;
}

}  // namespace

client::client(const server_config& server, const watchdog& watch)
    : transport_(server.url.empty() ? open_stdio(server) : open_http(server)) {
  try {
    handshake(watch);
  } catch (const refusal& first) {
    revision_ = stateless_revision;
    try {
      call_method("server/discover", json::object(), watch);
    } catch (const refusal&) {
      throw first;
    }
  }
}

void client::handshake(const watchdog& watch) {
  const json offer{{"protocolVersion", handshake_revision},
                   {"capabilities", json::object()},
                   {"clientInfo", client_info()}};
  // Listing and calling tools work the same in every protocol revision, so accept whichever the server
  // chooses.
  revision_ = text_in(call_method("initialize", offer, watch), "protocolVersion");
  notify({{"method", "notifications/initialized"}}, watch);
}

std::vector<tool> client::list_tools(const watchdog& watch) {
  std::vector<tool> tools;
  json params = json::object();
  for (std::size_t pages = 0; pages < most_tools; ++pages) {
    const json page = call_method("tools/list", params, watch);
    for (const json& entry : field(page, "tools")) {
      tool listed{text_in(entry, "name"), text_in(entry, "description")};
      if (const json& schema = field(entry, "inputSchema"); schema.is_object()) listed.parameters = schema;
      if (!listed.name.empty()) tools.push_back(std::move(listed));
    }
    if (tools.size() > most_tools) break;
    if (text_in(page, "nextCursor").empty()) return tools;
    params["cursor"] = field(page, "nextCursor");
  }
  fail("it lists more than {} tools; have it offer fewer", most_tools);
}

tool_result client::call(const tool& which, const json& arguments, const watchdog& watch) {
  named_values routing;
  if (revision_ == stateless_revision) {
    routing["Mcp-Name"] = which.name;
    add_mirrored(which.parameters, arguments, routing);
  }
  const json result =
      call_method("tools/call", {{"name", which.name}, {"arguments", arguments}}, watch, routing);
  if (text_in(result, "resultType") == "input_required")
    return {"The tool asked for more input, which this chat cannot give.", true};
  return read_result(result);
}

json client::call_method(const std::string& method, json params, const watchdog& watch,
                         named_values routing) {
  if (revision_ == stateless_revision)
    params["_meta"] = {{"io.modelcontextprotocol/protocolVersion", revision_},
                       {"io.modelcontextprotocol/clientCapabilities", json::object()},
                       {"io.modelcontextprotocol/clientInfo", client_info()}};
  const int id = ++last_id_;
  json response;
  const auto on_message = [&](std::string text) {
    response = parse_message(std::move(text));
    if (!response.contains("method")) return field(response, "id") == id;
    if (response.contains("id")) answer(response, watch);
    return false;
  };
  try {
    const json content{{"id", id}, {"method", method}, {"params", std::move(params)}};
    transport_->send(envelope(content, std::move(routing)), on_message, watch);
  } catch (const interruption&) {
    if (method == "tools/call") cancel_request(id);
    throw;
  }
  if (const json& problem = field(response, "error"); !problem.is_null())
    fail<refusal>("it refused {} ({:.500}); see its log", method, text_in(problem, "message"));
  return field(response, "result");
}

void client::notify(json content, const watchdog& watch) {
  transport_->send(envelope(std::move(content), {}), {}, watch);
}

void client::answer(const json& question, const watchdog& watch) {
  json response{{"id", field(question, "id")}};
  if (text_in(question, "method") == "ping") {
    response["result"] = json::object();
  } else {
    response["error"] = {{"code", method_not_found}, {"message", "This client only lists and calls tools."}};
  }
  try {
    notify(std::move(response), watch);
  } catch (const stale_connection&) {  // The server has seen the pending request, so it must not be retried.
    fail("it forgot its session in the middle of a request; check its log");
  }
}

void client::cancel_request(int id) {
  try {
    notify({{"method", "notifications/cancelled"}, {"params", {{"requestId", id}}}}, with_deadline(2));
  } catch (const error&) {  // NOLINT(bugprone-empty-catch): a server may ignore this notice anyway.
  }
}

message client::envelope(json content, named_values routing) const {
  content["jsonrpc"] = "2.0";
  if (!revision_.empty()) routing["MCP-Protocol-Version"] = revision_;
  if (revision_ == stateless_revision && content.contains("method"))
    routing["Mcp-Method"] = text_in(content, "method");
  return {content.dump(), std::move(routing)};
}

watchdog with_deadline(int seconds, watchdog other) {
  return [seconds, other = std::move(other), watch = stopwatch()] {
    other();
    if (watch.seconds() > seconds) fail<interruption>("it gave no answer in {} s; see its log", seconds);
  };
}

}  // namespace strata::detail::serve::mcp

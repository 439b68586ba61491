#include "mcp/config.hpp"

#include <algorithm>
#include <cctype>

#include "mcp/transport.hpp"
#include "strata/core/fail.hpp"
#include "strata/gguf/json_node.hpp"
#include "strata/os/paths.hpp"

namespace strata::detail::serve::mcp {
namespace {

constexpr std::size_t most_servers = 64;

command program_of(const json_node& entry) {
  command program{.folder = with_home(std::string(entry["cwd"].text("")))};
  program.words.push_back(with_home(std::string(entry["command"].text())));
  for (const json_node& word : entry["args"].elements()) program.words.emplace_back(word.text());
  for (const json_node& variable : entry["env"].fields())
    program.environment[variable.name()] = variable.text();
  return program;
}

std::string address_in(const json_node& url) {
  std::string scheme(url.text().substr(0, url.text().find("://")));
  std::ranges::transform(scheme, scheme.begin(), [](unsigned char c) { return std::tolower(c); });
  if (scheme != "http" && scheme != "https") url.reject("an address that starts with http:// or https://");
  return std::string(url.text());
}

named_values headers_of(const json_node& entry) {
  named_values headers;
  for (const json_node& header : entry["headers"].fields()) {
    if (!is_header_name(header.name()) || !is_printable_ascii(header.text()))
      header.reject("a header's name with one line of ASCII");
    headers[header.name()] = header.text();
  }
  return headers;
}

server_config server_of(const json_node& entry) {
  const json_node url = entry["url"].or_else(entry["serverUrl"]);
  if (url.present() == entry["command"].present())
    fail("{}: the tool server '{}' needs either a command or a url; give it one", entry.origin(),
         entry.name());
  if (entry["type"].text("") == "sse")
    fail("{}: the tool server '{}' has the retired type sse; use its streamable HTTP address, often /mcp",
         entry.origin(), entry.name());
  if (url.present()) return {.name = entry.name(), .url = address_in(url), .headers = headers_of(entry)};
  return {.name = entry.name(), .program = program_of(entry)};
}

}  // namespace

std::vector<server_config> parse_config(const std::string& text, const std::string& origin) {
  const json_node root = json_node::parse(text, origin);
  const json_node list = root["mcpServers"].or_else(root["mcp_servers"]).or_else(root["servers"]);
  if (!list.present()) fail("{} has no mcpServers; list the tool servers under that name", root.origin());
  std::vector<server_config> servers;
  for (const json_node& entry : list.fields())
    if (!entry["disabled"].flag(false)) servers.push_back(server_of(entry));
  if (servers.size() > most_servers)
    fail("{} lists more than {} tool servers; disable some", root.origin(), most_servers);
  return servers;
}

}  // namespace strata::detail::serve::mcp

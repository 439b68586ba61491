// serve_tools MODEL CITY...: asks about the weather in all the cities at once. The model calls a tool for
// each, gets the result, and answers. MODEL is a GGUF file or hf:OWNER/REPO.

#include <iostream>
#include <nlohmann/json.hpp>
#include <strata/serve/chat_server.hpp>

namespace {

namespace chat = strata::chat;

/// The tool. A real one would ask a weather service; this one makes a temperature of the city's name.
std::string get_weather(const chat::tool_call& call) {
  const auto arguments = nlohmann::json::parse(call.arguments);
  if (call.name != "get_weather" || !arguments.contains("city") || !arguments["city"].is_string())
    return "Error: call get_weather with the name of a city.";
  return std::to_string(12 + arguments["city"].get<std::string>().size()) + " degrees";
}

/// Holds one conversation, and returns its transcript. The server batches it with the other threads'
/// requests.
std::string ask_about(strata::chat_server& server, const std::string& city) {
  strata::chat_request request{
      .messages = {{chat::role::user, "What is the weather in " + city + "?"}},
      .tools = {{"get_weather", "",
                 R"({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})"}},
      .max_tokens = 100,
      .temperature = 0};
  std::string transcript;
  for (int turn = 0; turn < 4; ++turn) {
    const chat::message said = server.submit(request).get().message;
    if (said.calls.empty()) return transcript + said.text;
    request.messages.push_back(said);
    for (const chat::tool_call& call : said.calls) {
      request.messages.push_back({.from = chat::role::tool, .text = get_weather(call), .call_id = call.id});
      transcript += "[" + call.name + " " + call.arguments + "] ";
    }
  }
  return transcript + "(no answer)";
}

}  // namespace

int main(int count, char** words) try {
  if (count < 3) throw strata::usage_error("usage: serve_tools MODEL CITY...");
  strata::chat_server server(words[1], {.engine = {.batch = 4, .max_context = 2048}});
  std::vector<std::future<std::string>> answers;
  for (const std::string& city : std::vector<std::string>(words + 2, words + count))
    answers.push_back(std::async(std::launch::async, ask_about, std::ref(server), city));
  for (std::future<std::string>& answer : answers) std::cout << answer.get() << '\n';
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

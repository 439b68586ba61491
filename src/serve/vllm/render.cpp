// vLLM's /render routes: they run a request through its usual route, and stop when its prompt is ready.

#include <fmt/core.h>

#include "server_parts.hpp"

namespace strata::detail::serve {
namespace {

struct rendered_prompt : std::exception {
  explicit rendered_prompt(std::vector<token_id> prompt) : tokens(std::move(prompt)) {}

  std::vector<token_id> tokens;
};

/// Stands in for the model, and throws each job's prompt back to the caller instead of running it.
class prompt_catcher final : public served_model {
 public:
  explicit prompt_catcher(const model_card& card) : card_(card) {}

  const model_card& card() const override { return card_; }
  void submit(job work, request_label /*label*/) override {
    throw rendered_prompt(std::move(work.request.prompt));
  }
  bool erase(std::uint64_t /*label*/) override { return false; }

 private:
  const model_card& card_;
};

http_response response_with(const std::vector<token_id>& tokens) {
  std::string list;
  for (const token_id token : tokens) list += fmt::format("{}{}", list.empty() ? "" : ",", token);
  return {.body = fmt::format(R"({{"token_ids":[{}]}})", list)};
}

}  // namespace

route_table render_routes(const server_parts& parts) {
  const auto catcher = std::make_shared<prompt_catcher>(parts.pool.card());
  // This second set of APIs generates nothing, so its reply cache stays empty, and every server with this
  // model renders a request the same.
  const auto apis = std::make_shared<inference_api>(*catcher, parts.apis.defaults(), prefix_cache_options{});
  route_table routes;
  for (const route& real : apis->routes()) {
    if (!real.path.starts_with("/v1/") ||
        !(real.path.ends_with("/completions") || real.path == "/v1/responses"))
      continue;
    const auto render = [parts, catcher, apis, plan = real.handle](const http_request& request,
                                                                   const std::shared_ptr<responder>& out) {
      apis->set_defaults(parts.apis.defaults());
      try {
        plan(request, out);
      } catch (const rendered_prompt& prompt) {
        out->send(response_with(prompt.tokens));
      }
    };
    routes.push_back({"POST", real.path + "/render", render});
  }
  return routes;
}

}  // namespace strata::detail::serve

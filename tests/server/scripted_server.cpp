// The real server, with hooks through which a test can choose the sampled tokens, pause the engine and inject
// failures. harness.py describes the controls.

#include <algorithm>
#include <deque>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "server.hpp"

namespace strata::app {
namespace {

using namespace detail::serve;
using json = nlohmann::ordered_json;
using namespace std::chrono_literals;

struct script {
  std::vector<token_id> tokens;
  std::string match, failure;
  int pause_at = -1, pause_in_prompt = -1, fail_at = -1;
  std::chrono::duration<double> pace{};
};

/// Holds threads until a test lets them go.
class barrier {
 public:
  void wait(const std::atomic<bool>& cancelled) {
    const int round = round_;
    ++waiting_;
    while (round == round_ && !cancelled) std::this_thread::sleep_for(10ms);
    --waiting_;
  }
  void release() { ++round_; }
  int waiting() const { return waiting_; }

 private:
  std::atomic<int> round_ = 0, waiting_ = 0;
};

/// Forces a script's tokens for as long as the request's own grammar constraint allows them. After that, the
/// model chooses.
class scripted_job final : public detail::token_constraint, public detail::job_listener {
 public:
  scripted_job(script lines, const detail::job& work, barrier& pauses)
      : script_(std::move(lines)),
        own_(work.constraint),
        listener_(work.listener),
        cancelled_(work.cancelled),
        pauses_(pauses) {}

  std::optional<token_id> forced() override {
    if (written_ == script_.pause_at) pause(script_.pause_at);
    if (written_ == script_.fail_at && script_.failure == "memory") throw std::bad_alloc();
    if (written_ == script_.fail_at) throw error(script_.failure);
    if (const auto token = own_ ? own_->forced() : std::nullopt) return token;
    if (next_ < script_.tokens.size() && allows(script_.tokens[next_])) return script_.tokens[next_];
    next_ = script_.tokens.size();
    return std::nullopt;
  }
  bool allows(token_id token) override { return !own_ || own_->allows(token); }
  void restrict(std::span<std::uint8_t> allowed) override {
    if (own_) own_->restrict(allowed);
  }
  void accept(token_id token) override {
    ++written_;
    if (next_ < script_.tokens.size() && token == script_.tokens[next_]) ++next_;
    if (own_) own_->accept(token);
    std::this_thread::sleep_for(script_.pace);
  }

  void on_start(const detail::reuse_report& reuse) override { listener_->on_start(reuse); }
  void on_progress(int tokens) override {
    listener_->on_progress(tokens);
    if (script_.pause_in_prompt >= 0 && tokens >= script_.pause_in_prompt) pause(script_.pause_in_prompt);
  }
  bool on_token(const detail::scored_token& chosen, std::span<const detail::scored_token> best) override {
    return listener_->on_token(chosen, best);
  }
  void on_finish(const generation& result) override { listener_->on_finish(result); }
  void on_failure(const std::exception_ptr& problem) override { listener_->on_failure(problem); }

 private:
  void pause(int& once) {
    once = -1;
    pauses_.wait(*cancelled_);
  }

  script script_;
  std::shared_ptr<detail::token_constraint> own_;
  std::shared_ptr<detail::job_listener> listener_;
  std::shared_ptr<std::atomic<bool>> cancelled_;
  barrier& pauses_;
  std::size_t next_ = 0;
  int written_ = 0;
};

class stage final : public server_hooks {
 public:
  route_table routes(const model_card& card) override {
    vocabulary_ = &card.vocabulary;
    const auto post = [this](const char* path, json (stage::*act)(const json&)) {
      const auto handle = [this, act](const http_request& request, const std::shared_ptr<responder>& out) {
        const std::lock_guard lock(mutex_);
        out->send(json_response((this->*act)(request.json())));
      };
      return route{.method = "POST", .path = path, .handle = handle, .needs_key = false, .instant = true};
    };
    return {post("/test/script", &stage::add_script), post("/test/jobs", &stage::list_jobs),
            post("/test/control", &stage::control)};
  }

  void prepare(detail::job& work) override {
    constexpr std::size_t most_jobs = 64;
    const generation_request& request = work.request;
    const bool readable = std::ranges::all_of(request.prompt, [&](token_id token) {
      return static_cast<std::size_t>(token) < vocabulary_->size();
    });
    const std::string text = readable ? vocabulary_->decode(request.prompt) : "";
    const std::lock_guard lock(mutex_);
    if (jobs_.size() == most_jobs) jobs_.pop_front();
    jobs_.emplace_back(text, request);
    const auto found = std::ranges::find_if(
        scripts_, [&](const script& one) { return text.find(one.match) != std::string::npos; });
    if (found == scripts_.end()) return;
    const auto scripted = std::make_shared<scripted_job>(std::move(*found), work, pauses_);
    scripts_.erase(found);
    work.constraint = scripted;
    work.listener = scripted;
  }

  void before_opening(int replica) override {
    std::unique_lock lock(mutex_);
    if (replica == broken_) broken_ = -1;
    if (!load_failure_.empty()) throw error(load_failure_);
    if (!std::exchange(pause_load_, false)) return;
    lock.unlock();
    pauses_.wait(false);
  }

  std::string injected_failure(int replica) override {
    return replica == broken_ ? "the card fell off the bus" : "";
  }

 private:
  json add_script(const json& given) {
    script lines{.tokens = given.value("tokens", vocabulary_->encode(given.value("text", ""))),
                 .match = given.value("match", ""),
                 .failure = given.value("failure", "a read failed"),
                 .pause_at = given.value("pause_at", -1),
                 .pause_in_prompt = given.value("pause_in_prompt", -1),
                 .fail_at = given.value("fail_at", -1),
                 .pace = std::chrono::duration<double>(given.value("pace", 0.))};
    json reply{{"tokens", lines.tokens}};
    if (given.value("stop", true)) {
      const std::vector<token_id> end = vocabulary_->encode("<|im_end|>");
      lines.tokens.push_back(end.size() == 1 ? end.front() : vocabulary_->stop_tokens().front());
    }
    scripts_.push_back(std::move(lines));
    return reply;
  }

  json list_jobs(const json& /*given*/) {
    json list = json::array();
    for (const auto& [text, request] : jobs_) {
      const sampling_options& sampling = request.sampling;
      list.push_back({{"prompt", text},
                      {"tokens", request.prompt},
                      {"boundaries", request.boundaries},
                      {"max_new_tokens", request.max_new_tokens},
                      {"temperature", sampling.temperature},
                      {"top_k", sampling.top_k},
                      {"top_p", sampling.top_p},
                      {"min_p", sampling.min_p},
                      {"repetition_penalty", sampling.repetition_penalty},
                      {"presence_penalty", sampling.presence_penalty},
                      {"frequency_penalty", sampling.frequency_penalty},
                      {"penalty_window", sampling.penalty_window},
                      {"seed", sampling.seed}});
    }
    return list;
  }

  json control(const json& given) {
    if (given.contains("resume")) pauses_.release();
    if (given.contains("clear")) scripts_.clear();
    pause_load_ = given.value("pause_load", pause_load_);
    load_failure_ = given.value("load_failure", load_failure_);
    if (given.contains("break_replica")) broken_ = given.value("break_replica", -1);
    return {{"paused", pauses_.waiting()}, {"scripts", scripts_.size()}};
  }

  const tokenizer* vocabulary_ = nullptr;
  std::mutex mutex_;
  std::deque<script> scripts_;
  std::deque<std::pair<std::string, generation_request>> jobs_;
  barrier pauses_;
  bool pause_load_ = false;
  std::string load_failure_;
  std::atomic<int> broken_ = -1;
};

}  // namespace
}  // namespace strata::app

int main(int count, char** words) {
  strata::app::stage hooks;
  return strata::app::run_server(std::vector<std::string>(words + 1, words + count), hooks);
}

#include "strata/any_engine.hpp"

#include <algorithm>
#include <iterator>

#include "strata/runtime/teacher_forcer.hpp"

namespace strata {
namespace {

/// Holds a job's result or exception for the blocking `any_engine::generate`.
class waiting_listener final : public detail::job_listener {
 public:
  explicit waiting_listener(const token_callback& on_token) : on_token_(on_token) {}

  bool on_token(const detail::scored_token& chosen, std::span<const detail::scored_token> /*best*/) override {
    return !on_token_ || on_token_(chosen.token);
  }
  void on_finish(const generation& result) override { result_ = result; }
  void on_failure(const std::exception_ptr& problem) override { problem_ = problem; }

  generation outcome() {
    if (problem_) std::rethrow_exception(problem_);
    return std::move(result_);
  }

 private:
  const token_callback& on_token_;
  generation result_;
  std::exception_ptr problem_;
};

}  // namespace

any_engine::any_engine(std::unique_ptr<detail::model_runner> runner)
    : scheduler_(std::make_unique<detail::scheduler>(std::move(runner))) {}
any_engine::any_engine(any_engine&& other) noexcept = default;
any_engine& any_engine::operator=(any_engine&& other) noexcept = default;
any_engine::~any_engine() = default;

detail::model_runner& any_engine::detail_runner() const { return scheduler_->runner(); }
int any_engine::vocabulary_size() const { return detail_runner().model().shape.vocabulary; }
int any_engine::context_length() const { return detail_runner().model().context; }
std::string any_engine::summary() const { return summary_of(detail_runner().plan()); }

std::vector<std::string> any_engine::warnings() const {
  std::vector<std::string> all = detail_runner().model().warnings;
  std::ranges::copy(detail_runner().store()->warnings(), std::back_inserter(all));
  return all;
}

generation any_engine::generate(const generation_request& request, const token_callback& on_token) {
  const auto listener = std::make_shared<waiting_listener>(on_token);
  detail::job work{.request = request, .listener = listener, .keeps = !request.boundaries.empty()};
  scheduler_->add(std::make_unique<detail::task>(std::move(work), detail_runner().model()));
  while (scheduler_->busy()) scheduler_->step();
  return listener->outcome();
}

engine_counters any_engine::logits(std::span<const token_id> tokens, logits_path path,
                                   const std::function<void(std::span<const float>)>& on_row) {
  return logits(tokens, {}, path, on_row);
}

engine_counters any_engine::logits(std::span<const token_id> tokens, std::span<const prompt_image> images,
                                   logits_path path,
                                   const std::function<void(std::span<const float>)>& on_row) {
  detail::check_text(detail_runner().model(), tokens);
  const std::vector<token_id> keyed = detail::with_picture_keys(detail_runner().model(), tokens, images);
  detail::teacher_forcer forcer(*scheduler_);
  if (path == logits_path::prompt) {
    forcer.prefill(keyed, on_row, images);
    return detail_runner().take_counters();
  }
  for (std::span<const token_id> rest = keyed; !rest.empty();) {
    const std::size_t pictured = std::ranges::find_if_not(rest, detail::is_picture_key) - rest.begin();
    if (pictured > 0) {
      forcer.prefill(rest.first(pictured), on_row, images);
    } else {
      forcer.verify(rest.first(1), 1);
      on_row(forcer.logits(0));
    }
    rest = rest.subspan(std::max<std::size_t>(pictured, 1));
  }
  return detail_runner().take_counters();
}

}  // namespace strata

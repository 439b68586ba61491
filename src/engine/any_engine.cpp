#include "strata/any_engine.hpp"

#include "strata/generate/generator.hpp"

namespace strata {

any_engine::any_engine(std::unique_ptr<detail::model_runner> runner)
    : generator_(std::make_unique<detail::generator>(std::move(runner))) {}
any_engine::any_engine(any_engine&& other) noexcept = default;
any_engine& any_engine::operator=(any_engine&& other) noexcept = default;
any_engine::~any_engine() = default;

detail::model_runner& any_engine::detail_runner() const { return generator_->runner(); }
int any_engine::vocabulary_size() const { return detail_runner().model().shape.vocabulary; }
int any_engine::context_length() const { return detail_runner().model().context; }

generation any_engine::generate(const generation_request& request, const token_callback& on_token) {
  return generator_->generate(request, on_token);
}

engine_counters any_engine::logits(std::span<const token_id> tokens, logits_path path,
                                   const std::function<void(std::span<const float>)>& on_row) {
  detail::model_runner& runner = generator_->runner();
  detail::check_prompt(runner.model(), tokens, 0);
  runner.rewind(0);
  runner.counters() = {};
  if (path == logits_path::prompt) {
    runner.read(tokens, on_row);
  } else {
    for (const token_id& token : tokens) {
      runner.verify({&token, 1});
      runner.commit(1);
      on_row(runner.logits(0));
    }
  }
  return runner.counters();
}

}  // namespace strata

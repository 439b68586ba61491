#pragma once

#include <mutex>
#include <optional>

#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// Carries one reply from the threads that write it to the connection that sends it.
class response_channel final : public responder {
 public:
  /// What has come since the last `take`.
  struct delivery {
    std::optional<http_response> head;  ///< Comes once. A stream's has no body.
    bool streams = false;
    lazy_text text;
    bool ended = false;
  };

  /// `wake` is called, on any thread, when there is something new to take, and never after `abandon`.
  explicit response_channel(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// The pointer for a handler, which ends the reply when its last copy goes.
  static std::shared_ptr<responder> lend(const std::shared_ptr<response_channel>& channel);

  void send(http_response response) override;
  void begin_stream(std::string content_type) override;
  void write(lazy_text text) override;
  void end_stream() override;
  void when_silent(std::function<void()> action) override;
  void when_client_leaves(std::function<void()> action) override;

  delivery take();
  /// Calls the action for silence, if there is one and the stream has nothing to say.
  void send_keep_alive();

  /// The client has left, or the connection has no more use for the channel.
  void abandon();
  bool abandoned() const;

 private:
  enum class stage { waiting, streaming, ended, abandoned };

  void announce();
  /// Unlocks, since dropping an action may call back.
  void finish(std::unique_lock<std::mutex>& lock);

  mutable std::mutex mutex_;
  std::function<void()> wake_;
  stage stage_ = stage::waiting;
  delivery ready_;
  bool announced_ = false;
  std::function<void()> on_silence_;
  std::vector<std::function<void()>> on_disconnect_;
};

}  // namespace strata::detail::serve

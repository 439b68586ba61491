#pragma once

#include <mutex>
#include <optional>

#include "strata/serve/http/handler.hpp"

namespace strata::detail::serve {

/// Carries one HTTP response from the threads that produce it to the connection that sends it.
class response_channel final : public responder {
 public:
  /// What has been produced since the last `take`.
  struct delivery {
    /// The status and headers, delivered once. For a stream it has no body.
    std::optional<http_response> head;
    bool streams = false;
    lazy_text text;
    bool ended = false;
  };

  /// `wake` is called, on any thread, when there is something new to take, and never after `abandon`.
  explicit response_channel(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// Returns the pointer to give to a handler. When its last copy is destroyed, an unfinished response is
  /// ended.
  static std::shared_ptr<responder> lend(const std::shared_ptr<response_channel>& channel);

  void send(http_response response) override;
  void begin_stream(std::string content_type) override;
  void write(lazy_text text) override;
  void end_stream() override;
  void when_silent(std::function<void()> action) override;
  void when_client_leaves(std::function<void()> action) override;

  delivery take();
  /// Calls the action that was given to `when_silent`, if there is one and the stream has no text waiting.
  void send_keep_alive();

  /// The connection calls this when the client has disconnected, or when the response has been sent.
  void abandon();
  bool abandoned() const;

 private:
  enum class stage { waiting, streaming, ended, abandoned };

  void announce();
  /// Ends the response and unlocks, because destroying a registered action may call back into the channel.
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

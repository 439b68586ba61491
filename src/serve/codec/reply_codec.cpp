#include "codec/reply_codec.hpp"

#include <fmt/core.h>

#include <utility>

namespace strata::detail::serve {
namespace {

/// Passes replies through a codec to a client: event by event for a stream, or else as one response at the
/// end.
class http_sink final : public reply_sink {
 public:
  http_sink(const reply_plan& plan, std::unique_ptr<reply_codec> codec, std::shared_ptr<responder> out)
      : reply_sink(plan),
        codec_(std::move(codec)),
        out_(std::move(out)),
        streams_(plan.streams),
        unfinished_(plan.replies.size()) {}

  std::string_view call_prefix() const override { return codec_->call_prefix(); }
  bool streams_arguments(const reply_part& call) const override { return codec_->streams_arguments(call); }

  void on_queued() override {
    const std::lock_guard lock(mutex);
    open_stream();
  }
  void on_progress(const reply& waiting, int tokens, double seconds) override {
    stream(&reply_codec::progress, waiting, tokens, seconds);
  }
  void on_part_begun(const reply& so_far) override { stream(&reply_codec::part_begun, so_far); }
  void on_part_grew(const reply& so_far, const std::string& more) override {
    stream(&reply_codec::part_grew, so_far, more);
  }
  void on_part_ended(const reply& so_far) override { stream(&reply_codec::part_ended, so_far); }

  void on_reply_ended(const reply& done) override {
    stream(&reply_codec::reply_ended, done);
    if (--unfinished_ > 0 || ended_) return;
    if (streams_) {
      end_stream(codec_->closing(replies));
    } else {
      out_->send(codec_->lists.expand(codec_->whole(replies)));
    }
    ended_ = true;
  }

  void on_failure(const std::exception_ptr& problem) override {
    *cancelled = true;
    if (std::exchange(ended_, true)) return;
    if (opened_) {
      end_stream(codec_->failure(http_error::from(problem)));
    } else {
      out_->send(codec_->refusal(http_error::from(problem)));
    }
  }

  /// A thread that holds the mutex is about to send something anyway, so this does not wait for it.
  void keep_alive() {
    if (const std::unique_lock lock(mutex, std::try_to_lock); lock) stream(&reply_codec::keep_alive);
  }

 private:
  void open_stream() {
    if (!streams_ || ended_ || std::exchange(opened_, true)) return;
    out_->begin_stream(codec_->stream_type());
    write(codec_->opening(replies));
  }

  /// Sends the events that one of the codec's functions returns. Does nothing unless the client streams.
  template <class Encode, class... Args>
  void stream(Encode encode, const Args&... args) {
    if (!streams_ || ended_) return;
    open_stream();
    write((*codec_.*encode)(args...));
  }

  void write(std::string events) {
    if (!events.empty()) out_->write(codec_->lists.expand(std::move(events)));
  }

  void end_stream(std::string events) {
    write(std::move(events));
    out_->end_stream();
  }

  std::unique_ptr<reply_codec> codec_;
  std::shared_ptr<responder> out_;
  bool streams_;
  std::size_t unfinished_;
  bool opened_ = false, ended_ = false;
};

}  // namespace

std::string event_of(const json& data) {
  const field type = field(data)["type"];
  return fmt::format("{}data: {}\n\n", type ? "event: " + type.text() + "\n" : "", text_of(data));
}

void respond_with_replies(served_model& model, reply_plan plan, std::unique_ptr<reply_codec> codec,
                          const std::shared_ptr<responder>& out) {
  const auto sink = std::make_shared<http_sink>(plan, std::move(codec), out);
  out->when_client_leaves([cancelled = sink->cancelled] { *cancelled = true; });
  out->when_silent([weak = std::weak_ptr(sink)] {
    if (const auto alive = weak.lock()) alive->keep_alive();
  });
  submit_replies(model, std::move(plan), sink);
}

}  // namespace strata::detail::serve

// Formats the server's metrics for Prometheus.

#include <fmt/core.h>

#include "server_parts.hpp"

namespace strata::detail::serve {
namespace {

class exposition {
 public:
  explicit exposition(std::string_view model) : labels_("model_name=\"") {
    for (const char letter : model) {
      if (letter == '"' || letter == '\\' || letter == '\n') labels_ += '\\';
      labels_ += letter == '\n' ? 'n' : letter;
    }
    labels_ += '"';
  }

  const std::string& text() const { return text_; }

  /// Writes a metric's HELP and TYPE lines. The following calls to `value` add its samples.
  exposition& add(std::string_view name, std::string_view type, std::string_view help) {
    name_ = name;
    text_ += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    return *this;
  }
  exposition& gauge(std::string_view name, std::string_view help) { return add(name, "gauge", help); }
  exposition& counter(std::string_view name, std::string_view help) { return add(name, "counter", help); }

  template <class Number>
  exposition& value(Number number, std::string_view label = "", std::string_view text = "",
                    std::string_view suffix = "") {
    const std::string more = label.empty() ? "" : fmt::format(",{}=\"{}\"", label, text);
    text_ += fmt::format("{}{}{{{}{}}} {}\n", name_, suffix, labels_, more, number);
    return *this;
  }

  void times(std::string_view name, std::string_view help, const histogram& seconds) {
    add(name, "histogram", help);
    for (std::size_t i = 0; i < histogram::bounds.size(); ++i)
      value(seconds.at_most[i], "le", fmt::format("{}", histogram::bounds[i]), "_bucket");
    value(seconds.count, "le", "+Inf", "_bucket")
        .value(seconds.sum, "", "", "_sum")
        .value(seconds.count, "", "", "_count");
  }

 private:
  std::string labels_, text_;
  std::string_view name_;
};

void add_requests(exposition& out, const request_totals& totals) {
  out.counter("vllm:request_success_total", "Requests that have ended, by finish reason")
      .value(totals.of(outcome::stop), "finished_reason", "stop")
      .value(totals.of(outcome::length), "finished_reason", "length")
      .value(totals.of(outcome::cancelled), "finished_reason", "abort")
      .value(totals.of(outcome::failed), "finished_reason", "error");
  out.counter("strata:requests_refused_total", "Requests that were not queued").value(totals.refused);
  out.counter("vllm:prompt_tokens_total", "Tokens in prompts").value(totals.prompt_tokens);
  out.counter("vllm:generation_tokens_total", "Tokens in replies").value(totals.new_tokens);
  out.counter("vllm:prefix_cache_queries_total", "Tokens looked up in the prefix cache")
      .value(totals.prompt_tokens);
  out.counter("vllm:prefix_cache_hits_total", "Tokens found in the prefix cache").value(totals.reused_tokens);
  out.counter("vllm:spec_decode_num_draft_tokens_total", "Draft tokens").value(totals.drafted);
  out.counter("vllm:spec_decode_num_accepted_tokens_total", "Draft tokens that were accepted")
      .value(totals.accepted);
  out.times("vllm:request_queue_time_seconds", "Time in the queue", totals.queue);
  out.times("vllm:time_to_first_token_seconds", "Time to the first token", totals.first_token);
  out.times("vllm:request_time_per_output_token_seconds", "A request's time for each later token",
            totals.per_token);
  out.times("vllm:e2e_request_latency_seconds", "Time to the end of the reply", totals.whole);
}

void add_engines(exposition& out, const pool_report& pool) {
  pick_counts selections;
  double held = 0, capacity = 0;
  std::uint64_t in_ram = 0;
  for (const engine_report& engine : pool.engines) {
    selections += engine.status.totals.experts.prompt;
    selections += engine.status.totals.experts.decode;
    held += static_cast<double>(engine.status.sequence_bytes);
    capacity += static_cast<double>(engine.status.sequence_capacity);
    in_ram += engine.status.conversations.ram_bytes;
  }
  out.gauge("vllm:num_requests_running", "Requests that are running").value(pool.running);
  out.gauge("vllm:num_requests_waiting", "Requests that are queued").value(pool.waiting);
  out.gauge("vllm:kv_cache_usage_perc", "Share of the KV cache in use; 1 is all")
      .value(capacity > 0 ? held / capacity : 0);
  out.gauge("strata:replicas_serving", "Engines that are loaded and healthy").value(pool.engines.size());
  out.gauge("strata:conversation_ram_bytes", "RAM used by the prefix cache").value(in_ram);
  out.counter("strata:expert_picks_total", "Expert selections since loading, by what served them")
      .value(selections.cache, "by", "cache")
      .value(selections.prefetched, "by", "prefetch")
      .value(selections.pcie, "by", "pcie")
      .value(selections.cpu, "by", "cpu")
      .value(selections.skipped, "by", "skipped");
  out.counter("strata:expert_bytes_total", "Experts' bytes that have moved since loading, by their path")
      .value(selections.pcie_bytes + selections.fill_bytes, "path", "pcie")
      .value(selections.cpu_bytes, "path", "cpu")
      .value(selections.drive_bytes, "path", "drive");
}

}  // namespace

std::string prometheus_text(const std::string& model, const pool_report& pool, const request_totals& totals) {
  exposition out(model);
  add_engines(out, pool);
  add_requests(out, totals);
  return out.text();
}

}  // namespace strata::detail::serve

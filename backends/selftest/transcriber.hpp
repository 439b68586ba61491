#pragma once

#include <fmt/core.h>

#include <exception>

#include "selftest/expert_cases.hpp"
#include "selftest/memory_cases.hpp"
#include "selftest/mixer_cases.hpp"
#include "selftest/tower_cases.hpp"
#include "selftest/transcript.hpp"
#include "strata/routing/lossy.hpp"

namespace strata::detail::selftest {

/// Runs every case of the conformance suite on a back end, and records the results in a transcript.
template <class Backend>
class transcriber {
 public:
  explicit transcriber(const backend_options& options) : backend_(options) {}

  transcript run() {
    for (const case_rows rows : {case_rows{pass::decode, 3}, case_rows{pass::prefill, 11}}) {
      for (const weight_format format : all_formats) add_format(rows, format);
      add_activations(rows);
      add_residuals(rows);
      add_mixers(rows.kind);
      add_routing(rows);
    }
    add_memory();
    // These cases come last, since a back end need not have them.
    if constexpr (vision_backend<Backend>) add_pictures();
    return {backend_.info(), std::move(results_)};
  }

 private:
  using bench = workbench<Backend>;

  /// The tolerance for float sums that are only added in another order.
  static constexpr double rounding = 2e-5;

  template <class Case>
  void add(case_label label, Case run_case) {
    case_result& result = results_.emplace_back(case_result{std::move(label)});
    try {
      bench on(backend_);
      result.values = run_case(on);
    } catch (const std::exception& problem) {
      result.failure = problem.what();
    }
  }

  /// In prefill, a GPU multiplies unquantised weights in 16 bits: in one pass for bfloat16 weights, and
  /// otherwise with values split into two parts. Hence the wider tolerances.
  static double matmul_tolerance(pass kind, weight_format format) {
    if (is_quantised(format)) return exact;
    if (kind == pass::decode) return rounding;
    return format == weight_format::bf16 ? 4e-2 : 3e-4;
  }

  void add_format(case_rows rows, weight_format format) {
    const std::string name(name_of(format));
    const double tolerance = matmul_tolerance(rows.kind, format);
    add({"embed", rows.kind, name, exact}, [&](bench& on) { return embed_case(on, rows, format); });
    for (const bool gated : {false, true}) {
      add({"project", rows.kind, gated ? name + ", gated" : name, tolerance},
          [&](bench& on) { return project_case(on, rows, format, gated); });
    }
    add({"project heads", rows.kind, name, exact},
        [&](bench& on) { return project_heads_case(on, rows, format); });
    add_experts(rows, name, few_experts(format));
  }

  void add_experts(case_rows rows, const std::string& name, const expert_shape& shape) {
    add({"experts", rows.kind, name, exact}, [&](bench& on) {
      return rows.kind == pass::decode ? cached_experts_case(on, rows.count, shape)
                                       : grouped_experts_case(on, rows.count, shape);
    });
    add({"host experts", rows.kind, name, exact},
        [&](bench& on) { return host_experts_case(on, rows.count, shape); });
  }

  void add_activations(case_rows rows) {
    constexpr weight_format q8_0 = weight_format::q8_0;
    add_experts(rows, "limited SwiGLU", {192, 64, 2, 2, q8_0, q8_0, q8_0, {glu::swiglu, 0.2F}});
    add({"project", rows.kind, "sigmoid", exact}, [&](bench& on) { return sigmoid_project_case(on, rows); });
    for (const glu activation : {glu::geglu, glu::clamped_swiglu}) {
      for (const weight_format format : {weight_format::mxfp4, weight_format::bf16}) {
        const std::string name = fmt::format("{}, {} with biases", name_of(format),
                                             activation == glu::geglu ? "GeGLU" : "clamped SwiGLU");
        const expert_shape shape{192, 64, 2, 2, format, format, format, activation};
        add({"project", rows.kind, name, matmul_tolerance(rows.kind, format)},
            [&](bench& on) { return biased_project_case(on, rows, format, activation); });
        add_experts(rows, name, shape);
      }
    }
  }

  void add_residuals(case_rows rows) {
    add({"add residual", rows.kind, "", exact}, [&](bench& on) { return add_residual_case(on, rows); });
    add({"norm", rows.kind, "", rounding}, [&](bench& on) { return norm_case(on, rows); });
    add({"norm", rows.kind, "three outputs", rounding},
        [&](bench& on) { return extra_norms_case(on, rows); });
    for (const bool two_branches : {false, true}) {
      add({"add residual", rows.kind, two_branches ? "two normed branches" : "normed", rounding},
          [&](bench& on) { return post_norms_case(on, rows, two_branches); });
    }
    using enum weight_format;
    for (const weight_format format : {f32, f16, bf16, q8_0}) {
      // A difference in the norm's last bit can round an activation to the next int8 or bfloat16 value.
      const bool coarse = format == q8_0 || (format == bf16 && rows.kind == pass::prefill);
      add({"hyper-connection", rows.kind, std::string(name_of(format)), coarse ? 4e-2 : 3e-4},
          [&](bench& on) { return hyper_connection_case(on, rows, {128, 4, 32, 1e-6F}, format); });
    }
    for (const bool mixes : {false, true}) {
      add({"hyper-connection", rows.kind, mixes ? "Sinkhorn" : "mean", rounding},
          [&](bench& on) { return sinkhorn_case(on, rows, mixes); });
    }
    for (const bool by_stream : {false, true}) {
      add({"draft input", rows.kind, by_stream ? "each stream" : "all streams", rounding},
          [&](bench& on) { return draft_input_case(on, rows, by_stream); });
    }
    if (rows.kind == pass::decode)
      add({"shortlist", rows.kind, "tokens and rows", exact}, [&](bench& on) { return shortlist_case(on); });
    add({"top-k", rows.kind, "best", exact}, [&](bench& on) { return top_k_case(on, rows, false); });
    add({"top-k", rows.kind, "sum", rounding}, [&](bench& on) { return top_k_case(on, rows, true); });
    add({"top-k", rows.kind, "capped", rounding}, [&](bench& on) { return capped_logits_case(on, rows); });
  }

  /// A few windows of one kind of pass, after a prefill that nearly fills `pages` KV pages. The decode
  /// windows roll some tokens back.
  static mixer_plan plan_of(pass kind, int pages = 0) {
    mixer_plan plan;
    if (pages > 0) plan.push_back({pass::prefill, {{0, pages * page_positions - 6}}, 0, true});
    if (kind == pass::prefill) {
      plan.insert(plan.end(), {prefill_of(0, 19), prefill_of(0, 2), prefill_of(1, 19)});
    } else {
      plan.insert(plan.end(), {decode_of({{0, 8, 5}}), decode_of({{1, 3, 2}, {0, 4}}), decode_of({{0, 1}})});
    }
    return plan;
  }

  void add_attention(pass kind, std::string_view variant, const mixer_case<attention_op>& mixer) {
    const attention_shape& shape = mixer.shape.attention;
    const bool halves = shape.kv == kv_format::fp16;
    add({"attention", kind, fmt::format("{}, {}", variant, halves ? "fp16" : "int8"), 5e-2}, [&](bench& on) {
      return play(on, mixer, plan_of(kind, shape.offload.end > 0 || shape.window > 0 ? 3 : 1));
    });
  }

  void add_mixers(pass kind) {
    for (const int size : {32, 64, 128}) {
      add({"delta", kind, fmt::format("heads of {}", size), 1e-3}, [&](bench& on) {
        return play(on, delta_case({1, 2, size, 4, size == 64, size == 128, 1e-6F}), plan_of(kind));
      });
    }
    add({"delta", kind, "decay by channel", 1e-3}, [&](bench& on) {
      return play(on, delta_case({2, 2, 128, 4, false, true, 1e-5F, -5}), plan_of(kind));
    });
    add({"ngram", kind, "", 1e-3}, [&](bench& on) {
      return play(on, ngram_case({.width = 192, .count = 3, .epsilon = 1e-6F}, {4, 3}), plan_of(kind));
    });
    for (const kv_format kv : {kv_format::fp16, kv_format::int8}) {
      for (const int size : {64, 128, 256, 512})
        add_attention(kind, fmt::format("heads of {}", size),
                      attention_case(attention_shape_of(3, 1, size, kv)));
      add_attention(kind, "sliding", sliding_case(attention_shape_of(3, 1, 64, kv), 21));
      add_attention(kind, "latent", latent_case(2, kv, 6));
      add_attention(kind, "sparse", exact_choice_case(kv, 4, 6));
      add_attention(kind, "offloaded", offloaded_case(kv, 4, 24));
    }
  }

  void add_pictures() {
    mixer_case<attention_op> mixer = exact_choice_case(kv_format::fp16, 4, 6);
    mixer.has_pictures = true;
    for (const pass kind : {pass::decode, pass::prefill}) add_attention(kind, "pictures", mixer);
    // A GPU rounds the inputs of every matmul to bfloat16.
    const auto add_tower = [&](const char* operation, auto run_case) {
      add({operation, pass::prefill, "", 5e-2}, [&](bench& on) {
        tower_case<bench> picture(on, tower_shape_of(2, 72, 104), 6, 12);
        return (picture.*run_case)();
      });
    };
    add_tower("tower input", &tower_case<bench>::input);
    add_tower("tower block", &tower_case<bench>::block);
    add_tower("tower output", &tower_case<bench>::output);
  }

  void add_routing(case_rows rows) {
    routing::tunable lossy;
    lossy.scoring.bonus = 0.05F;
    lossy.swapping = {{}, 0.25F, 1};
    lossy.skipping.first_rank = 2;
    add({"route", rows.kind, "exact", exact},
        [&](bench& on) { return route_case(on, rows, routing::exact{}); });
    add({"route", rows.kind, "sigmoid", exact},
        [&](bench& on) { return route_case(on, rows, routing::exact{}, true); });
    add({"route", rows.kind, "lossy", exact}, [&](bench& on) { return route_case(on, rows, lossy); });
    add({"combine", rows.kind, "", rounding}, [&](bench& on) {
      return rows.kind == pass::decode ? missed_experts_case(on, rows.count, true)
                                       : combine_prefill_case(on, rows.count);
    });
    add({"combine", rows.kind, "biases and scales", rounding},
        [&](bench& on) { return adjusted_combine_case(on, rows); });
    if (rows.kind == pass::decode)
      add({"fetch", rows.kind, "", exact},
          [&](bench& on) { return missed_experts_case(on, rows.count, false); });
  }

  /// These cases belong to neither kind of pass, so they are run once and listed under decode.
  void add_memory() {
    add({"memory", pass::decode, "upload and clear", exact}, upload_case<bench>);
    add({"memory", pass::decode, "two queues", exact}, two_queues_case<bench>);
    add({"host threads", pass::decode, "", exact}, for_each_case<bench>);
  }

  Backend backend_;
  std::vector<case_result> results_;
};

}  // namespace strata::detail::selftest

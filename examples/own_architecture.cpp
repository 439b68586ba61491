// own_architecture MODEL TOKENS LOGITS: adds the architecture of Phi-3 and Phi-4, which Strata lacks, and
// checks it against a reference implementation. TOKENS holds token ids separated by commas. LOGITS holds the
// reference's logits after each of them as raw float32, as `model(ids).logits.numpy().tofile(path)` writes
// them.

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <strata/model/architecture.hpp>
#include <strata/strata.hpp>

namespace {

/// Phi-3 is the default decoder with two fused tensors. Files that need LongRoPE, or a sliding window shorter
/// than the context, are refused, because nothing here uses their extra tensors and keys.
strata::model_layout phi3(const strata::model_keys& /*keys*/) {
  return {.tensors = {{"attn_qkv", {"attn_q", "attn_k", "attn_v"}}, {"ffn_up", {"ffn_gate", "ffn_up"}}}};
}

/// Strata rounds activations and the KV cache, so its logits are close to a float32 reference but not equal.
/// On the tiny test model that costs about 0.0006 nats. The limit is the median KL that Strata's own golden
/// tests allow.
constexpr double max_mean_kl = 0.003;

std::vector<strata::token_id> read_tokens(const std::string& path) {
  std::ifstream file(path);
  std::vector<strata::token_id> tokens;
  for (std::string id; std::getline(file, id, ',');) tokens.push_back(std::stoi(id));
  if (tokens.empty()) throw strata::error(path + " holds no token ids");
  return tokens;
}

std::vector<float> read_logits(const std::string& path, std::size_t count) {
  std::ifstream file(path, std::ios::binary);
  std::vector<float> logits(count);
  file.read(reinterpret_cast<char*>(logits.data()), static_cast<std::streamsize>(count * sizeof(float)));
  if (!file || file.peek() != std::ifstream::traits_type::eof())
    throw strata::error(path + " does not hold one row of logits for each token");
  return logits;
}

double log_sum_exp(std::span<const float> logits) {
  const double top = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - top);
  return top + std::log(sum);
}

/// KL(expected || actual) between the softmaxes of two rows of logits, in nats.
double kl_divergence(std::span<const float> expected, std::span<const float> actual) {
  const double expected_total = log_sum_exp(expected), actual_total = log_sum_exp(actual);
  double sum = 0;
  for (std::size_t id = 0; id < expected.size(); ++id) {
    const double log_p = expected[id] - expected_total;
    sum += std::exp(log_p) * (log_p - (actual[id] - actual_total));
  }
  return sum;
}

}  // namespace

int main(int count, char** words) try {
  if (count != 4) throw strata::usage_error("usage: own_architecture MODEL.gguf TOKENS LOGITS");
  strata::register_architecture("phi3", phi3);

  const std::vector<strata::token_id> tokens = read_tokens(words[2]);
  strata::engine_options options;
  options.max_context = static_cast<int>(tokens.size());
  strata::any_engine engine = strata::open_engine(words[1], options);
  const std::vector<float> reference = read_logits(words[3], tokens.size() * engine.vocabulary_size());

  // Prefill and decode run different kernels, so both are checked.
  bool matches = true;
  for (const strata::logits_path path : {strata::logits_path::prompt, strata::logits_path::decode}) {
    std::span<const float> rest = reference;
    double mean_kl = 0;
    engine.logits(tokens, path, [&](std::span<const float> row) {
      mean_kl += kl_divergence(rest.first(row.size()), row) / static_cast<double>(tokens.size());
      rest = rest.subspan(row.size());
    });
    std::cout << (path == strata::logits_path::prompt ? "prefill" : "decode") << ": mean KL " << mean_kl
              << '\n';
    matches = matches && mean_kl <= max_mean_kl;
  }
  std::cout << (matches ? "It matches the reference.\n" : "It does not match the reference.\n");
  return matches ? 0 : 1;
} catch (const std::exception& problem) {
  std::cerr << problem.what() << '\n';
  return 1;
}

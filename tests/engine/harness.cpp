#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>
#include <numeric>

#include "engine/goldens.hpp"
#include "strata/core/half.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

std::vector<double> log_softmax(const std::vector<float>& logits) {
  const double greatest = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - greatest);
  std::vector<double> result(logits.begin(), logits.end());
  for (double& value : result) value -= greatest + std::log(sum);
  return result;
}

void read_goldens(const std::filesystem::path& folder, std::vector<golden>& goldens) {
  const auto index = nlohmann::json::parse(read_file(folder / "cases.json"));
  for (const auto& entry : index.at("cases")) {
    const auto file = [&](const char* key) { return folder / entry.at(key).get<std::string>(); };
    goldens.push_back({entry.at("name"), file("model"),
                       nlohmann::json::parse('[' + read_file(file("tokens")) + ']'),
                       read_logits(file("logits"), entry.at("vocabulary")),
                       entry.at("threshold").at("median_kl"), entry.at("threshold").at("mean_kl")});
  }
}

}  // namespace

const std::vector<golden>& all_goldens() {
  static const std::vector<golden> goldens = [] {
    std::vector<golden> all;
    for (const char* folder : {"models", "models/families"}) read_goldens(data_path(folder), all);
    return all;
  }();
  return goldens;
}

const golden& golden_named(std::string_view name) {
  return all_goldens().at(std::ranges::find(all_goldens(), name, &golden::name) - all_goldens().begin());
}

logit_rows read_logits(const std::filesystem::path& path, std::size_t columns) {
  const std::string bytes = read_file(path);
  logit_rows rows;
  for (std::size_t at = bytes.find('\n', 10) + 1; at < bytes.size(); at += sizeof(detail::float16)) {
    if (rows.empty() || rows.back().size() == columns) rows.emplace_back();
    detail::float16 value{};
    std::memcpy(&value, &bytes[at], sizeof value);
    rows.back().push_back(to_float(value));
  }
  return rows;
}

engine_options test_options() { return {.threads = 1, .max_context = 512, .window_rows = 1}; }

logit_rows logits_of(any_engine& engine, std::span<const token_id> tokens, logits_path path,
                     engine_counters* counters) {
  logit_rows rows;
  const engine_counters counted = engine.logits(
      tokens, path, [&](std::span<const float> row) { rows.emplace_back(row.begin(), row.end()); });
  if (counters) *counters = counted;
  return rows;
}

divergence divergence_of(const logit_rows& expected, const logit_rows& actual) {
  std::vector<double> each;
  for (std::size_t row = 0; row < actual.size(); ++row) {
    const std::vector<double> p = log_softmax(expected.at(row));
    const std::vector<double> q = log_softmax(actual[row]);
    double sum = 0;
    for (std::size_t i = 0; i < p.size(); ++i) sum += std::exp(p[i]) * (p[i] - q.at(i));
    each.push_back(sum);
  }
  const double mean = std::reduce(each.begin(), each.end()) / static_cast<double>(each.size());
  std::ranges::sort(each);
  return {each.at(each.size() / 2), mean};
}

int first_difference(const logit_rows& a, const logit_rows& b) {
  const auto same_bits = [](const std::vector<float>& x, const std::vector<float>& y) {
    return std::ranges::equal(std::as_bytes(std::span(x)), std::as_bytes(std::span(y)));
  };
  const auto [in_a, in_b] = std::ranges::mismatch(a, b, same_bits);
  return in_a == a.end() && in_b == b.end() ? -1 : static_cast<int>(in_a - a.begin());
}

}  // namespace strata::test

#include "result_pairing.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <span>

namespace strata::detail::chat {
namespace {

class result_pairer {
 public:
  /// `results` are the tools' messages that follow `calls`.
  void pair(std::span<tool_call> calls, std::span<message> results) {
    const std::vector<std::size_t> answered = calls_answered_by(results, calls);
    make_ids_distinct(calls);
    std::multimap<std::size_t, message> ordered;
    for (std::size_t at = 0; at < results.size(); ++at) {
      results[at].call_id = answered[at] < calls.size() ? calls[answered[at]].id : "";
      ordered.emplace(answered[at], std::move(results[at]));
    }
    std::ranges::transform(ordered, results.begin(), [](auto& place) { return std::move(place.second); });
  }

 private:
  /// The index of each result's call, or the number of calls if it has none.
  std::vector<std::size_t> calls_answered_by(std::span<const message> results,
                                             std::span<const tool_call> calls) const {
    const std::size_t none = calls.size();
    std::vector<std::size_t> answered(results.size(), none);
    std::vector<bool> is_taken(calls.size());
    // Gives each result the first free call with the same key. An empty key matches nothing.
    const auto match_by = [&](auto key_of_call, auto key_of_result) {
      std::multimap<std::string_view, std::size_t> free;
      for (std::size_t at = 0; at < calls.size(); ++at)
        if (!is_taken[at]) free.emplace(std::invoke(key_of_call, calls[at]), at);
      for (std::size_t at = 0; at < results.size(); ++at) {
        const std::string_view key = std::invoke(key_of_result, results[at]);
        const auto found = free.lower_bound(key);
        if (answered[at] != none || key.empty() || found == free.end() || found->first != key) continue;
        answered[at] = found->second;
        is_taken[found->second] = true;
        free.erase(found);
      }
    };
    // A result with the id of an earlier turn's call has come late, and answers none of these.
    const auto is_late = [&](const message& result) { return earlier_ids_.contains(result.call_id); };
    match_by(&tool_call::id, &message::call_id);
    match_by(&tool_call::name,
             [&](const message& result) { return is_late(result) ? "" : result.name.c_str(); });
    match_by([](const tool_call&) { return "any"; },
             [&](const message& result) { return is_late(result) ? "" : "any"; });
    // What is left may be a second result of a call.
    std::map<std::string_view, std::size_t> places;
    for (std::size_t at = 0; at < calls.size(); ++at) places.emplace(calls[at].id, at);
    places.erase("");
    for (std::size_t at = 0; at < results.size(); ++at)
      if (const auto found = places.find(results[at].call_id); answered[at] == none && found != places.end())
        answered[at] = found->second;
    return answered;
  }

  void make_ids_distinct(std::span<tool_call> calls) {
    std::set<std::string> ids;
    for (tool_call& call : calls) {
      // Mistral's templates want nine letters and digits.
      while (call.id.empty() || !ids.insert(call.id).second) call.id = fmt::format("call{:05}", ++numbered_);
    }
    earlier_ids_.merge(ids);
  }

  std::set<std::string> earlier_ids_;
  int numbered_ = 0;
};

}  // namespace

void pair_results(std::vector<message>& messages) {
  result_pairer pairer;
  for (auto asked = messages.begin(); asked != messages.end(); ++asked) {
    if (asked->calls.empty()) continue;
    const auto end =
        std::find_if(asked + 1, messages.end(), [](const message& next) { return next.from != role::tool; });
    pairer.pair(asked->calls, {asked + 1, end});
  }
}

}  // namespace strata::detail::chat

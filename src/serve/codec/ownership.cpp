#include "codec/ownership.hpp"

#include "strata/hub/digest.hpp"

namespace strata::detail::serve {
namespace {

/// `key` is empty or a digest of fixed length, so different pairs never hash the same bytes.
std::string keyed_digest(const std::string& key, std::string_view text) {
  return detail::digest(detail::digest::algorithm::sha256).add(key).add(" ").add(text).finish();
}

}  // namespace

conversation_owner owner_in(const http_request& request, const field& body) {
  conversation_owner owner{.key = request.key, .lasting = body["store"].flag().value_or(true)};
  if (const std::string salt = body["cache_salt"].text_or(""); !salt.empty())
    owner.salt = keyed_digest(request.key, salt);
  if (const field id = body["strata_conversation"]) owner.labels.push_back(label_for(request.key, id.text()));
  return owner;
}

std::uint64_t label_for(const std::string& key, std::string_view id) {
  return std::stoull(keyed_digest(key, id).substr(0, 16), nullptr, 16);
}

}  // namespace strata::detail::serve

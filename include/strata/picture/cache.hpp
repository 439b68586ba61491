#pragma once

#include <array>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>

#include "strata/picture/read.hpp"

namespace strata::detail {

/// The limits on the pictures of one prompt, all together.
inline constexpr int most_pictures = 256;
inline constexpr std::int64_t most_prompt_pixels = 2'000'000'000;

/// The tokens of a prompt's pictures, from their headers alone. Throws `usage_error` if they pass the limits
/// above, and as `measure_picture` does.
int count_picture_tokens(std::span<const std::string_view> files, const picture_budget& budget);

using picture_test = std::function<bool(const image&)>;

/// Keeps the most recently used pictures, decoded and resized, because a client resends all of a
/// conversation's pictures with every turn. Any thread may call it.
class decoded_picture_cache {
 public:
  static constexpr std::uint64_t default_bytes = std::uint64_t{256} << 20;

  explicit decoded_picture_cache(picture_budget budget, std::uint64_t most_bytes = default_bytes)
      : budget_(budget), most_bytes_(most_bytes) {}

  /// Returns a prompt's pictures, and throws as `count_picture_tokens` and `read_picture` do. It finds only
  /// what was read under the same `scope`, so that no client can tell from its speed what another has sent.
  std::vector<std::shared_ptr<const image>> read(std::span<const std::string_view> files,
                                                 const std::string& scope,
                                                 const std::vector<std::uint64_t>& labels = {});
  /// Returns a picture that was read under `scope` and that `is_wanted`, or null. It counts as read again.
  std::shared_ptr<const image> find_if(const picture_test& is_wanted, const std::string& scope,
                                       const std::vector<std::uint64_t>& labels = {});
  /// Drops the pictures that were last read with this label.
  void erase_labelled(std::uint64_t label);

 private:
  using key = std::pair<std::string, std::array<std::uint64_t, 2>>;  ///< The scope, and the file's hash.
  struct entry {
    key name;
    std::shared_ptr<const image> picture;
    std::vector<std::uint64_t> labels;
  };

  std::shared_ptr<const image> find(const key& name, const std::vector<std::uint64_t>& labels);
  /// Marks the entry as used now. The caller holds the lock.
  std::shared_ptr<const image> use(std::list<entry>::iterator place,
                                   const std::vector<std::uint64_t>& labels);
  void insert(entry added);
  std::list<entry>::iterator erase(std::list<entry>::iterator place);

  const picture_budget budget_;
  const std::uint64_t most_bytes_;
  std::mutex mutex_;
  std::list<entry> entries_;  ///< The least recently used entry comes first.
  std::map<key, std::list<entry>::iterator> places_;
  std::uint64_t bytes_ = 0;
};

}  // namespace strata::detail

#pragma once

#include <filesystem>
#include <functional>
#include <set>

#include "prefix_view.hpp"
#include "strata/os/file.hpp"

namespace strata::detail {

/// A session file, as its header describes it.
struct session_entry {
  std::filesystem::path path;
  std::shared_ptr<const file> unnamed;  ///< Set if the file has lost its name: it goes when this does.
  std::uint64_t bytes = 0;
  snapshot_format format;  ///< Empty if the file is of no use to this program.
  conversation_owner owner;
  std::vector<token_id> tokens;
  prefix_view view;  ///< A view of `tokens`.
};

using shared_entry = std::shared_ptr<const session_entry>;

/// The disk tier's files by name, by their tokens and by when they were last used, so that a lookup need not
/// look at them all. One thread at a time may call it.
class session_index {
 public:
  using file_name = std::filesystem::path::string_type;
  using time = std::filesystem::file_time_type;

  struct usage {
    int files = 0, unnamed_files = 0;
    std::uint64_t bytes = 0;
  };

  /// It replaces any of the same name.
  void insert(const shared_entry& added, time used);
  void erase(const std::filesystem::path& path);
  /// Moves a file's last use forward. False if that is no later, or there is no such file.
  bool touch(const std::filesystem::path& path, time used);

  bool contains(const file_name& name) const { return by_name_.contains(name); }
  const usage& total() const { return total_; }
  usage total(const snapshot_format& format) const;

  /// Looks at every file.
  std::vector<shared_entry> select(const std::function<bool(const session_entry&)>& test) const;
  /// Null if there is none.
  shared_entry longest_unused(bool only_unnamed) const;

  /// The file of `owner`'s that betters `best` the most, or null.
  shared_entry find(std::span<const token_id> prompt, const snapshot_format& format,
                    const conversation_owner& owner, best_match& best) const;
  /// Some of `owner`'s files, among which are all that `newer` makes needless and all that begin with it.
  std::vector<shared_entry> related_files(const prefix_view& newer, const snapshot_format& format,
                                          const conversation_owner& owner) const;

 private:
  /// By owner, and then as in a dictionary: the further two are apart, the fewer tokens they share.
  struct token_order {
    bool operator()(const shared_entry& a, const shared_entry& b) const;
  };

  /// The files of one format.
  struct group {
    usage total;
    std::multiset<shared_entry, token_order> files;
    /// No file has an earlier first checkpoint, or an earlier end.
    int least_place = std::numeric_limits<int>::max(), least_end = std::numeric_limits<int>::max();
  };

  struct record {
    std::multiset<shared_entry, token_order>::iterator by_tokens;
    std::multimap<time, shared_entry>::iterator by_use;
  };

  /// Visits `owner`'s files outwards from where `tokens` would stand, on each side until `visit` gives false.
  /// It is told how many tokens each shares with them.
  static void walk(const group& among, std::span<const token_id> tokens, const conversation_owner& owner,
                   const std::function<bool(const shared_entry& held, int shared)>& visit);

  std::map<file_name, record> by_name_;
  std::map<snapshot_format, group> by_format_;
  std::multimap<time, shared_entry> by_use_;
  usage total_;
};

}  // namespace strata::detail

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
  /// Set for an unnamed file, which the system deletes when this handle closes.
  std::shared_ptr<const file> unnamed;
  std::uint64_t bytes = 0;
  snapshot_format format;  ///< Empty if the file could not be read or is of another version.
  conversation_owner owner;
  std::vector<token_id> tokens;
  prefix_view view;  ///< A view of `tokens`.
};

using shared_entry = std::shared_ptr<const session_entry>;

/// Indexes the disk tier's files by name, by tokens and by time of last use, so that a lookup need not visit
/// them all. It is not thread-safe.
class session_index {
 public:
  using file_name = std::filesystem::path::string_type;
  using time = std::filesystem::file_time_type;

  struct usage {
    int files = 0, unnamed_files = 0;
    std::uint64_t bytes = 0;
  };

  /// Replaces any entry with the same file name.
  void insert(const shared_entry& added, time used);
  void erase(const std::filesystem::path& path);
  /// Sets a file's time of last use. Returns false, and changes nothing, if `used` is not later or the file
  /// is unknown.
  bool touch(const std::filesystem::path& path, time used);

  bool contains(const file_name& name) const { return by_name_.contains(name); }
  const usage& total() const { return total_; }
  usage total(const snapshot_format& format) const;

  /// The files that pass `test`, by a linear search.
  std::vector<shared_entry> select(const std::function<bool(const session_entry&)>& test) const;
  /// The least recently used file, or null if there is none.
  shared_entry longest_unused(bool only_unnamed) const;

  /// Returns the file of `owner` that covers the most of `prompt`, and updates `best`. Null if none beats
  /// `best`.
  shared_entry find(std::span<const token_id> prompt, const snapshot_format& format,
                    const conversation_owner& owner, best_match& best) const;
  /// A superset of the files of `owner` that `newer` supersedes or is a prefix of.
  std::vector<shared_entry> related_files(const prefix_view& newer, const snapshot_format& format,
                                          const conversation_owner& owner) const;

 private:
  /// Orders by owner, and then lexicographically by tokens. So the further apart two files are, the shorter
  /// is their common prefix.
  struct token_order {
    bool operator()(const shared_entry& a, const shared_entry& b) const;
  };

  /// The files of one format.
  struct group {
    usage total;
    std::multiset<shared_entry, token_order> files;
    /// Lower bounds on the files' first checkpoint and on their `end()`, which let a search stop early.
    int least_place = std::numeric_limits<int>::max(), least_end = std::numeric_limits<int>::max();
  };

  struct record {
    std::multiset<shared_entry, token_order>::iterator by_tokens;
    std::multimap<time, shared_entry>::iterator by_use;
  };

  /// Visits the files of `owner` outwards from where `tokens` would sort, in each direction until `visit`
  /// returns false. `shared` is the length of the file's common prefix with `tokens`.
  static void walk(const group& among, std::span<const token_id> tokens, const conversation_owner& owner,
                   const std::function<bool(const shared_entry& held, int shared)>& visit);

  std::map<file_name, record> by_name_;
  std::map<snapshot_format, group> by_format_;
  std::multimap<time, shared_entry> by_use_;
  usage total_;
};

}  // namespace strata::detail

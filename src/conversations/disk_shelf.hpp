#pragma once

#include <mutex>

#include "outline.hpp"
#include "session_reader.hpp"
#include "strata/conversations/store.hpp"

namespace strata::detail {

/// A folder of session files under a budget, which other stores may be using too. It knows its files by their
/// names, and touches no others. One thread may save while another finds and reads. Trouble is a warning.
class disk_shelf {
 public:
  /// A usable file, as its header describes it.
  struct entry {
    std::filesystem::path path;
    std::uint64_t bytes = 0;
    std::vector<token_id> tokens;
    outline shape;  ///< A view of `tokens`.
  };
  using shared_entry = std::shared_ptr<const entry>;

  /// Makes the folder, or throws, and reads its files' headers. The arguments must outlive it.
  disk_shelf(const conversation_format& format, const store_options& options);

  /// The file that betters `best` the most, or null.
  shared_entry find(std::span<const token_id> prompt, offer& best);
  /// Its first `length` tokens, and the checkpoint there. Null if it cannot be read; it is then forgotten.
  std::shared_ptr<const conversation> read(const entry& source, int length);

  /// Writes it with its core checkpoints, in place of the files that it makes needless.
  void save(const conversation& leaving);
  /// Clears what a killed writer left, and what exceeds the budget.
  void tidy();

  /// Fills in the figures for the disk.
  void report(store_status& status) const;

 private:
  /// Brings the index up to date with the folder, and gives the usable files.
  std::vector<shared_entry> refresh();
  shared_entry index(const std::filesystem::path& path);
  void pass_over(const std::filesystem::path& path, const std::exception& problem);

  void write(conversation leaving);
  /// A restored conversation has only the checkpoint that it went on from, and not the system prompt's. False
  /// if `older` has such a one to give, and it cannot be read.
  bool take_over_first_checkpoint(const entry& older, conversation& newer);
  /// Removes files until `bytes` more would fit, or none if that cannot be: the needless, then the oldest.
  void make_room(std::uint64_t bytes, const std::vector<shared_entry>& needless = {}) const;

  const conversation_format& format_;
  const store_options& options_;

  mutable std::recursive_mutex mutex_;
  std::map<std::filesystem::path, shared_entry> known_;  ///< Null for a file that was passed over.
  bool told_of_foreign_ = false;
  int count_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace strata::detail

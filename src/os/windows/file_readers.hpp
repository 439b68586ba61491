#pragma once

// Tracks which files this process reads through the page cache and which with direct I/O. Windows serialises
// direct reads of a file that is also cached or mapped, cutting their speed to a third, so each file is read
// in only one mode at a time.

#include "system.hpp"

namespace strata::detail::windows {

/// Records that `source` is being read in `mode`, until `forget_reader` is called with the same `reader`.
/// `reader` is the handle that reads the file, or the address at which it is mapped.
void note_reader(const void* reader, const file& source, read_mode mode);
void forget_reader(const void* reader);

/// Whether the file has a reader in `mode`, even one opened through another `file` object.
bool has_reader(const file& source, read_mode mode);

}  // namespace strata::detail::windows

#pragma once

#include "settings.hpp"

namespace strata::app {

/// Opens the place where conversations go from RAM, for every engine that the server will load, and says what
/// stays on disk. Unless a folder was named, that is nothing: the files then have no names, and are in the
/// first temporary folder that can be written to. Throws if a folder that was named cannot be made.
void open_conversation_disk(server_options& options);

}  // namespace strata::app

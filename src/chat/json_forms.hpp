#pragma once

// Converts conversations to the JSON variables of a chat template, and reply records to and from JSON.

#include "strata/chat/prompt.hpp"

namespace strata::detail::chat {

/// Renders and tokenizes a normalised conversation, up to the opening of the reply. It ignores `continues`,
/// `level_at_end` and `aside`. If the template rejects the conversation, the adaptations are tried.
std::vector<token_id> encode_conversation(const conversation& talk, const chat_template& layout,
                                          const reply_format& format);
/// The same, but returns the text.
std::string render_conversation(const conversation& talk, const chat_template& layout,
                                const reply_format& format);

/// Whether the template variables ask for the thinking of earlier turns to be kept in the prompt.
bool preserves_thinking(const conversation& talk);

/// A canonical form of a call's arguments. It ignores the changes that clients make when they resend a call:
/// the order of keys, spacing and escapes, 1.0 for 1, and added members that are null or false.
std::string canonical_arguments(const tool_call& call);

/// A reply as the reply cache stores it.
struct reply_record {
  std::size_t message = 0;  ///< This and `earlier` are as in `reply_place`.
  std::string earlier;
  std::string reasoning;
  std::vector<token_id> tokens;  ///< The whole assistant turn, without its end-of-turn token.
};

std::string note_of(const reply_record& record);
/// Parses what `note_of` wrote. Returns nothing if the note is not a record.
std::optional<reply_record> record_in(const std::string& note);

}  // namespace strata::detail::chat

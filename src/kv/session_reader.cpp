#include "session_reader.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>

#include "strata/core/fail.hpp"
#include "strata/os/cores.hpp"
#include "strata/os/memory.hpp"

namespace strata::detail {
namespace {

constexpr std::uint64_t largest_header = 128 * mib;
/// Enough threads to keep a fast SSD busy while some of them verify checksums.
constexpr std::size_t most_readers = 8;

/// Makes text from a file safe to show in a one-line message.
std::string printable(std::string_view text) {
  std::string shown(text.substr(0, 200));
  std::ranges::replace_if(shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

}  // namespace

struct session_reader::piece {
  std::span<std::byte> bytes;
  std::uint64_t offset = 0, checksum = 0;
};

session_reader::session_reader(const std::filesystem::path& path)
    : session_reader(std::make_shared<const file>(path)) {}

session_reader::session_reader(std::shared_ptr<const file> source, std::uint64_t bytes)
    : file_(std::move(source)), bytes_(bytes) {
  read_header();
  pages_ = pages_for(header_.tokens.size(), header_.format);
  check_contents();
}

void session_reader::refuse(std::string_view fault) const {
  fail<damaged_session>("{} is damaged: {}; send the conversation again", file_->path().string(), fault);
}

void session_reader::read_header() {
  constexpr session_preamble ours;
  session_preamble preamble{.magic = {}};
  if (bytes_ >= sizeof preamble) file_->read_at(0, std::as_writable_bytes(std::span(&preamble, 1)));
  if (preamble.magic != ours.magic)
    fail<damaged_session>("{} is not a session file of this program; send the conversation again",
                          file_->path().string());
  if (preamble.version < 1 || preamble.version > ours.version)
    fail<foreign_session>(
        "{} is a session file of version {}, and this program reads versions 1 to {}; use the "
        "release that saved it",
        file_->path().string(), preamble.version, ours.version);

  body_offset_ = sizeof preamble + preamble.header_bytes;
  if (body_offset_ > std::min(bytes_, largest_header)) refuse("its header is cut short or too large");
  std::string bytes(preamble.header_bytes, '\0');
  file_->read_at(sizeof preamble, std::as_writable_bytes(std::span(bytes)));
  if (checksum_of(std::as_bytes(std::span(bytes))) != preamble.header_checksum)
    refuse("its header fails its checksum");
  version_ = static_cast<int>(preamble.version);
  if (!decode(bytes, preamble.version, header_)) refuse("its header makes no sense");
}

void check_format(const std::filesystem::path& path, const snapshot_format& theirs,
                  const snapshot_format& wanted) {
  if (theirs.model != wanted.model || theirs.vocabulary != wanted.vocabulary)
    fail<foreign_session>("{} was saved with another model; load that model, or send the conversation again",
                          path.string());
  if (theirs != wanted)
    fail<foreign_session>(
        "{} was saved with other settings ({}) than these ({}); use those, or send the "
        "conversation again",
        path.string(), printable(theirs.layout), wanted.layout);
}

void session_reader::check_contents() const {
  const snapshot_format& format = header_.format;
  // Negative tokens are picture keys (model/vision/picture_keys.hpp), which index nothing.
  if (std::ranges::any_of(header_.tokens, [&](token_id id) { return id >= format.vocabulary; }))
    refuse("it has a token outside the vocabulary");
  if (!std::ranges::all_of(header_.usage, [](float usage) { return std::isfinite(usage); }))
    refuse("its expert usage is not a number");
  int previous = -1;
  for (const auto [place, applied] : header_.checkpoints) {
    if (place <= previous || place > std::ssize(header_.tokens) || applied < 0 || applied > place)
      refuse("it has a checkpoint out of place");
    previous = place;
  }
  const std::size_t states = header_.checkpoints.size();
  if (header_.checksums.size() !=
      pages_ * pieces_in(format.page_bytes) + states * pieces_in(format.state_bytes))
    refuse("it lacks checksums");
  const std::uint64_t bytes = body_offset_ + pages_ * format.page_bytes + states * format.state_bytes;
  if (bytes_ != bytes) refuse(fmt::format("it has {} bytes, not {}", bytes_, bytes));
}

void session_reader::pad_to(const snapshot_format& padded) {
  padded_page_bytes_ = padded.page_bytes;
  padded_state_bytes_ = padded.state_bytes;
}

blob session_reader::plan_blob(std::size_t bytes, std::size_t padded_bytes, std::uint64_t offset,
                               std::size_t first_checksum, std::vector<piece>& pieces) const {
  blob made = std::make_shared<const page_buffer>(std::max(bytes, padded_bytes));
  for (std::size_t i = 0; i < pieces_in(bytes); ++i)
    pieces.push_back({piece_of(made->bytes().first(bytes), i),
                      body_offset_ + offset + i * session_piece_bytes,
                      header_.checksums[first_checksum + i]});
  return made;
}

blob session_reader::plan_page(std::size_t index, std::vector<piece>& pieces) const {
  const std::size_t bytes = header_.format.page_bytes;
  return plan_blob(bytes, padded_page_bytes_, index * bytes, index * pieces_in(bytes), pieces);
}

checkpoint session_reader::plan_checkpoint(std::size_t index, std::vector<piece>& pieces) const {
  const std::size_t bytes = header_.format.state_bytes, page_bytes = header_.format.page_bytes;
  return {plan_blob(bytes, padded_state_bytes_, pages_ * page_bytes + index * bytes,
                    pages_ * pieces_in(page_bytes) + index * pieces_in(bytes), pieces),
          header_.checkpoints[index].applied};
}

void session_reader::fill(const std::vector<piece>& pieces) const {
  std::uint64_t bytes = 0;
  for (const piece& part : pieces) bytes += part.bytes.size();
  if (bytes > available_memory())
    fail("{} needs {} of RAM, which is not free; close other programs", file_->path().string(),
         format_bytes(bytes));

  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < pieces.size(); i = next++) {
      file_->read_at(pieces[i].offset, pieces[i].bytes);
      if (checksum_of(pieces[i].bytes) == pieces[i].checksum) continue;
      next = pieces.size();
      refuse(fmt::format("the part at byte {} fails its checksum", pieces[i].offset));
    }
  };
  const std::vector<int> cores = physical_cores();
  std::vector<std::future<void>> readers(std::min({most_readers, cores.size(), bytes / session_piece_bytes}));
  for (std::size_t i = 0; i < readers.size(); ++i)
    readers[i] = std::async(std::launch::async, [&work, core = cores[i]] {
      pin_this_thread(core);  // Otherwise every reader would inherit the single core of a pinned caller.
      work();
    });
  work();
  for (std::future<void>& reader : readers) reader.get();
}

kv_snapshot session_reader::read(int length, int first_place) const {
  kv_snapshot result{.tokens = {header_.tokens.begin(), header_.tokens.begin() + length},
                     .usage = header_.usage,
                     .owner = header_.owner};
  std::vector<piece> pieces;
  for (std::size_t page = 0; page < pages_for(length, header_.format); ++page)
    result.pages.push_back(plan_page(page, pieces));
  for (std::size_t i = 0; i < header_.checkpoints.size(); ++i)
    if (const int place = header_.checkpoints[i].place; place >= first_place && place <= length)
      result.checkpoints[place] = plan_checkpoint(i, pieces);
  fill(pieces);
  return result;
}

checkpoint session_reader::read_first_checkpoint() const {
  std::vector<piece> pieces;
  checkpoint first = plan_checkpoint(0, pieces);
  fill(pieces);
  return first;
}

session_origin read_session_origin(const std::filesystem::path& path) {
  const session_reader reader(path);
  return {reader.version(), reader.header().format.model, reader.header().format.layout,
          reader.header().owner};
}

std::shared_ptr<const kv_snapshot> read_session(const std::filesystem::path& path,
                                                const snapshot_format& format) {
  return read_padded_session(path, format, format);
}

std::shared_ptr<const kv_snapshot> read_padded_session(const std::filesystem::path& path,
                                                       const snapshot_format& format,
                                                       const snapshot_format& padded) {
  session_reader reader(path);
  check_format(path, reader.header().format, format);
  reader.pad_to(padded);
  return std::make_shared<const kv_snapshot>(reader.read(static_cast<int>(reader.header().tokens.size()), 0));
}

}  // namespace strata::detail

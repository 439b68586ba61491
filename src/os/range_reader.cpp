#include "strata/os/range_reader.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "strata/core/fail.hpp"
#include "strata/core/portable.hpp"

namespace strata::detail {
namespace {

/// Larger reads are no faster, and delay the arrival of their first bytes.
constexpr std::size_t largest_useful_read = 4 * mib;
constexpr std::size_t least_buffer = 16 * direct_alignment;

/// How many times a read that fails or makes no progress is retried before it is reported.
constexpr int most_retries = 2;

std::uint64_t block_start(std::uint64_t offset) { return offset - offset % direct_alignment; }

/// Checks alignment here, because some systems, such as Wine, accept a misaligned direct read and hide the
/// bug.
void assert_aligned(const read_request& read) {
  if ((read.offset | read.out.size() | reinterpret_cast<std::uintptr_t>(read.out.data())) % direct_alignment)
    throw std::logic_error("a direct read is not aligned");
}

std::unique_ptr<read_queue> open_best_queue(int depth) {
  auto queue = open_system_queue(depth);
  return queue ? std::move(queue) : open_threaded_queue(depth);
}

}  // namespace

range_reader::range_reader(std::span<const file* const> files, reader_settings settings)
    : settings_(std::move(settings)),
      buffer_(block_start(std::max(settings_.buffer_bytes, least_buffer))),
      largest_request_(block_start(std::min(largest_useful_read, buffer_.size() / 4))),
      queue_(settings_.open_queue ? settings_.open_queue(settings_.depth)
                                  : open_best_queue(settings_.depth)) {
  for (const file* source : files) {
    open_file opened{file_watch(*source), read_handle::open(*source, settings_.mode), settings_.mode};
    if (!opened.handle) opened.handle = read_handle::open(*source, opened.mode = read_mode::cached);
    if (!opened.handle)
      fail("cannot open {} again; check that it is still there, and raise ulimit -n",
           source->path().string());
    files_.try_emplace(source, std::move(opened));
  }
}

bool range_reader::is_direct() const {
  return std::ranges::all_of(files_, [](const auto& each) { return each.second.mode == read_mode::direct; });
}

void range_reader::start(std::span<byte_range> ranges, std::size_t grain) {
  std::ranges::sort(ranges, [](const byte_range& a, const byte_range& b) {
    return a.source != b.source ? std::less{}(a.source, b.source) : a.offset < b.offset;
  });
  const std::size_t earlier = requests_.size();
  const std::size_t largest = std::clamp(grain, 2 * direct_alignment, largest_request_);
  const std::size_t largest_piece = largest - direct_alignment;
  for (const byte_range& range : ranges) {
    backlog_bytes_ += range.out.size();
    for (std::size_t done = 0; done < range.out.size(); done += largest_piece) {
      const auto part = range.out.subspan(done, std::min(largest_piece, range.out.size() - done));
      add({range.source, range.offset + done, part, range.tag}, requests_.size() > earlier, largest);
    }
  }
  launch();
}

void range_reader::add(const byte_range& piece, bool may_merge, std::size_t largest) {
  open_file& from = files_.at(piece.source);
  const bool direct = from.mode == read_mode::direct;
  const std::uint64_t begin = direct ? block_start(piece.offset) : piece.offset;
  const std::uint64_t end = piece.offset + piece.out.size();
  const auto joins = [&](const request& last) {
    return last.from == &from && begin >= last.begin && end - last.begin <= largest &&
           begin <= round_up<std::uint64_t>(last.end, direct_alignment) + settings_.merge_gap;
  };
  if (!direct || !may_merge || !joins(requests_.back())) requests_.push_back({&from, direct, begin, end});
  request& last = requests_.back();
  last.end = std::max(last.end, end);
  last.pieces.push_back(piece);
}

/// Reserves space for a direct read in the bounce buffer, which is a ring, or returns false if it is full. A
/// cached read goes straight to its destination.
bool range_reader::find_room(request& next) {
  if (!next.buffered) {
    next.room = next.pieces.front().out;
    return true;
  }
  const auto size = round_up<std::size_t>(next.end - next.begin, direct_alignment);
  std::size_t place = 0;
  if (!lent_.empty()) {
    const std::size_t oldest = lent_.front().data() - buffer_.data();
    place = lent_.back().data() + lent_.back().size() - buffer_.data();
    if (place > oldest && place + size > buffer_.size()) place = 0;
    if (place <= oldest && place + size > oldest) return false;
  }
  next.room = lent_.emplace_back(buffer_.bytes().subspan(place, size));
  return true;
}

void range_reader::issue(std::uint64_t serial) {
  request& next = requests_[serial - first_serial_];
  if (next.buffered) next.arrived = block_start(next.arrived);
  outgoing_.push_back(
      {next.from->handle.get(), next.begin + next.arrived, next.room.subspan(next.arrived), serial});
  if (next.from->mode == read_mode::direct) assert_aligned(outgoing_.back());
  ++in_flight_;
}

void range_reader::launch() {
  while (launched_ < requests_.size() && in_flight_ < settings_.depth && find_room(requests_[launched_]))
    issue(first_serial_ + launched_++);
  if (!outgoing_.empty()) queue_->submit(outgoing_);
  outgoing_.clear();
}

/// Handles one completed read, and returns whether its request now has all its bytes. If not, the request is
/// reissued or reported as failed.
bool range_reader::handle_completion(const finished_read& read) {
  request& current = requests_[read.tag - first_serial_];
  open_file& from = *current.from;
  const auto& [bytes, problem] = read.outcome;
  --in_flight_;
  bytes_read_ += bytes;
  current.arrived += bytes;
  if (current.begin + current.arrived >= current.end) return true;

  if (problem == std::errc::invalid_argument && from.mode == read_mode::direct) {
    if (auto cached = read_handle::open(from.watch.source(), read_mode::cached)) {
      from.retired = std::exchange(from.handle, std::move(cached));
      from.mode = read_mode::cached;
    }
  }
  const bool advanced = bytes >= (current.buffered ? direct_alignment : 1);
  if (advanced || ++current.retries <= most_retries) {
    issue(read.tag);
    return false;
  }
  const std::string path = from.watch.source().path().string();
  const std::uint64_t offset = current.begin + current.arrived;
  give_up(current,
          problem
              ? fmt::format("cannot read {} at byte {}: {}; check the disk", path, offset, problem.message())
              : fmt::format("{} is truncated: it has no byte {}; restore it and start again", path, offset));
  return false;
}

void range_reader::give_up(request& failed, const std::string& problem) {
  for (const byte_range& piece : failed.pieces) finished_.push_back({piece.tag, piece.out.size(), problem});
  failed.delivered = failed.pieces.size();
}

void range_reader::receive(bool wait) {
  incoming_.clear();
  if (in_flight_ > 0) queue_->collect(incoming_, wait);
  const open_file* checked = nullptr;
  std::string problem;
  for (const finished_read& read : incoming_) {
    if (!handle_completion(read)) continue;
    request& whole = requests_[read.tag - first_serial_];
    if (std::exchange(checked, whole.from) != whole.from) problem = checked->watch.problem();
    if (problem.empty()) {
      landed_.push_back(&whole);
    } else {
      give_up(whole, problem);
    }
  }
}

void range_reader::deliver(std::size_t most_copied) {
  copies_.clear();
  while (!landed_.empty()) {
    request& whole = *landed_.front();
    byte_range& piece = whole.pieces[whole.delivered];
    const auto part = whole.buffered ? piece.out.first(std::min(piece.out.size(), most_copied)) : piece.out;
    if (part.empty()) break;
    if (whole.buffered) {
      copies_.emplace_back(whole.room.data() + (piece.offset - whole.begin), part);
      most_copied -= part.size();
    }
    finished_.push_back({piece.tag, part.size(), {}});
    piece.offset += part.size();
    piece.out = piece.out.subspan(part.size());
    if (piece.out.empty() && ++whole.delivered == whole.pieces.size()) landed_.pop_front();
  }
  const auto copy = [&](int i) {
    std::memcpy(copies_[i].second.data(), copies_[i].first, copies_[i].second.size());
  };
  const auto count = static_cast<int>(copies_.size());
  if (settings_.share_copies && count > 1) return settings_.share_copies(count, copy);
  for (int i = 0; i < count; ++i) copy(i);
}

std::span<const finished_range> range_reader::collect(bool wait, std::size_t most_copied) {
  finished_.clear();
  do {
    receive(wait && landed_.empty());
    launch();  // Keep the disk busy while the bytes are copied out.
    deliver(wait ? std::max<std::size_t>(most_copied, 1) : most_copied);
    for (; !idle() && requests_.front().delivered == requests_.front().pieces.size(); requests_.pop_front()) {
      if (requests_.front().buffered) lent_.pop_front();
      ++first_serial_;
      --launched_;
    }
    launch();
  } while (wait && finished_.empty() && !idle());
  for (const finished_range& range : finished_) backlog_bytes_ -= range.bytes;
  return finished_;
}

void range_reader::finish() {
  std::string first_problem;
  while (!idle())
    for (const finished_range& range : collect(true))
      if (first_problem.empty()) first_problem = range.problem;
  if (!first_problem.empty()) throw error(first_problem);
}

}  // namespace strata::detail

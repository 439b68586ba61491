#include "strata/storage/choice.hpp"

#include <algorithm>
#include <set>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

/// In bytes per second. Any SSD is faster than this.
constexpr double slow_drive_rate = 200.0 * mib;

std::string format_rate(double bytes_per_second) {
  return format_bytes(static_cast<std::uint64_t>(bytes_per_second)) + "/s";
}

/// The bytes of RAM that a policy may use to keep experts.
std::uint64_t budget_of(const storage_facts& facts) {
  const std::uint64_t wanted = std::min(facts.experts, facts.budget.value_or(facts.experts));
  if (wanted == facts.experts && wanted <= facts.spare_ram) return wanted;
  return std::min(wanted, left_of(facts.spare_ram, facts.overhead));
}

std::pair<storage_kind, const char*> choose_automatically(const storage_facts& facts, std::uint64_t budget) {
  if (facts.device_holds_all) return {storage_kind::mmap, "no expert is read after the start"};
  if (budget == facts.experts) return {storage_kind::resident, "they all fit"};
  if (facts.overhead > facts.spare_ram) return {storage_kind::mmap, "there is no RAM for buffers"};
  if (!facts.budget && facts.in_ram) return {storage_kind::mmap, "their files are in RAM already"};
  if (!facts.budget && !facts.drive.direct)
    return {storage_kind::mmap, "the file system has no direct reads"};
  if (budget + facts.device_core >= facts.experts) return {storage_kind::resident, "VRAM holds the rest"};
  const std::uint64_t outside = facts.spare_ram - facts.overhead - budget;
  if (outside >= (facts.experts - budget) / 4)
    return {storage_kind::cached_overlapped, "the system can cache what the budget leaves out"};
  return {storage_kind::unbuffered, "the rest come from the drive"};
}

}  // namespace

bool are_in_ram(std::span<const layer_experts> experts, const std::function<bool(const file&)>& is_cached) {
  std::set<const file*> seen;
  for (const layer_experts& moe_layer : experts)
    for (const expert_part& part : moe_layer.parts)
      if (seen.insert(part.source).second && !is_cached(*part.source)) return false;
  return true;
}

storage_choice choose_storage(storage_kind asked, const storage_facts& facts) {
  storage_choice choice{.kind = asked, .budget = budget_of(facts)};
  const char* why = "as asked";
  if (asked == storage_kind::automatic)
    std::tie(choice.kind, why) = choose_automatically(facts, choice.budget);
  const bool maps = choice.kind == storage_kind::mmap;
  const bool holds_all = choice.budget == facts.experts;
  choice.has_transit = (maps || !holds_all) && facts.overhead <= facts.spare_ram;
  if (!maps && !holds_all && !choice.has_transit)
    fail("storage needs {} of RAM for its reads but may have only {}; use {}, free some RAM or raise {}",
         format_bytes(facts.overhead), format_bytes(facts.spare_ram), option_name("storage", "mmap"),
         option_name("ram_limit"));
  choice.ram_bytes = (maps ? 0 : choice.budget) + (choice.has_transit ? facts.overhead : 0);

  choice.reason = fmt::format("{} of experts, {} of RAM to spare", format_bytes(facts.experts),
                              format_bytes(facts.spare_ram));
  if (!maps && !holds_all) choice.reason += fmt::format(", {} kept there", format_bytes(choice.budget));
  if (!holds_all && facts.drive.bytes_per_second > 0)
    choice.reason += ", a drive of " + format_rate(facts.drive.bytes_per_second);
  choice.reason += fmt::format(": {}", why);
  return choice;
}

std::string diagnose_load(std::uint64_t bytes, double seconds, const drive_probe& drive, bool low_priority) {
  constexpr double least_seconds = 10;  // A shorter load is not worth a warning.
  const double rate = static_cast<double>(bytes) / std::max(seconds, least_seconds);
  if (seconds < least_seconds || rate >= std::max(slow_drive_rate, drive.bytes_per_second / 3)) return {};
  const std::string slow = "loading went at only " + format_rate(rate);
  if (low_priority)
    return slow +
           ", because this process has a low priority for reads: start it without ionice, or raise its "
           "task's priority";
  if (!drive.direct)
    return slow +
           ", on a file system without direct reads, such as a network's or a container's: move the model to "
           "a local SSD";
  if (drive.bytes_per_second < slow_drive_rate)
    return slow +
           ", which is all that the drive gives, as a hard disk or a USB link does: move the model to an SSD";
  return fmt::format(
      "{} from a drive that gives {}: look for another program that is using it, a virus scanner, or "
      "swapping",
      slow, format_rate(drive.bytes_per_second));
}

}  // namespace strata::detail

#include "strata/os/hardware.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "strata/core/sizes.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t display_class = 0x03;

std::string first_line(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

/// Parses the number at the start of `text`, in decimal, or in hexadecimal after 0x.
std::uint64_t number_at(const std::string& text) { return std::strtoull(text.c_str(), nullptr, 0); }

/// Returns the value of `label` in a file of "label: value" lines.
std::string value_of(const fs::path& file, std::string_view label) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    const std::size_t value = line.find_first_not_of(": \t", line.find(':'));
    if (line.starts_with(label) && value != std::string::npos) return line.substr(value);
  }
  return {};
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

fs::path real_path(const fs::path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code ignored;
  std::vector<fs::path> entries(fs::directory_iterator(folder, ignored), {});
  std::ranges::sort(entries);
  return entries;
}

/// Converts a link speed such as "16.0 GT/s PCIe" to a PCIe generation.
int generation_of(const std::string& speed) {
  constexpr std::uint64_t gigatransfers[] = {2, 5, 8, 16, 32, 64};
  return static_cast<int>(std::ranges::upper_bound(gigatransfers, number_at(speed)) - gigatransfers);
}

/// Finds the GPU's PCIe generation and lane count as the minimum over every hop up to the root port. The last
/// hop alone would mislead: a Radeon's leads to an internal switch, and always reports full speed.
void describe_link(graphics_card& card, const fs::path& device) {
  const auto lower = [](int& least, int value) {
    if (value > 0 && (least == 0 || value < least)) least = value;
  };
  for (fs::path hop = real_path(device); is_there(hop / "max_link_speed"); hop = hop.parent_path()) {
    lower(card.generation, generation_of(first_line(hop / "max_link_speed")));
    lower(card.lanes, static_cast<int>(number_at(first_line(hop / "current_link_width"))));
  }
}

graphics_card card_at(const fs::path& device, card_maker maker, const fs::path& root) {
  graphics_card card{.maker = maker, .name = first_line(device / "product_name")};
  if (card.name.empty())
    card.name =
        fmt::format("{} card at {}", maker == card_maker::amd ? "AMD" : "NVIDIA", device.filename().string());
  card.vram = number_at(first_line(device / "mem_info_vram_total"));
  if (card.vram > 0 && is_there(root / "dev/kfd")) card.driver = "amdgpu";
  describe_link(card, device);
  return card;
}

/// The PCI device ids of the A series (Alchemist) and of the B series (Battlemage).
bool is_arc(std::uint64_t id) { return id >> 8 == 0x56 || id >> 8 == 0xe2; }

/// The size of BAR 2, the window through which the CPU reaches an Arc's VRAM. Each line of `resource` starts
/// with a BAR's first and last address.
std::uint64_t vram_window_of(const fs::path& device) {
  std::ifstream in(device / "resource");
  std::string first, last, flags;
  for (int bar = 0; bar <= 2; ++bar) in >> first >> last >> flags;
  return in && number_at(last) > number_at(first) ? number_at(last) - number_at(first) + 1 : 0;
}

/// Intel's drivers do not put the VRAM's size in sysfs. A resized BAR has that size, rounded up to a power of
/// two, so only the other sizes need a table.
std::uint64_t arc_vram(std::uint64_t id, std::uint64_t window) {
  constexpr std::pair<std::uint64_t, std::uint64_t> gibibytes_by_id[] = {
      {0x5691, 12},  // A730M
      {0x56a5, 6},   // A380
      {0x56b1, 6},   // Pro A40 and A50
      {0x56b3, 12},  // Pro A60
      {0xe20b, 12},  // B580
      {0xe20c, 10},  // B570
      {0xe211, 24},  // Pro B60
  };
  for (const auto& [listed, gibibytes] : gibibytes_by_id)
    if (listed == id) return std::min(gibibytes * gib, window);
  return window;
}

graphics_card arc_at(const fs::path& device, std::uint64_t id, const fs::path& root) {
  graphics_card card{.maker = card_maker::intel, .name = "Intel Arc at " + device.filename().string()};
  for (const fs::path& node : entries_of(device / "drm")) {
    if (node.filename().string().starts_with("renderD") && is_there(root / "dev/dri" / node.filename()))
      card.driver = real_path(device / "driver").filename();
  }
  const std::uint64_t window = vram_window_of(device);
  card.has_small_bar = window > 0 && window < gib;
  if (!card.has_small_bar) card.vram = arc_vram(id, window);
  // The GPU, and the port of the card's own switch that leads to it, may report PCIe 1.0 x1 at any speed.
  describe_link(card, real_path(device).parent_path().parent_path());
  return card;
}

/// Returns the type of the file system on a device. In mountinfo the device number is the third field, and
/// the type follows " - ".
std::string file_system_on(std::string_view device_number, const fs::path& root) {
  std::ifstream in(root / "proc/self/mountinfo");
  for (std::string line; std::getline(in, line);) {
    std::string word;
    std::istringstream(line) >> word >> word >> word;
    const std::size_t dash = line.find(" - ");
    if (word == device_number && dash != std::string::npos) return line.substr(dash + 3);
  }
  return {};
}

drive_kind kind_of_block(fs::path block) {
  if (is_there(block / "partition")) block = block.parent_path();
  // An encrypted, logical or RAID volume is classified by its first underlying device.
  if (const auto beneath = entries_of(block / "slaves"); !beneath.empty())
    return kind_of_block(real_path(beneath.front()));
  const std::string name = block.filename();
  if (name.starts_with("nvme")) return drive_kind::nvme;
  if (!name.starts_with("sd")) return drive_kind::unknown;
  if (first_line(block / "queue/rotational") == "0") return drive_kind::ssd;
  // Virtual disks and USB bridges report "rotational" even for an SSD, so trust it only for ATA disks.
  return first_line(block / "device/vendor").starts_with("ATA") ? drive_kind::hard_disk : drive_kind::unknown;
}

}  // namespace

std::vector<graphics_card> graphics_cards(std::string_view root) {
  std::vector<graphics_card> cards;
  for (const fs::path& device : entries_of(fs::path(root) / "sys/bus/pci/devices")) {
    const auto maker = static_cast<card_maker>(number_at(first_line(device / "vendor")));
    if (number_at(first_line(device / "class")) >> 16 != display_class) continue;
    if (maker == card_maker::amd || maker == card_maker::nvidia)
      cards.push_back(card_at(device, maker, root));
    if (const std::uint64_t id = number_at(first_line(device / "device"));
        maker == card_maker::intel && is_arc(id))
      cards.push_back(arc_at(device, id, root));
  }
  return cards;
}

std::optional<card_budgets> budgets_of_card(std::uint64_t /*luid*/) { return std::nullopt; }

bool has_windows_display_drivers(std::string_view root) {
  std::error_code unreachable;
  return std::filesystem::exists(std::filesystem::path(root) / "dev/dxg", unreachable);
}

std::string processor_name(std::string_view root) {
  return value_of(fs::path(root) / "proc/cpuinfo", "model name");
}

std::optional<std::uint64_t> commit_left(std::string_view root) {
  const fs::path proc = fs::path(root) / "proc";
  if (first_line(proc / "sys/vm/overcommit_memory") != "2") return std::nullopt;
  const std::uint64_t limit = number_at(value_of(proc / "meminfo", "CommitLimit"));
  return kib * left_of(limit, number_at(value_of(proc / "meminfo", "Committed_AS")));
}

drive_kind kind_of_drive(const fs::path& path, std::string_view root) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return drive_kind::unknown;
  const std::string number = fmt::format("{}:{}", major(status.st_dev), minor(status.st_dev));
  const std::string type = file_system_on(number, root);
  for (const std::string_view remote : {"nfs", "cifs", "smb", "9p", "ceph", "fuse.sshfs"})
    if (type.starts_with(remote)) return drive_kind::network;
  const fs::path block = real_path(fs::path(root) / "sys/dev/block" / number);
  return block.empty() ? drive_kind::unknown : kind_of_block(block);
}

}  // namespace strata::detail

// Hardware detection, tested on fake /proc and /sys trees with Linux's layout.

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "strata/os/hardware.hpp"
#include "support/files.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

struct fake_system {
  test::scratch_folder folder;
  std::string root = folder.path().string();

  void set(const std::string& name, const std::string& text) const {
    fs::create_directories((folder / name).parent_path());
    test::write_file(folder / name, text + '\n');
  }

  void link(const std::string& name, const std::string& target) const {
    fs::create_directories((folder / name).parent_path());
    fs::create_directory_symlink(folder / target, folder / name);
  }

  void add_pci(const std::string& path, const char* vendor, const char* kind, const char* speed,
               int lanes) const {
    set(path + "/vendor", vendor);
    set(path + "/class", kind);
    set(path + "/max_link_speed", speed);
    set(path + "/current_link_width", std::to_string(lanes));
    link("sys/bus/pci/devices/" + fs::path(path).filename().string(), path);
  }

  std::string device_number() const {
    struct stat status{};
    REQUIRE(::stat(root.c_str(), &status) == 0);
    return fmt::format("{}:{}", major(status.st_dev), minor(status.st_dev));
  }

  drive_kind drive() const { return kind_of_drive(folder.path(), root); }
};

TEST_CASE("empty /proc and /sys trees yield no hardware") {
  const fake_system system;
  CHECK(graphics_cards(system.root).empty());
  CHECK(processor_name(system.root).empty());
  CHECK(!commit_left(system.root));
  CHECK(system.drive() == drive_kind::unknown);
}

TEST_CASE("a Radeon's PCIe speed is its slot's, not that of its internal switch") {
  const fake_system system;
  const std::string slot = "sys/devices/pci0000:00/0000:00:01.1";
  const std::string card = slot + "/0000:01:00.0/0000:03:00.0";
  system.add_pci(slot, "0x1022", "0x060400", "8.0 GT/s PCIe", 4);
  system.add_pci(slot + "/0000:01:00.0", "0x1002", "0x060400", "16.0 GT/s PCIe", 4);
  system.add_pci(card, "0x1002", "0x030000", "16.0 GT/s PCIe", 16);
  system.add_pci(slot + "/0000:01:00.0/0000:03:00.1", "0x1002", "0x040300", "16.0 GT/s PCIe", 16);
  system.set(card + "/mem_info_vram_total", "17163091968");
  CHECK(graphics_cards(system.root).at(0).driver.empty());

  system.set("dev/kfd", "");
  const auto cards = graphics_cards(system.root);
  REQUIRE(cards.size() == 1);
  CHECK(cards[0].maker == card_maker::amd);
  CHECK(cards[0].driver == "amdgpu");
  CHECK(cards[0].vram == 17163091968);
  CHECK(cards[0].generation == 3);
  CHECK(cards[0].lanes == 4);
}

TEST_CASE("an Arc's VRAM follows from its BAR, and its PCIe speed from its switch's upstream port") {
  const fake_system system;
  const std::string slot = "sys/devices/pci0000:00/0000:00:01.0", upstream = slot + "/0000:01:00.0";
  const std::string card = upstream + "/0000:02:01.0/0000:03:00.0";
  const std::string integrated = "sys/devices/pci0000:00/0000:00:02.0";
  system.add_pci(slot, "0x8086", "0x060400", "32.0 GT/s PCIe", 8);
  system.add_pci(upstream, "0x8086", "0x060400", "16.0 GT/s PCIe", 8);
  system.add_pci(upstream + "/0000:02:01.0", "0x8086", "0x060400", "2.5 GT/s PCIe", 1);
  system.add_pci(card, "0x8086", "0x030000", "2.5 GT/s PCIe", 1);
  system.add_pci(integrated, "0x8086", "0x030000", "Unknown", 0);
  system.set(integrated + "/device", "0xa780");
  system.set(card + "/drm/renderD129/dev", "226:129");
  system.set("sys/bus/pci/drivers/xe/bind", "");
  system.link(card + "/driver", "sys/bus/pci/drivers/xe");
  const auto arc_with = [&](const char* id, std::string_view last_address) {
    system.set(card + "/device", id);
    system.set(card + "/resource", fmt::format("0x0000000078000000 0x0000000078ffffff 0x0000000000140204\n"
                                               "0x0000000000000000 0x0000000000000000 0x0000000000000000\n"
                                               "0x0000006800000000 {} 0x000000000014220c",
                                               last_address));
    const auto cards = graphics_cards(system.root);
    REQUIRE(cards.size() == 1);
    return cards[0];
  };
  CHECK(arc_with("0x56a0", "0x0000006bffffffff").driver.empty());

  system.set("dev/dri/renderD129", "");
  const graphics_card a770 = arc_with("0x56a0", "0x0000006bffffffff");
  CHECK(a770.maker == card_maker::intel);
  CHECK(a770.driver == "xe");
  CHECK(a770.vram == 16ULL << 30);
  CHECK(a770.generation == 4);
  CHECK(a770.lanes == 8);
  CHECK(!a770.has_small_bar);
  CHECK(arc_with("0xe20b", "0x0000006bffffffff").vram == 12ULL << 30);
  CHECK(arc_with("0xe20b", "0x000000680fffffff").has_small_bar);
}

TEST_CASE("the processor's name and the commit limit are read") {
  const fake_system system;
  system.set("proc/cpuinfo", "model\t\t: 97\nmodel name\t: AMD Ryzen 5 7600 6-Core Processor");
  CHECK(processor_name(system.root) == "AMD Ryzen 5 7600 6-Core Processor");
  system.set("proc/meminfo", "CommitLimit:     3000 kB\nCommitted_AS:    1000 kB");
  system.set("proc/sys/vm/overcommit_memory", "0");
  CHECK(!commit_left(system.root));
  system.set("proc/sys/vm/overcommit_memory", "2");
  CHECK(commit_left(system.root) == 2000 * 1024);
}

TEST_CASE("a disk's kind is found through partitions and encryption") {
  const fake_system system;
  system.set("sys/devices/nvme0n1/nvme0n1p3/partition", "3");
  system.link("sys/devices/dm-0/slaves/nvme0n1p3", "sys/devices/nvme0n1/nvme0n1p3");
  system.link("sys/dev/block/" + system.device_number(), "sys/devices/dm-0");
  CHECK(system.drive() == drive_kind::nvme);
  system.set("proc/self/mountinfo",
             "36 35 " + system.device_number() + " / /mnt rw shared:1 - nfs4 nas:/models rw");
  CHECK(system.drive() == drive_kind::network);
}

TEST_CASE("a virtual disk that claims to be rotational is not taken for a hard disk") {
  const fake_system system;
  system.set("sys/devices/sda/queue/rotational", "0");
  system.link("sys/dev/block/" + system.device_number(), "sys/devices/sda");
  CHECK(system.drive() == drive_kind::ssd);
  system.set("sys/devices/sda/queue/rotational", "1");
  system.set("sys/devices/sda/device/vendor", "Msft    ");
  CHECK(system.drive() == drive_kind::unknown);
  system.set("sys/devices/sda/device/vendor", "ATA     ");
  CHECK(system.drive() == drive_kind::hard_disk);
}

}  // namespace
}  // namespace strata::detail

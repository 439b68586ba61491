#include "strata/picture/read.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "strata/core/error.hpp"
#include "strata/picture/cache.hpp"
#include "support/files.hpp"

namespace strata::test {
namespace {

using doctest::Contains;
using shared_image = std::shared_ptr<const image>;

constexpr picture_budget small{1, 4};

std::string sample(const std::string& name) { return read_file(data_path("pictures") / name); }

struct golden {
  std::string name;
  picture_budget budget;
  int width = 0, height = 0;
};

std::vector<golden> goldens() {
  std::vector<golden> all;
  std::ifstream lines(data_path("pictures/cases.tsv"));
  for (golden next;
       lines >> next.name >> next.budget.min_tokens >> next.budget.max_tokens >> next.width >> next.height;)
    all.push_back(next);
  REQUIRE(all.size() > 30);
  return all;
}

/// A one-bit BMP file, or with `whole` unset only its header.
std::string blank_bmp(int width, int height, bool whole = true) {
  std::string file = "BM";
  for (const int word : {0, 0, 62, 40, width, height, 0x10001, 0, 0, 0, 0, 2, 0, 0, 0xFFFFFF})
    file.append(reinterpret_cast<const char*>(&word), 4);
  if (whole) file.append(static_cast<std::size_t>((width + 31) / 32 * 4) * height, '\0');
  return file;
}

TEST_CASE("every kind of file gives Pillow's pixels") {
  for (const golden& next : goldens()) {
    CAPTURE(next.name);
    const std::string file = sample(next.name), wanted = sample(next.name + ".rgb");
    const image got = read_picture(file, next.budget);
    REQUIRE(got.width() == next.width);
    REQUIRE(got.height() == next.height);
    CHECK(measure_picture(file, next.budget).tokens == got.tokens());
    int worst = 0;
    for (std::size_t at = 0; at < wanted.size(); ++at)
      worst = std::max(worst, std::abs(got.rgb()[at] - static_cast<std::uint8_t>(wanted[at])));
    // JPEG leaves the rounding to the decoder, so another version of the library may differ a little.
    CHECK(worst <= (next.name.ends_with(".jpg") ? 2 : 0));
  }
}

TEST_CASE("a picture gets the size that the model's preprocessor gives it") {
  std::ifstream lines(data_path("pictures/sizes.tsv"));
  int count = 0;
  for (int width = 0, height = 0, least = 0, most = 0, new_width = 0, new_height = 0;
       lines >> width >> height >> least >> most >> new_width >> new_height; ++count) {
    CAPTURE(count);
    const image got = read_picture(blank_bmp(width, height), {least, most});
    CHECK(got.width() == new_width);
    CHECK(got.height() == new_height);
  }
  CHECK(count == 24);
}

TEST_CASE("no shape exceeds the budget") {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const int shorter = 1 + static_cast<int>(random() % 300),
              longer = shorter * (1 + static_cast<int>(random() % 200));
    const picture_budget budget{1 + static_cast<int>(random() % 80), 1 + static_cast<int>(random() % 80)};
    const int tokens = measure_picture(blank_bmp(shorter, longer, false), budget).tokens;
    REQUIRE(tokens >= 1);
    REQUIRE(tokens <= budget.max_tokens);
    REQUIRE(tokens == measure_picture(blank_bmp(longer, shorter, false), budget).tokens);
  }
}

TEST_CASE("a file that is no picture, or is past a limit, is refused by its header") {
  const auto refused = [](const std::string& file, const char* cause) {
    CHECK_THROWS_WITH_AS(measure_picture(file, small, "a.png"), Contains(cause), usage_error);
    CHECK_THROWS_WITH_AS(read_picture(file, small, "a.png"), Contains(cause), usage_error);
  };
  refused("", "a.png is empty");
  refused("Some text", "unknown format; give a PNG");
  refused(std::string(4, '\0') + "ftypheic", "HEIC");
  refused(blank_bmp(12'000, 10'001, false), "12000 x 10001 pixels, over the limit of 120 million");
  refused(blank_bmp(INT32_MAX, INT32_MIN, false), "over the limit");
  refused(blank_bmp(2, 401, false), "over 200 times");
  refused(blank_bmp(0, 5, false), "no pixels");

  std::string jpeg = sample("progressive.jpg");
  refused(jpeg.replace(jpeg.find("\xFF\xC2") + 5, 4, "\xEA\x60\xEA\x60"), "60000 x 60000 pixels");
  refused(sample("animated.gif").replace(6, 4, "\xFF\xFF\xFF\xFF"), "65535 x 65535 pixels");
  refused(sample("animated.webp").replace(24, 6, std::string("\x1F\x4E\0\x1F\x4E\0", 6)),
          "20000 x 20000 pixels");
}

TEST_CASE("a JPEG may lack its end marker, but may not have endless scans") {
  const std::string whole = sample("subsampled.jpg");
  CHECK(read_picture(whole.substr(0, whole.size() - 2), small).hash() == read_picture(whole, small).hash());

  std::string file = sample("progressive.jpg");
  const std::size_t first = file.find("\xFF\xDA"), end = file.find("\xFF\xC4", first);
  const std::string scan = file.substr(first, end - first);
  for (int copy = 0; copy < 100; ++copy) file.insert(first, scan);
  CHECK_THROWS_WITH_AS(read_picture(file, small), Contains("too many scans"), usage_error);
}

TEST_CASE("a file that is cut short is refused, unless the whole picture is there") {
  std::mt19937 random(2);
  for (const golden& next : goldens()) {
    CAPTURE(next.name);
    const std::string file = sample(next.name);
    const image whole = read_picture(file, small);
    int refusals = 0;
    for (int round = 0; round < 40; ++round) {
      // A copy of exactly this size, so that a sanitizer sees a read past the end.
      const std::vector<char> part(file.data(), file.data() + random() % file.size());
      CAPTURE(part.size());
      try {
        const image got = read_picture({part.data(), part.size()}, small);
        CHECK(got.hash() == whole.hash());
      } catch (const usage_error&) {
        ++refusals;
      }
    }
    CHECK(refusals > 0);
  }
}

TEST_CASE("a damaged file is refused, or gives the same picture every time and within the budget") {
  std::mt19937 random(3);
  int refusals = 0, pictures = 0;
  for (const golden& next : goldens()) {
    const std::string whole = sample(next.name);
    for (int round = 0; round < 100; ++round) {
      CAPTURE(next.name);
      CAPTURE(round);
      std::string file = whole;
      const std::size_t reach = round % 2 == 0 ? file.size() : 64;  // Headers are small, and matter most.
      for (int change = 0; change <= round % 3; ++change)
        file[random() % reach] = static_cast<char>(random());
      try {
        const picture_measure measured = measure_picture(file, small);
        if (measured.pixels > 100'000) continue;
        const image got = read_picture(file, small);
        CHECK(got.tokens() == measured.tokens);
        CHECK(got.tokens() <= small.max_tokens);
        CHECK(got.hash() == read_picture(file, small).hash());
        ++pictures;
      } catch (const usage_error&) {
        ++refusals;
      }
    }
  }
  CHECK(refusals > 1000);
  CHECK(pictures > 300);
}

TEST_CASE("each pad token becomes a run as long as the next picture") {
  const std::vector<shared_image> pictures{std::make_shared<image>(read_picture(blank_bmp(64, 32), small)),
                                           std::make_shared<image>(read_picture(blank_bmp(32, 96), small))};
  std::vector<token_id> prompt{1, 9, 2, 9};
  const std::vector<prompt_image> places = place_pictures(prompt, 9, pictures);
  CHECK(prompt == std::vector<token_id>{1, 9, 9, 2, 9, 9, 9});
  REQUIRE(places.size() == 2);
  CHECK(places[0].position == 1);
  CHECK(places[1].position == 4);
  CHECK(places[1].picture == pictures[1]);
  CHECK_THROWS_WITH_AS(place_pictures(prompt, 9, pictures), Contains("5 <|image_pad|> tokens for 2 pictures"),
                       usage_error);
}

TEST_CASE("the cache decodes a resent picture once for each scope") {
  const std::string a = sample("rgb.png"), b = sample("grey.png");
  const std::vector<std::string_view> files{a, b, a};
  detail::decoded_picture_cache cache(small);
  const std::vector<shared_image> first = cache.read(files, "one", {7});
  CHECK(first[0] == first[2]);
  CHECK(first[0]->hash() != first[1]->hash());
  CHECK(cache.read(files, "one", {7}) == first);

  const std::vector<shared_image> others = cache.read(files, "two", {8});
  CHECK(others[0] != first[0]);
  cache.erase_labelled(7);
  CHECK(cache.read(files, "one")[0] != first[0]);
  CHECK(cache.read(files, "two") == others);
}

TEST_CASE("a conversation that is larger than the cache decodes only the excess again") {
  const std::vector<std::string> stored{sample("rgb.png"), sample("grey.png"), sample("alpha.png")};
  const std::vector<std::string_view> files(stored.begin(), stored.end());
  detail::decoded_picture_cache cache(small, 2 * read_picture(files[0], small).rgb().size());
  const std::vector<shared_image> first = cache.read(files, ""), second = cache.read(files, "");
  CHECK(second[0] != first[0]);
  CHECK(second[1] == first[1]);
  CHECK(second[2] == first[2]);
}

TEST_CASE("a prompt's pictures are limited in count and in pixels, before any is decoded") {
  const std::string tiny = blank_bmp(32, 32), huge = blank_bmp(10'000, 10'000, false);
  const auto count = [](std::size_t copies, std::string_view file) {
    return detail::count_picture_tokens(std::vector(copies, file), small);
  };
  CHECK(count(256, tiny) == 256);
  CHECK_THROWS_WITH_AS(count(257, tiny), Contains("257 pictures, over the limit of 256"), usage_error);
  CHECK(count(20, huge) == 80);
  CHECK_THROWS_WITH_AS(count(21, huge), Contains("2100 million pixels"), usage_error);
  CHECK_THROWS_WITH_AS(count(2, "?"), Contains("picture 1 of 2 is in an unknown format"), usage_error);
}

}  // namespace
}  // namespace strata::test

#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>

#include "decoders.hpp"

namespace strata::detail {

void decode_webp(decoding& job) {
  const WebPData data{reinterpret_cast<const std::uint8_t*>(job.file.data()), job.file.size()};
  // The demuxer checks that each frame lies within the canvas. Its iterators own no memory.
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> parts(WebPDemux(&data), WebPDemuxDelete);
  WebPIterator frame;
  if (!parts || WebPDemuxGetFrame(parts.get(), 1, &frame) == 0)
    job.refuse("its chunks are damaged or cut short");
  if (!job.begin(WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_WIDTH),
                 WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_HEIGHT), 4))
    return;

  const bitmap& canvas = job.picture;
  std::memset(canvas.pixels.get(), 0,
              canvas.bytes());  // An animation's frame may leave some of it transparent.
  const std::size_t corner =
      frame.y_offset * canvas.row_bytes() + 4 * static_cast<std::size_t>(frame.x_offset);
  if (WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, canvas.pixels.get() + corner,
                         canvas.bytes() - corner, static_cast<int>(canvas.row_bytes())) == nullptr)
    job.refuse("its pixels are damaged");
  if (WebPChunkIterator exif; WebPDemuxGetChunk(parts.get(), "EXIF", 1, &exif) != 0)
    job.exif.assign(exif.chunk.bytes, exif.chunk.bytes + exif.chunk.size);
}

}  // namespace strata::detail

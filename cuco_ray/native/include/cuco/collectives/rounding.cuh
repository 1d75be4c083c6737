// Under compression=fp8, a rank rounds its own copy as the wire rounds its peers', so that all hold
// the same values.
#pragma once

#include <cuco/collectives/types.cuh>
#include <cuco/packet.cuh>

namespace cuco::detail {

template <typename D>
__global__ void __launch_bounds__(D::threads)
    round_like_peers(char* target, char* source, size_t bytes, Format format) {
  with_format(format, [&](auto* type) {
    using T = std::remove_pointer_t<decltype(type)>;
    const size_t count = bytes / sizeof(T);
    const Share warps = warps_of(ncclCoopCta(), this_block());
    for (size_t u = warps.index; u * kUnitValues < count; u += warps.count) {
      const auto unit = [&, first = u * kUnitValues](char* data) {
        return Patch<T>{(T*)data + first, unsigned(least<size_t>(kUnitValues, count - first))};
      };
      Packet<Compression::fp8, T>::round_off(unit(target), unit(source), 0);
    }
  });
}

}  // namespace cuco::detail

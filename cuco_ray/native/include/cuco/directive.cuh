// The dimensions of the design space. A candidate states its choice in a `struct Directive`, which
// is both the policy argument of the device library and what the engine reads and rewrites:
//
//   struct Directive {
//     static constexpr auto backend = cuco::Backend::gin;
//     ...
//     static constexpr int contexts = 1;
//     static constexpr int chunks = 4;  // one of: 2 4 8
//   };
//
// docs/design-space.md says what each value does and which combinations are legal.
#pragma once

namespace cuco {

enum class Backend { gin, lsa, hybrid };
enum class Sync { barrier, signal, signal_shadow, counter };
enum class Issuer { thread, tile8, tile16, warp, warp_span, cta };
enum class Ordering { relaxed, acquire, release, acq_rel };
enum class Placement { deferred, stream_split, tile_fused };
enum class Scope { local, world };
enum class Granularity { per_peer, per_chunk, per_tile };
enum class Compression { none, lossless, fp8 };

// A directive may leave `compression` out.
template <typename D, typename = void>
constexpr Compression compression_of = Compression::none;
template <typename D>
constexpr Compression compression_of<D, decltype(void(D::compression))> = D::compression;

}  // namespace cuco

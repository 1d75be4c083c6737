// NVTX's ranges, marks, domains and names, which do nothing without a profiler.
#pragma once

#include <cstdint>

#define NVTX_VERSION 3
#define NVTX_EVENT_ATTRIB_STRUCT_SIZE uint16_t(sizeof(nvtxEventAttributes_t))

using nvtxRangeId_t = uint64_t;
using nvtxDomainHandle_t = struct nvtxDomain*;
using nvtxStringHandle_t = struct nvtxString*;

enum { NVTX_COLOR_UNKNOWN, NVTX_COLOR_ARGB };
enum {
  NVTX_MESSAGE_UNKNOWN,
  NVTX_MESSAGE_TYPE_ASCII,
  NVTX_MESSAGE_TYPE_UNICODE,
  NVTX_MESSAGE_TYPE_REGISTERED
};
enum {
  NVTX_PAYLOAD_UNKNOWN,
  NVTX_PAYLOAD_TYPE_UNSIGNED_INT64,
  NVTX_PAYLOAD_TYPE_INT64,
  NVTX_PAYLOAD_TYPE_DOUBLE,
  NVTX_PAYLOAD_TYPE_UNSIGNED_INT32,
  NVTX_PAYLOAD_TYPE_INT32,
  NVTX_PAYLOAD_TYPE_FLOAT
};

struct nvtxEventAttributes_t {
  uint16_t version, size;
  uint32_t category;
  int32_t colorType;
  uint32_t color;
  int32_t payloadType, reserved0;
  union {
    uint64_t ullValue;
    int64_t llValue;
    double dValue;
    uint32_t uiValue;
    int32_t iValue;
    float fValue;
  } payload;
  int32_t messageType;
  union {
    const char* ascii;
    const wchar_t* unicode;
    nvtxStringHandle_t registered;
  } message;
};

#define CUCO_NVTX(Result, name)      \
  template <typename... Arguments>   \
  Result name(const Arguments&...) { \
    return Result();                 \
  }

CUCO_NVTX(int, nvtxRangePush)
CUCO_NVTX(int, nvtxRangePushA)
CUCO_NVTX(int, nvtxRangePushEx)
CUCO_NVTX(int, nvtxRangePop)
CUCO_NVTX(nvtxRangeId_t, nvtxRangeStart)
CUCO_NVTX(nvtxRangeId_t, nvtxRangeStartA)
CUCO_NVTX(nvtxRangeId_t, nvtxRangeStartEx)
CUCO_NVTX(void, nvtxRangeEnd)
CUCO_NVTX(void, nvtxMark)
CUCO_NVTX(void, nvtxMarkA)
CUCO_NVTX(void, nvtxMarkEx)
CUCO_NVTX(void, nvtxNameCategoryA)
CUCO_NVTX(void, nvtxNameOsThread)
CUCO_NVTX(void, nvtxNameOsThreadA)
CUCO_NVTX(nvtxDomainHandle_t, nvtxDomainCreateA)
CUCO_NVTX(void, nvtxDomainDestroy)
CUCO_NVTX(nvtxStringHandle_t, nvtxDomainRegisterStringA)
CUCO_NVTX(int, nvtxDomainRangePushEx)
CUCO_NVTX(int, nvtxDomainRangePop)
CUCO_NVTX(nvtxRangeId_t, nvtxDomainRangeStartEx)
CUCO_NVTX(void, nvtxDomainRangeEnd)
CUCO_NVTX(void, nvtxDomainMarkEx)

#undef CUCO_NVTX

// The part of CUDA C++ that the generated kernels use. Every pointer dereference is bounds-checked.
#include "runtime.h"

#define __device__ static
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

template <class T> struct Pointer {
  unsigned long bits;
  Pointer() = default;
  Pointer(T *local_array) : bits((unsigned long)UNCHECKED_SLOT << ADDRESS_BITS | (unsigned long)local_array) {}
  template <class U> explicit Pointer(Pointer<U> other) : bits(other.bits) {}
  Pointer operator+(long offset) const {
    Pointer result;
    result.bits = bits + offset * sizeof(T);
    return result;
  }
  T &operator[](long index) const {
    const Allocation &allocation = allocations[bits >> ADDRESS_BITS];
    unsigned long address = (bits & ((1ul << ADDRESS_BITS) - 1)) + index * sizeof(T);
    if (address < allocation.start || address + sizeof(T) > allocation.stop) raise_fault(OUT_OF_BOUNDS);
    if (address % alignof(T)) raise_fault(MISALIGNED);
    return *(T *)address;
  }
};

static inline Pointer<long long> get_shared_pointer() {
  Pointer<long long> pointer;
  pointer.bits = (unsigned long)SHARED_SLOT << ADDRESS_BITS | allocations[SHARED_SLOT].start;
  return pointer;
}

template <class To, class From> To copy_bits(From value) {
  To result{};
  __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return result;
}

template <class T> T read_lane(T value, long lane, int call_site) {
  const unsigned long *values = exchange_in_warp(copy_bits<unsigned long>(value), call_site);
  return lane < 0 ? value : copy_bits<T>(values[lane % 32]);
}

static inline unsigned collect_ballot(bool predicate, int call_site) {
  const unsigned long *values = exchange_in_warp(predicate, call_site);
  unsigned mask = 0;
  for (unsigned lane = 0; lane < 32; lane++) mask |= (unsigned)values[lane] << lane;
  return mask;
}

#define __shfl_sync(mask, value, lane) read_lane(value, (lane) & 31, __COUNTER__ + 1)
#define __shfl_up_sync(mask, value, delta) read_lane(value, (long)(threadIdx.x % 32) - (delta), __COUNTER__ + 1)
#define __shfl_xor_sync(mask, value, bits) read_lane(value, (long)(threadIdx.x % 32) ^ (bits), __COUNTER__ + 1)
#define __ballot_sync(mask, predicate) collect_ballot(predicate, __COUNTER__ + 1)
#define __syncwarp(mask) exchange_in_warp(0, __COUNTER__ + 1)
#define __syncthreads() wait_for_block(__COUNTER__ + 1)

#define __double_as_longlong copy_bits<long long>
#define __longlong_as_double copy_bits<double>
#define __popc __builtin_popcount
#define fabs __builtin_fabs
#define ilogb __builtin_ilogb
#define log __builtin_log
#define log1p __builtin_log1p
#define rint __builtin_rint
#define scalbn __builtin_scalbn
#define sqrt __builtin_sqrt
static inline int __clz(int value) { return value ? __builtin_clz((unsigned)value) : 32; }
template <class T> T min(T first, T second) { return first < second || second != second ? first : second; }
template <class T> T max(T first, T second) { return first > second || second != second ? first : second; }

template <class T> T replace_value(T *address, T value) {
  T old_value = *address;
  *address = value;
  return old_value;
}
template <class T> T atomicAdd(T *address, T value) { return replace_value<T>(address, *address + value); }
template <class T> T atomicMax(T *address, T value) { return replace_value(address, max(*address, value)); }
template <class T> T atomicCAS(T *address, T expected, T value) {
  return replace_value(address, *address == expected ? value : *address);
}

// Converts to the type of the kernel parameter that it is passed for, and checks that the sizes agree.
struct Argument {
  const void *address;
  unsigned long size;
  template <class T> operator T() const {
    if (size != sizeof(T)) raise_fault(MISALIGNED);
    T value;
    __builtin_memcpy(&value, address, sizeof(T));
    return value;
  }
};

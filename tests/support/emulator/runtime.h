// The interface between an emulated kernel and the scheduler in scheduler.cpp.
enum Fault { NO_FAULT, OUT_OF_BOUNDS, MISALIGNED, DIVERGENT_WARP, DIVERGENT_BARRIER };
enum { ADDRESS_BITS = 48, UNCHECKED_SLOT = 0xFFFE, SHARED_SLOT = 0xFFFF };

struct Dimension { unsigned x; };
struct Allocation { unsigned long start, stop; };

extern "C" {
extern Dimension threadIdx, blockIdx, blockDim;
// Indexed by the top 16 bits of a pointer. A slot that is not in use is empty.
extern Allocation allocations[1 << 16];
[[noreturn]] void raise_fault(Fault fault);
// Publishes `value`, waits for the other lanes at the same `call_site`, and returns all 32 values.
const unsigned long *exchange_in_warp(unsigned long value, int call_site);
void wait_for_block(int call_site);
int run_grid(void (*kernel)(), int block_count, int block_size, int shared_bytes, bool uses_fibers);
}

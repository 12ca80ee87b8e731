// Runs the threads of a block as fibers. A warp runs alone up to its next block barrier, and a lane alone up to
// its next warp operation, in an order that varies. A missing barrier therefore changes the result.
#include <string.h>
#include <ucontext.h>

#include "runtime.h"

Dimension threadIdx, blockIdx, blockDim;
Allocation allocations[1 << 16];

namespace {
const int MAX_THREADS = 1024, STACK_BYTES = (1 << 15) + 192, MAX_SHARED_BYTES = 48 * 1024;
const unsigned char POISON = 0xA5;
enum State { AT_WARP_OPERATION, AT_BARRIER, FINISHED };

struct Fiber {
  void *context[5];
  State state;
  int call_site;
  bool is_started;
};

Fiber fibers[MAX_THREADS];
void *scheduler_context[5], *exit_context[5];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
alignas(16) unsigned char shared_memory[MAX_SHARED_BYTES];
// A lane may publish its next value before the others have read this one, so the two rows alternate.
unsigned long exchanged_values[2][32];
int exchange_row;
void (*current_kernel)();
Fault current_fault;

[[noreturn]] __attribute__((noinline)) void jump_to(void **context) { __builtin_longjmp(context, 1); }

__attribute__((noinline)) void switch_context(void **from, void **to) {
  if (!__builtin_setjmp(from)) jump_to(to);
}

void suspend(State state, int call_site) {
  Fiber &fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.call_site = call_site;
  switch_context(fiber.context, scheduler_context);
}

void run_fiber() {
  for (;;) {
    current_kernel();
    suspend(FINISHED, 0);
  }
}

__attribute__((noinline)) void start_fiber(unsigned thread) {
  static ucontext_t context;
  if (__builtin_setjmp(scheduler_context)) return;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_fiber, 0);
  setcontext(&context);
}

// Returns the call site of the barrier that the warp reached, or 0 if it finished.
int run_warp(unsigned warp) {
  Fiber *lanes = fibers + 32 * warp;
  unsigned step = blockIdx.x;
  do {
    step++;
    exchange_row ^= 1;
    for (unsigned index = 0; index < 32; index++) {
      threadIdx.x = 32 * warp + (index * 11 + step * 7) % 32;
      Fiber &fiber = fibers[threadIdx.x];
      if (fiber.is_started) {
        switch_context(scheduler_context, fiber.context);
      } else {
        fiber.is_started = true;
        start_fiber(threadIdx.x);
      }
    }
    for (unsigned lane = 1; lane < 32; lane++)
      if (lanes[lane].call_site != lanes[0].call_site) raise_fault(DIVERGENT_WARP);
  } while (lanes[0].state == AT_WARP_OPERATION);
  return lanes[0].call_site;
}

void run_block_in_fibers() {
  unsigned warp_count = blockDim.x / 32;
  for (int barrier = -1; barrier != 0;)
    for (unsigned index = 0; index < warp_count; index++) {
      int call_site = run_warp(blockIdx.x % 2 ? index : warp_count - 1 - index);
      if (index > 0 && call_site != barrier) raise_fault(DIVERGENT_BARRIER);
      barrier = call_site;
    }
}
}  // namespace

void raise_fault(Fault fault) {
  current_fault = fault;
  jump_to(exit_context);
}

const unsigned long *exchange_in_warp(unsigned long value, int call_site) {
  unsigned long *values = exchanged_values[exchange_row];
  values[threadIdx.x % 32] = value;
  suspend(AT_WARP_OPERATION, call_site);
  return values;
}

void wait_for_block(int call_site) { suspend(AT_BARRIER, call_site); }

int run_grid(void (*kernel)(), int block_count, int block_size, int shared_bytes, bool uses_fibers) {
  if (shared_bytes > MAX_SHARED_BYTES) return OUT_OF_BOUNDS;
  if (__builtin_setjmp(exit_context)) {
    for (Fiber &fiber : fibers) fiber.is_started = false;
    return current_fault;
  }
  current_kernel = kernel;
  blockDim.x = block_size;
  allocations[UNCHECKED_SLOT] = {0, ~0ul};
  allocations[SHARED_SLOT] = {(unsigned long)shared_memory, (unsigned long)shared_memory + shared_bytes};
  // In reverse, so that no block can rely on an earlier one having run.
  for (int block = block_count - 1; block >= 0; block--) {
    blockIdx.x = block;
    memset(shared_memory, POISON, shared_bytes);
    if (uses_fibers) {
      run_block_in_fibers();
    } else {
      for (int thread = 0; thread < block_size; thread++) {
        threadIdx.x = block % 2 ? thread : block_size - 1 - thread;
        kernel();
      }
    }
  }
  return NO_FAULT;
}

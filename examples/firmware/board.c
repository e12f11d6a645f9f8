// Start-up and output. The boards are emulators, so a system call stands in for the serial port.
#include "firmware.h"

#ifdef __wasm__
__attribute__((import_module("board"), import_name("put"))) void host_put(char character);
void put(char character) { host_put(character); }
void _start(void) { control(); }
#else

#define TRAP(instruction, number, a, b, c, ...)                                              \
    static void trap(long call, long first, long second, long third) {                       \
        register long r0 __asm__(number) = call, r1 __asm__(a) = first;                      \
        register long r2 __asm__(b) = second, r3 __asm__(c) = third;                         \
        __asm__ volatile(instruction : "+r"(r0), "+r"(r1) : "r"(r2), "r"(r3) : __VA_ARGS__); \
    }

#if defined(__thumb__)
enum { WRITE = 4, EXIT = 1 };
TRAP("svc 0", "r7", "r0", "r1", "r2", "memory")
#elif defined(__aarch64__)
enum { WRITE = 64, EXIT = 93 };
TRAP("svc 0", "x8", "x0", "x1", "x2", "memory")
#elif defined(__riscv)
enum { WRITE = 64, EXIT = 93 };
TRAP("ecall", "a7", "a0", "a1", "a2", "memory")
#else
enum { WRITE = 1, EXIT = 60 };
TRAP("syscall", "rax", "rdi", "rsi", "rdx", "memory", "rcx", "r11")
__attribute__((force_align_arg_pointer)) void _start(void);
#endif

void put(char character) { trap(WRITE, 1, (long)&character, 1); }

void _start(void) {
    control();
    trap(EXIT, 0, 0, 0);
}
#endif

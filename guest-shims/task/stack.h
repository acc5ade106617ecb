// Shadow stacks: the part of C's stack that is in linear memory.
//
// Each thread has its own native stack, but all share one stack pointer. So a thread sets it when it starts and again
// whenever it resumes. The host calls in with the pointer wherever the last thread left it, and the space below is free
// for as long as nothing suspends. A function that starts there and then suspends must have no frame: no array, no
// local whose address is taken, and no -O0.
#pragma once
#include <stddef.h>

// The lowest address that the stack pointer may take. The build adds a check of it to each function that has a frame.
extern char *volatile stack_floor;

__asm__(".globaltype __stack_pointer, i32");

#define STACK_GET(pointer) __asm__ volatile("global.get __stack_pointer\n local.set %0" : "=r"(pointer))

#define STACK_SET(pointer, floor)                                                                \
    do {                                                                                         \
        stack_floor = (floor);                                                                   \
        __asm__ volatile("local.get %0\n global.set __stack_pointer" ::"r"(pointer) : "memory"); \
    } while (0)

// Switches to a new stack. The floor leaves 128 bytes, which a leaf function may use below the pointer without a check.
#define STACK_ENTER(bottom, size) STACK_SET((char *)(bottom) + (size), (char *)(bottom) + 128)

// A thread that is about to end moves to the linker's stack, so that its own can be freed.
extern char __stack_low[], __stack_high[];
#define STACK_LEAVE() STACK_SET(__stack_high, __stack_low)

// Makes a call during which other threads may run, and then restores this thread's stack pointer and floor.
#define SUSPENDING(call)                                 \
    do {                                                 \
        char *saved_pointer, *saved_floor = stack_floor; \
        STACK_GET(saved_pointer);                        \
        call;                                            \
        STACK_SET(saved_pointer, saved_floor);           \
    } while (0)

// Returns the bottom of a stack, which is not cleared, or NULL. It has 8 MiB, or 2 MiB if other tasks have the large
// ones.
char *stack_acquire(void);
size_t stack_size(const char *stack);
void stack_release(char *stack);

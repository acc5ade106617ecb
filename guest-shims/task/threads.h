// The component model's cooperative threads, under the names that wit-component gives them.
#pragma once
#include <stdint.h>

#define BUILT_IN(name) __attribute__((import_module("$root"), import_name(name)))

BUILT_IN("[thread-index]") uint32_t thread_index(void);
BUILT_IN("[thread-new-indirect-v0]") uint32_t thread_new(void (*start)(void *), void *argument);
BUILT_IN("[thread-resume-later]") void thread_resume_later(uint32_t thread);

// These two return whether the wait was cancelled, which the host never does. Call them inside `SUSPENDING`.
BUILT_IN("[thread-suspend]") uint32_t thread_suspend(void);
BUILT_IN("[thread-suspend-then-resume]") uint32_t thread_switch(uint32_t thread);

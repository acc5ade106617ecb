// LLVM turns only `setjmp` and `longjmp` into wasm exceptions. With no signals there is no mask for the others to save.
#pragma once
#include_next <setjmp.h>

#define sigsetjmp(buffer, save_mask) setjmp(buffer)
#define siglongjmp(buffer, value) longjmp(buffer, value)

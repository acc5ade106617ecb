// Fast paths for integers and floats. An integer that overflows is left to PHP.
#pragma once
#include "interpreter/values.h"

INLINE bool are_integers(const zval *first, const zval *second) {
    return EXPECTED(Z_TYPE_INFO_P(first) == IS_LONG) && EXPECTED(Z_TYPE_INFO_P(second) == IS_LONG);
}

INLINE bool are_floats(const zval *first, const zval *second) {
    return Z_TYPE_INFO_P(first) == IS_DOUBLE && Z_TYPE_INFO_P(second) == IS_DOUBLE;
}

INLINE bool as_float(const zval *value, double *number) {
    if (EXPECTED(Z_TYPE_INFO_P(value) == IS_DOUBLE)) {
        *number = Z_DVAL_P(value);
        return true;
    }
    if (Z_TYPE_INFO_P(value) != IS_LONG) return false;
    *number = (double)Z_LVAL_P(value);
    return true;
}

INLINE bool fits_32_bits(zend_long number) {
    return number == (int32_t)number;
}

INLINE uint64_t bits_of_float(double number) {
    uint64_t bits;
    __builtin_memcpy(&bits, &number, sizeof bits);
    return bits;
}

INLINE bool compute_integer(uint8_t opcode, zend_long left, zend_long right, zend_long *result) {
    switch (opcode) {
    case ZEND_ADD:
        return !__builtin_add_overflow(left, right, result);
    case ZEND_SUB:
        return !__builtin_sub_overflow(left, right, result);
    case ZEND_MUL:
        // WebAssembly has no wide multiplication, so the exact test for overflow would be a call.
        *result = (zend_ulong)left * (zend_ulong)right;
        return fits_32_bits(left) && fits_32_bits(right);
    case ZEND_MOD:
        // x86 divides integers only in two particular registers. With 32 bits, a quotient of floats is exact enough.
        if ((zend_ulong)(left | right) > INT32_MAX || right == 0) return false;
        // This is within a half of the integer quotient. The addition rounds it, and moves it into the float's low
        // bits.
        double quotient = (double)(2 * left + 1 - right) / (double)(2 * right);
        *result = left - (uint32_t)bits_of_float(quotient + 0x1.8p52) * right;
        return true;
    case ZEND_BW_AND:
        *result = left & right;
        return true;
    case ZEND_BW_OR:
        *result = left | right;
        return true;
    case ZEND_BW_XOR:
        *result = left ^ right;
        return true;
    case ZEND_SL:
    case ZEND_SR:
        if ((zend_ulong)right >= 64) return false;
        *result = opcode == ZEND_SL ? (zend_long)((zend_ulong)left << right) : left >> right;
        return true;
    default:
        return false;
    }
}

INLINE bool compute_float(uint8_t opcode, double left, double right, double *result) {
    if (opcode == ZEND_DIV && right == 0) return false;
    *result = opcode == ZEND_ADD   ? left + right
              : opcode == ZEND_SUB ? left - right
              : opcode == ZEND_MUL ? left * right
                                   : left / right;
    return true;
}

// The variants of an operator: what opcache's optimiser has proved about both operands.
enum { ANY_TYPES, KNOWN_INTEGERS, KNOWN_FLOATS };

// `result` may be one of the operands.
INLINE enum outcome compute(struct machine *vm, uint8_t opcode, const zval *first, const zval *second, zval *result,
                            int types) {
    if (types == KNOWN_INTEGERS || (types == ANY_TYPES && are_integers(first, second))) {
        zend_long integer;
        if (!compute_integer(opcode, Z_LVAL_P(first), Z_LVAL_P(second), &integer)) return MISSED;
        ZVAL_LONG(result, integer);
        return advance(vm, 1);
    }
    if (opcode != ZEND_ADD && opcode != ZEND_SUB && opcode != ZEND_MUL && opcode != ZEND_DIV) return MISSED;
    double left = Z_DVAL_P(first), right = Z_DVAL_P(second), number;
    if (types == ANY_TYPES && !are_floats(first, second) && !(as_float(first, &left) && as_float(second, &right)))
        return MISSED;
    if (!compute_float(opcode, left, right, &number)) return MISSED;
    ZVAL_DOUBLE(result, number);
    return advance(vm, 1);
}

#define BINARY_OPERATOR(name, opcode)                                                                               \
    FAST_PATH(name) {                                                                                               \
        return compute(vm, opcode, operand(vm, vm->op->op1, kind1), operand(vm, vm->op->op2, kind2), result_of(vm), \
                       variant);                                                                                    \
    }

BINARY_OPERATOR(add, ZEND_ADD)
BINARY_OPERATOR(subtract, ZEND_SUB)
BINARY_OPERATOR(multiply, ZEND_MUL)
BINARY_OPERATOR(divide, ZEND_DIV)
BINARY_OPERATOR(modulo, ZEND_MOD)
BINARY_OPERATOR(bitwise_and, ZEND_BW_AND)
BINARY_OPERATOR(bitwise_or, ZEND_BW_OR)
BINARY_OPERATOR(bitwise_xor, ZEND_BW_XOR)
BINARY_OPERATOR(shift_left, ZEND_SL)
BINARY_OPERATOR(shift_right, ZEND_SR)

// `$variable += value`, or `-=` if the variant is 1.
FAST_PATH(add_to_variable) {
    zval *variable = operand(vm, vm->op->op1, VARIABLE);
    return compute(vm, variant ? ZEND_SUB : ZEND_ADD, variable, operand(vm, vm->op->op2, kind2), variable, ANY_TYPES);
}

enum { GIVES_NOTHING, GIVES_NEW_VALUE, GIVES_OLD_VALUE };

INLINE enum outcome step_variable(struct machine *vm, int step, int gives) {
    zval *variable = operand(vm, vm->op->op1, VARIABLE);
    zend_long old = Z_LVAL_P(variable);
    if (Z_TYPE_INFO_P(variable) != IS_LONG || old == (step > 0 ? ZEND_LONG_MAX : ZEND_LONG_MIN)) return MISSED;
    Z_LVAL_P(variable) = old + step;
    if (gives != GIVES_NOTHING) ZVAL_LONG(result_of(vm), gives == GIVES_NEW_VALUE ? old + step : old);
    return advance(vm, 1);
}

FAST_PATH(increment) {
    return step_variable(vm, 1, variant);
}

FAST_PATH(decrement) {
    return step_variable(vm, -1, variant);
}

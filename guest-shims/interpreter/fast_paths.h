// The list of fast paths, each with the operand kinds and the variants that it is compiled for.
#pragma once
#include "interpreter/machine.h"

// Each of these calls `EACH` for every member of a set, with that member added to the arguments. The preprocessor does
// not expand a macro inside itself, so the two operands have a copy each.
#define ONE1(EACH, ...) EACH(__VA_ARGS__, UNUSED)
#define IN_FRAME1(EACH, ...) EACH(__VA_ARGS__, TEMPORARY) EACH(__VA_ARGS__, VARIABLE)
#define ANY1(EACH, ...) EACH(__VA_ARGS__, CONSTANT) IN_FRAME1(EACH, __VA_ARGS__)
#define NUMBER1(EACH, ...) EACH(__VA_ARGS__, CONSTANT) EACH(__VA_ARGS__, VARIABLE)
#define THIS_OR_VARIABLE1(EACH, ...) EACH(__VA_ARGS__, UNUSED) EACH(__VA_ARGS__, VARIABLE)
#define OBJECT1(EACH, ...) EACH(__VA_ARGS__, UNUSED) IN_FRAME1(EACH, __VA_ARGS__)
#define CLASS1(EACH, ...) EACH(__VA_ARGS__, CONSTANT) EACH(__VA_ARGS__, UNUSED)

#define ONE2(EACH, ...) EACH(__VA_ARGS__, UNUSED)
#define NUMBER2(EACH, ...) EACH(__VA_ARGS__, CONSTANT) EACH(__VA_ARGS__, VARIABLE)
#define ANY2(EACH, ...) NUMBER2(EACH, __VA_ARGS__) EACH(__VA_ARGS__, TEMPORARY)
#define KEY2(EACH, ...) ANY2(EACH, __VA_ARGS__) EACH(__VA_ARGS__, UNUSED)

#define VARIANTS1(EACH, ...) EACH(__VA_ARGS__, 0)
#define VARIANTS2(EACH, ...) VARIANTS1(EACH, __VA_ARGS__) EACH(__VA_ARGS__, 1)
#define VARIANTS3(EACH, ...) VARIANTS2(EACH, __VA_ARGS__) EACH(__VA_ARGS__, 2)
#define VARIANTS4(EACH, ...) VARIANTS3(EACH, __VA_ARGS__) EACH(__VA_ARGS__, 3)
enum { MAX_VARIANTS = 4 };

// Columns: the name, the first operand, the second operand, and how many variants there are. ONE is for an operand that
// is absent or always of one kind. A NUMBER needs no releasing, so there a temporary is handled as a variable.
// clang-format off
#define FAST_PATHS(ROW, EACH)                                   \
    ROW(EACH, nothing,               ONE,              ONE,    1) \
    ROW(EACH, assign,                ONE,              ANY,    1) \
    ROW(EACH, copy,                  ANY,              ONE,    1) \
    ROW(EACH, cast,                  IN_FRAME,         ONE,    1) \
    ROW(EACH, free,                  ONE,              ONE,    1) \
    ROW(EACH, this,                  ONE,              ONE,    1) \
    ROW(EACH, bind_global,           ONE,              ONE,    1) \
    ROW(EACH, constant,              ONE,              ONE,    1) \
    ROW(EACH, string_length,         IN_FRAME,         ONE,    1) \
    ROW(EACH, add,                   NUMBER,           NUMBER, 3) \
    ROW(EACH, subtract,              NUMBER,           NUMBER, 3) \
    ROW(EACH, multiply,              NUMBER,           NUMBER, 3) \
    ROW(EACH, divide,                NUMBER,           NUMBER, 1) \
    ROW(EACH, modulo,                NUMBER,           NUMBER, 1) \
    ROW(EACH, bitwise_and,           NUMBER,           NUMBER, 1) \
    ROW(EACH, bitwise_or,            NUMBER,           NUMBER, 1) \
    ROW(EACH, bitwise_xor,           NUMBER,           NUMBER, 1) \
    ROW(EACH, shift_left,            NUMBER,           NUMBER, 1) \
    ROW(EACH, shift_right,           NUMBER,           NUMBER, 1) \
    ROW(EACH, add_to_variable,       ONE,              NUMBER, 2) \
    ROW(EACH, increment,             ONE,              ONE,    3) \
    ROW(EACH, decrement,             ONE,              ONE,    3) \
    ROW(EACH, jump,                  ONE,              ONE,    1) \
    ROW(EACH, jump_on_truth,         IN_FRAME,         ONE,    4) \
    ROW(EACH, to_boolean,            IN_FRAME,         ONE,    2) \
    ROW(EACH, coalesce,              IN_FRAME,         ONE,    1) \
    ROW(EACH, null_safe,             IN_FRAME,         ONE,    1) \
    ROW(EACH, jump_if_built_in,      ONE,              ONE,    1) \
    ROW(EACH, identical,             IN_FRAME,         ANY,    4) \
    ROW(EACH, equal,                 IN_FRAME,         ANY,    4) \
    ROW(EACH, smaller,               NUMBER,           NUMBER, 4) \
    ROW(EACH, smaller_or_equal,      NUMBER,           NUMBER, 4) \
    ROW(EACH, has_type,              IN_FRAME,         ONE,    4) \
    ROW(EACH, isset_variable,        ONE,              ONE,    4) \
    ROW(EACH, empty_variable,        ONE,              ONE,    4) \
    ROW(EACH, read_element,          ANY,              ANY,    4) \
    ROW(EACH, isset_element,         ANY,              ANY,    4) \
    ROW(EACH, empty_element,         IN_FRAME,         NUMBER, 4) \
    ROW(EACH, key_exists,            NUMBER,           ANY,    4) \
    ROW(EACH, count,                 IN_FRAME,         ONE,    1) \
    ROW(EACH, point_to_element,      IN_FRAME,         ANY,    1) \
    ROW(EACH, add_to_element,        IN_FRAME,         NUMBER, 2) \
    ROW(EACH, write_element,         IN_FRAME,         KEY,    3) \
    ROW(EACH, start_foreach,         ANY,              ONE,    1) \
    ROW(EACH, next_of_foreach,       ONE,              ONE,    2) \
    ROW(EACH, end_foreach,           ONE,              ONE,    1) \
    ROW(EACH, jump_table,            IN_FRAME,         ONE,    2) \
    ROW(EACH, read_property,         OBJECT,           ONE,    3) \
    ROW(EACH, isset_property,        THIS_OR_VARIABLE, ONE,    4) \
    ROW(EACH, point_to_property,     THIS_OR_VARIABLE, ONE,    1) \
    ROW(EACH, write_property,        THIS_OR_VARIABLE, ONE,    3) \
    ROW(EACH, read_static_property,  ONE,              ONE,    1) \
    ROW(EACH, class_constant,        CLASS,            ONE,    2) \
    ROW(EACH, instance_of,           IN_FRAME,         ONE,    4) \
    ROW(EACH, prepare_function_call, ONE,              ONE,    2) \
    ROW(EACH, prepare_method_call,   OBJECT,           ONE,    1) \
    ROW(EACH, prepare_static_call,   CLASS,            ONE,    2) \
    ROW(EACH, pass_argument,         ANY,              ONE,    3) \
    ROW(EACH, check_argument,        ONE,              ONE,    1) \
    ROW(EACH, call,                  ONE,              ONE,    2) \
    ROW(EACH, receive_argument,      ONE,              ONE,    2) \
    ROW(EACH, check_return_type,     IN_FRAME,         ONE,    1) \
    ROW(EACH, return,                ANY,              ONE,    1)
// clang-format on

// Calls `EACH(name, kind1, kind2, variant)` for every compiled form of every fast path.
#define FOR_EACH_FORM(EACH) FAST_PATHS(FORMS_OF_ROW, EACH)
#define FORMS_OF_ROW(EACH, name, first, second, variants) first##1(FORMS_OF_KIND, EACH, name, second, variants)
#define FORMS_OF_KIND(EACH, name, second, variants, kind1) second##2(FORMS_OF_KINDS, EACH, name, variants, kind1)
#define FORMS_OF_KINDS(EACH, name, variants, kind1, kind2) VARIANTS##variants(EACH, name, kind1, kind2)

#define FORM(name, kind1, kind2, variant) FORM_##name##_##kind1##_##kind2##_##variant

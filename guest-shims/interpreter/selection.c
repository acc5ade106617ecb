// Chooses an opcode's fast path, whenever PHP chooses its handler.
#include "interpreter/calls.h"
#include "interpreter/dispatch.h"

enum path {
#define NAME(unused, name, ...) PATH_##name,
    FAST_PATHS(NAME, ) PATHS
};

// 0 for a combination that is not compiled.
static const uint16_t forms[PATHS][KINDS][KINDS][MAX_VARIANTS] = {
#define ENTRY(name, kind1, kind2, variant) [PATH_##name][kind1][kind2][variant] = FORM(name, kind1, kind2, variant),
    FOR_EACH_FORM(ENTRY)};

#define CHOOSE(name, kind1, kind2, variant) forms[PATH_##name][kind1][kind2][variant]

static enum kind kind_of(uint8_t operand_type) {
    switch (operand_type) {
    case IS_CONST:
        return CONSTANT;
    case IS_TMP_VAR:
    case IS_VAR:
        return TEMPORARY;
    case IS_CV:
        return VARIABLE;
    default:
        return UNUSED;
    }
}

static enum kind as_number(enum kind kind) {
    return kind == TEMPORARY ? VARIABLE : kind;
}

static int conclusion_of(const zend_op *test) {
    if (test->result_type == (IS_SMART_BRANCH_JMPZ | IS_TMP_VAR)) return JUMPS_IF_FALSE;
    if (test->result_type == (IS_SMART_BRANCH_JMPNZ | IS_TMP_VAR)) return JUMPS_IF_FALSE | NEGATED;
    return STORES_ANSWER;
}

static uint16_t choose_arithmetic(const zend_op *op, enum kind kind1, enum kind kind2, uint32_t types) {
    int known = types == MAY_BE_LONG ? KNOWN_INTEGERS : types == MAY_BE_DOUBLE ? KNOWN_FLOATS : ANY_TYPES;
    bool has_result = op->result_type != IS_UNUSED;
    enum kind left = as_number(kind1), right = as_number(kind2);
    switch (op->opcode) {
    case ZEND_ADD:
        return CHOOSE(add, left, right, known);
    case ZEND_SUB:
        return CHOOSE(subtract, left, right, known);
    case ZEND_MUL:
        return CHOOSE(multiply, left, right, known);
    case ZEND_DIV:
        return CHOOSE(divide, left, right, 0);
    case ZEND_MOD:
        return CHOOSE(modulo, left, right, 0);
    case ZEND_BW_AND:
        return CHOOSE(bitwise_and, left, right, 0);
    case ZEND_BW_OR:
        return CHOOSE(bitwise_or, left, right, 0);
    case ZEND_BW_XOR:
        return CHOOSE(bitwise_xor, left, right, 0);
    case ZEND_SL:
        return CHOOSE(shift_left, left, right, 0);
    case ZEND_SR:
        return CHOOSE(shift_right, left, right, 0);
    case ZEND_IS_SMALLER:
        return CHOOSE(smaller, left, right, conclusion_of(op));
    case ZEND_IS_SMALLER_OR_EQUAL:
        return CHOOSE(smaller_or_equal, left, right, conclusion_of(op));
    }
    if (kind1 != VARIABLE) return 0;
    switch (op->opcode) {
    case ZEND_ASSIGN_OP:
        if (has_result || (op->extended_value != ZEND_ADD && op->extended_value != ZEND_SUB)) return 0;
        return CHOOSE(add_to_variable, UNUSED, right, op->extended_value == ZEND_SUB);
    case ZEND_PRE_INC:
        return CHOOSE(increment, UNUSED, UNUSED, has_result ? GIVES_NEW_VALUE : GIVES_NOTHING);
    case ZEND_PRE_DEC:
        return CHOOSE(decrement, UNUSED, UNUSED, has_result ? GIVES_NEW_VALUE : GIVES_NOTHING);
    case ZEND_POST_INC:
        return CHOOSE(increment, UNUSED, UNUSED, GIVES_OLD_VALUE);
    case ZEND_POST_DEC:
        return CHOOSE(decrement, UNUSED, UNUSED, GIVES_OLD_VALUE);
    }
    return 0;
}

static uint16_t choose_for_variables(const zend_op *op, enum kind kind1, enum kind kind2) {
    switch (op->opcode) {
    case ZEND_NOP:
        return CHOOSE(nothing, UNUSED, UNUSED, 0);
    case ZEND_ASSIGN:
        return kind1 == VARIABLE && op->result_type == IS_UNUSED ? CHOOSE(assign, UNUSED, kind2, 0) : 0;
    case ZEND_QM_ASSIGN:
        return CHOOSE(copy, kind1, UNUSED, 0);
    case ZEND_CAST:
        return CHOOSE(cast, kind1, UNUSED, 0);
    case ZEND_FREE:
        return CHOOSE(free, UNUSED, UNUSED, 0);
    case ZEND_FETCH_THIS:
        return CHOOSE(this, UNUSED, UNUSED, 0);
    case ZEND_BIND_GLOBAL:
        return CHOOSE(bind_global, UNUSED, UNUSED, 0);
    case ZEND_FETCH_CONSTANT:
        return CHOOSE(constant, UNUSED, UNUSED, 0);
    case ZEND_STRLEN:
        return CHOOSE(string_length, kind1, UNUSED, 0);
    }
    return 0;
}

static uint16_t choose_branch(const zend_op *op, enum kind kind1, enum kind kind2) {
    int conclusion = conclusion_of(op);
    switch (op->opcode) {
    case ZEND_JMP:
        return CHOOSE(jump, UNUSED, UNUSED, 0);
    case ZEND_JMPZ:
        return CHOOSE(jump_on_truth, kind1, UNUSED, 0);
    case ZEND_JMPNZ:
        return CHOOSE(jump_on_truth, kind1, UNUSED, ON_TRUE);
    case ZEND_JMPZ_EX:
        return CHOOSE(jump_on_truth, kind1, UNUSED, KEEPS_ANSWER);
    case ZEND_JMPNZ_EX:
        return CHOOSE(jump_on_truth, kind1, UNUSED, KEEPS_ANSWER | ON_TRUE);
    case ZEND_BOOL:
        return CHOOSE(to_boolean, kind1, UNUSED, STORES_ANSWER);
    case ZEND_BOOL_NOT:
        return CHOOSE(to_boolean, kind1, UNUSED, STORES_ANSWER | NEGATED);
    case ZEND_COALESCE:
        return CHOOSE(coalesce, kind1, UNUSED, 0);
    case ZEND_JMP_NULL:
        return CHOOSE(null_safe, kind1, UNUSED, 0);
    case ZEND_JMP_FRAMELESS:
        return CHOOSE(jump_if_built_in, UNUSED, UNUSED, 0);
    case ZEND_IS_IDENTICAL:
        return CHOOSE(identical, kind1, kind2, conclusion);
    case ZEND_IS_NOT_IDENTICAL:
        return CHOOSE(identical, kind1, kind2, conclusion ^ NEGATED);
    case ZEND_IS_EQUAL:
        return CHOOSE(equal, kind1, kind2, conclusion);
    case ZEND_IS_NOT_EQUAL:
        return CHOOSE(equal, kind1, kind2, conclusion ^ NEGATED);
    // The subject of a `switch` or a `match` is kept for the next case, as a variable is.
    case ZEND_CASE:
        return CHOOSE(equal, VARIABLE, kind2, conclusion);
    case ZEND_CASE_STRICT:
        return CHOOSE(identical, VARIABLE, kind2, conclusion);
    case ZEND_TYPE_CHECK:
        return op->extended_value == MAY_BE_RESOURCE ? 0 : CHOOSE(has_type, kind1, UNUSED, conclusion);
    case ZEND_ISSET_ISEMPTY_CV:
        if (op->extended_value & ZEND_ISEMPTY) return CHOOSE(empty_variable, UNUSED, UNUSED, conclusion);
        return CHOOSE(isset_variable, UNUSED, UNUSED, conclusion);
    }
    return 0;
}

static uint16_t choose_for_arrays(const zend_op *op, enum kind kind1, enum kind kind2) {
    switch (op->opcode) {
    case ZEND_FETCH_DIM_R:
        return CHOOSE(read_element, kind1, kind2, WARNS_IF_MISSING);
    case ZEND_FETCH_DIM_IS:
        return CHOOSE(read_element, kind1, kind2, NULL_IF_MISSING);
    case ZEND_FETCH_DIM_FUNC_ARG:
        return CHOOSE(read_element, kind1, kind2, FOR_ARGUMENT);
    case ZEND_FETCH_LIST_R:
        return CHOOSE(read_element, kind1, kind2, KEEPS_CONTAINER);
    case ZEND_ISSET_ISEMPTY_DIM_OBJ:
        if (op->extended_value & ZEND_ISEMPTY) return CHOOSE(empty_element, kind1, kind2, conclusion_of(op));
        return CHOOSE(isset_element, kind1, kind2, conclusion_of(op));
    case ZEND_ARRAY_KEY_EXISTS:
        return CHOOSE(key_exists, kind1, kind2, conclusion_of(op));
    case ZEND_COUNT:
        return CHOOSE(count, kind1, UNUSED, 0);
    case ZEND_FETCH_DIM_W:
    case ZEND_FETCH_DIM_RW:
        return CHOOSE(point_to_element, kind1, kind2, 0);
    case ZEND_ASSIGN_DIM:
        return op->result_type == IS_UNUSED ? CHOOSE(write_element, kind1, kind2, kind_of(op[1].op1_type)) : 0;
    case ZEND_ASSIGN_DIM_OP:
        if (op->result_type != IS_UNUSED || op->extended_value != ZEND_ADD) return 0;
        return CHOOSE(add_to_element, kind1, kind2, op[1].op1_type != IS_CONST);
    case ZEND_FE_RESET_R:
        return CHOOSE(start_foreach, kind1, UNUSED, 0);
    case ZEND_FE_FETCH_R:
        return kind2 == VARIABLE ? CHOOSE(next_of_foreach, UNUSED, UNUSED, op->result_type != IS_UNUSED) : 0;
    case ZEND_FE_FREE:
        return CHOOSE(end_foreach, UNUSED, UNUSED, 0);
    case ZEND_SWITCH_LONG:
    case ZEND_SWITCH_STRING:
        return CHOOSE(jump_table, kind1, UNUSED, op->opcode == ZEND_SWITCH_STRING);
    }
    return 0;
}

// `self`, `parent` or `static`, for an operand that is unused.
static uint32_t keyword_in(znode_op operand) {
    return operand.num & ZEND_FETCH_CLASS_MASK;
}

static uint16_t choose_for_objects(const zend_op *op, enum kind kind1, enum kind kind2) {
    if (op->opcode == ZEND_FETCH_STATIC_PROP_R || op->opcode == ZEND_FETCH_STATIC_PROP_IS) {
        bool has_fixed_class = kind2 == CONSTANT || (kind2 == UNUSED && keyword_in(op->op2) != ZEND_FETCH_CLASS_STATIC);
        return kind1 == CONSTANT && has_fixed_class ? CHOOSE(read_static_property, UNUSED, UNUSED, 0) : 0;
    }
    // PHP caches only what it has found by a constant name.
    if (kind2 != CONSTANT) return 0;
    switch (op->opcode) {
    case ZEND_FETCH_OBJ_R:
    case ZEND_FETCH_OBJ_IS:
        return CHOOSE(read_property, kind1, UNUSED, WARNS_IF_MISSING);
    case ZEND_FETCH_OBJ_FUNC_ARG:
        return CHOOSE(read_property, kind1, UNUSED, FOR_ARGUMENT);
    case ZEND_ISSET_ISEMPTY_PROP_OBJ:
        return op->extended_value & ZEND_ISEMPTY ? 0 : CHOOSE(isset_property, kind1, UNUSED, conclusion_of(op));
    case ZEND_FETCH_OBJ_W:
        return op->extended_value & ZEND_FETCH_REF ? 0 : CHOOSE(point_to_property, kind1, UNUSED, 0);
    case ZEND_ASSIGN_OBJ:
        return op->result_type == IS_UNUSED ? CHOOSE(write_property, kind1, UNUSED, kind_of(op[1].op1_type)) : 0;
    case ZEND_INSTANCEOF:
        return CHOOSE(instance_of, kind1, UNUSED, conclusion_of(op));
    case ZEND_INIT_METHOD_CALL:
        return CHOOSE(prepare_method_call, kind1, UNUSED, 0);
    }
    if (kind1 == UNUSED && keyword_in(op->op1) == ZEND_FETCH_CLASS_PARENT) return 0;
    int keyword = kind1 == UNUSED && keyword_in(op->op1) == ZEND_FETCH_CLASS_STATIC ? NAMES_STATIC : NAMES_SELF;
    switch (op->opcode) {
    case ZEND_FETCH_CLASS_CONSTANT:
        return CHOOSE(class_constant, kind1, UNUSED, keyword);
    case ZEND_INIT_STATIC_METHOD_CALL:
        return CHOOSE(prepare_static_call, kind1, UNUSED, keyword);
    }
    return 0;
}

static uint16_t choose_for_calls(const zend_op *op, enum kind kind1, enum kind kind2) {
    switch (op->opcode) {
    case ZEND_INIT_FCALL:
    case ZEND_INIT_FCALL_BY_NAME:
    case ZEND_INIT_NS_FCALL_BY_NAME:
        return CHOOSE(prepare_function_call, UNUSED, UNUSED, op->opcode == ZEND_INIT_FCALL);
    case ZEND_DO_UCALL:
    case ZEND_DO_FCALL:
    case ZEND_DO_FCALL_BY_NAME:
        return CHOOSE(call, UNUSED, UNUSED, op->result_type != IS_UNUSED);
    case ZEND_RECV:
        return CHOOSE(receive_argument, UNUSED, UNUSED, false);
    case ZEND_RECV_INIT:
        return CHOOSE(receive_argument, UNUSED, UNUSED, true);
    case ZEND_VERIFY_RETURN_TYPE:
        return CHOOSE(check_return_type, kind1, UNUSED, 0);
    case ZEND_RETURN:
        return CHOOSE(return, kind1, UNUSED, 0);
    }
    // A function's flags say how it takes its first few arguments. Later and named ones are left to PHP.
    if (kind2 != UNUSED || op->op2.num > MAX_ARG_FLAG_NUM) return 0;
    switch (op->opcode) {
    case ZEND_SEND_VAL:
    case ZEND_SEND_VAR:
        return CHOOSE(pass_argument, kind1, UNUSED, KNOWN_BY_VALUE);
    case ZEND_SEND_VAL_EX:
    case ZEND_SEND_VAR_EX:
    case ZEND_SEND_VAR_NO_REF_EX:
        return CHOOSE(pass_argument, kind1, UNUSED, ASKS_FUNCTION);
    case ZEND_SEND_FUNC_ARG:
        return CHOOSE(pass_argument, kind1, UNUSED, ASKS_FRAME);
    case ZEND_CHECK_FUNC_ARG:
        return CHOOSE(check_argument, UNUSED, UNUSED, 0);
    }
    return 0;
}

void interpreter_set_handler(zend_op *op, uint16_t php_handler, uint32_t operand_types) {
    uint32_t types = operand_types & (MAY_BE_ANY | MAY_BE_UNDEF | MAY_BE_REF);
    enum kind kind1 = kind_of(op->op1_type), kind2 = kind_of(op->op2_type);
    uint16_t form = choose_for_calls(op, kind1, kind2)       ?: choose_for_variables(op, kind1, kind2)
                    ?: choose_branch(op, kind1, kind2)       ?: choose_for_arrays(op, kind1, kind2)
                    ?: choose_for_objects(op, kind1, kind2) ?: choose_arithmetic(op, kind1, kind2, types);
    *dispatch_of(op) = (struct dispatch){.fast_path = form, .php_handler = php_handler};
}

uint16_t interpreter_php_handler(const zend_op *op) {
    return dispatch_of(op)->php_handler;
}

# Lists the handlers of zend_vm_execute.h, as a macro for handlers.h.
BEGIN { print "#define FOR_EACH_PHP_HANDLER(EACH) \\" }
/_HANDLER\(ZEND_OPCODE_HANDLER_ARGS\)$/ && !/_INLINE_HANDLER/ {
    name = $NF
    sub(/_HANDLER\(.*/, "", name)
    print "    EACH(" name ") \\"
}
END { print "" }

# Lists the handlers of zend_vm_execute.h for loop.h. Hot are those that PHP calls so, and those of the first file.
NR == FNR { also_hot[$1]; next }
/_HANDLER\(ZEND_OPCODE_HANDLER_ARGS\)$/ && !/_INLINE_HANDLER/ {
    name = $NF
    sub(/_HANDLER\(.*/, "", name)
    print ($2 == "ZEND_VM_HOT" || name in also_hot ? "HOT(" : "COLD(") name ")"
}

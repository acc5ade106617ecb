include Makefile

# Generated sources come from the tarball and the patches, never from a PHP that happens to be on this machine.
PHP =

# With no pkg-config, `configure` takes ICU for one that is content with C++11.
export CCC_OVERRIDE_OPTIONS = \#s/-std=c..11/-std=gnu++17/

# libtool is a long shell script, and would take a fifth of the time. All that is needed of it is the object's name.
LIBTOOL = compile() { while [ "$$1" != --mode=compile ]; do shift; done; shift; "$$@" -o $(@:.lo=.o) && touch $@; }; compile

LIBTOOL_OBJECTS = $(PHP_GLOBAL_OBJS) main/internal_functions_cli.lo sapi/cli/ps_title.lo \
	sapi/cli/php_cli_process_title.lo
OPCACHE_OBJECTS = $(patsubst %.c,%.o,$(filter-out %win32.c,$(wildcard ext/opcache/*.c)))
OTHER_OBJECTS = $(OPCACHE_OBJECTS) $(EXTENSION_OBJECTS)

COMPILE = $(CC) $(COMMON_FLAGS) $(CFLAGS_CLEAN) $(EXTRA_CFLAGS) -Iext -MMD -c $< -o $@

include extensions.mk
$(OPCACHE_OBJECTS): %.o: %.c
	$(COMPILE) -DHAVE_SHM_MMAP_ANON
-include $(OTHER_OBJECTS:.o=.d)

INTERPRETER = kraal-include/interpreter
Zend/zend_vm_handler_list.h: $(INTERPRETER)/list-handlers.awk Zend/zend_vm_execute.h
	awk -f $^ >$@
Zend/zend_execute.lo: Zend/zend_vm_handler_list.h

# The longest comes first, so that no core waits for it at the end.
libphp.a: Zend/zend_execute.lo $(LIBTOOL_OBJECTS) $(OTHER_OBJECTS)
	rm -f $@
	$(ARCHIVER) qcs $@ $(LIBTOOL_OBJECTS:.lo=.o) $(OTHER_OBJECTS)

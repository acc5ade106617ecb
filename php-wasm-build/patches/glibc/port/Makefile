# Builds the parts of glibc that deal with text into libglibc.a, which is linked in front of wasi-libc.
# Run it from the top of glibc's tree, with ZLIB as the flag that finds zlib.h.

# Prints the words of a list in glibc's own makefile.
listed = $(shell sed -n '/^$(1)[[:space:]]*:=/,/[^\\]$$/{s/.*:=//;s/\\//;p;}' iconvdata/Makefile)

MODULES := $(shell echo $(filter-out lib%,$(call listed,modules)) | tr A-Z a-z)
SHARED_TABLES = jis0201 jis0208 jis0212 jisx0213 ksc5601 gb2312 cns11643l1 cns11643 iso-ir-165

SOURCES = \
	$(addprefix iconv/,gconv gconv_builtin gconv_charset gconv_close gconv_open gconv_simple gconv_trans iconv iconv_close iconv_open) \
	$(addprefix iconvdata/,$(MODULES) $(SHARED_TABLES)) \
	$(addprefix locale/C-,address collate ctype identification measurement messages monetary name numeric paper telephone time) \
	$(addprefix locale/,C_name coll-lookup global-locale loadlocale localeconv mb_cur_max nl_langinfo nl_langinfo_l setlocale) \
	$(addprefix wcsmbs/,btowc mbrlen mbrtowc mbsrtowcs mbsrtowcs_l wcrtomb wcsmbsload wcsrtombs) stdlib/mblen stdlib/mbtowc \
	$(addprefix wctype/,iswctype wctype) string/strcoll_l \
	$(addprefix time/,alt_digit era mktime offtime strftime_l strptime strptime_l tzset) \
	$(addprefix posix/,glob glob_pattern_p globfree) $(addprefix malloc/,dynarray_at_failure dynarray_emplace_enlarge scratch_buffer_grow scratch_buffer_set_array_size) \
	$(addprefix intl/,bindtextdom dcigettext explodename hash-string l10nflist loadmsgcat plural plural-exp textdomain) \
	$(basename $(wildcard port/*.c))

# wasi-libc's headers serve for the rest of the C library. glibc's other private headers are left empty.
BORROWED = iconv/gconv.h iconv/gconv_builtin.h iconv/gconv_int.h intl/libintl.h intl/plural-exp.h locale/langinfo.h \
	posix/flexmember.h posix/fnmatch.h posix/glob.h posix/glob_internal.h malloc/dynarray.h wcsmbs/wcsmbsload.h locale/bits/locale.h \
	$(addprefix include/,idx.h intprops.h libc-diag.h scratch_buffer.h verify.h)
EMPTY = argz.h bits/types/__mbstate_t.h bits/types/locale_t.h bits/types/wint_t.h libc-lock.h not-cancel.h \
	pointer_guard.h shlib-compat.h sys/cdefs.h tls.h attribute.h

GENERATED = iconvdata/iso8859-7jp.h locale/C-translit.h port/conversions.inc port/aliases.inc intl/plural.c headers
EIGHT_BIT := $(patsubst %,iconvdata/%.h,$(call listed,gen-8bit-modules))
EIGHT_BIT_WITH_GAPS := $(patsubst %,iconvdata/%.h,$(call listed,gen-8bit-gap-modules))

FLAGS = -std=gnu11 -DNDEBUG -include port/prelude.h -isystem headers -idirafter . -w
iconvdata/%.o: FLAGS += -Os -Iiconvdata $(foreach name,gconv gconv_init gconv_end,-D$(name)=$(name)_$(subst .,_,$(subst -,_,$(*F))))
iconv/gconv_trans.o: FLAGS += -D__gconv_transliterate=transliterate_with_unpacked_rules
port/%.o: FLAGS := $(filter-out -w -std=%,$(FLAGS)) -std=gnu23 -Wall -Wextra -Werror $(ZLIB)

export LC_ALL = C
export AWK = awk

libglibc.a: $(SOURCES:=.o)
	rm -f $@
	$(AR) qcs $@ $^

%.o: %.c | $(GENERATED) $(EIGHT_BIT) $(EIGHT_BIT_WITH_GAPS)
	$(CC) $(FLAGS) -c $< -o $@

headers:
	mkdir -p $(sort $(dir $(EMPTY:%=$@/%)))
	touch $(EMPTY:%=$@/%)
	$(foreach header,$(BORROWED),echo '#include "../$(header)"' >$@/$(subst locale.h,bits/locale.h,$(notdir $(header)));)

charmap = ../localedata/charmaps/$$(echo $* | tr a-z A-Z | sed 's/^ISO8859/ISO-8859/; s/^ISO_2033/&-1983/')

$(EIGHT_BIT): iconvdata/%.h:
	cd iconvdata && sh gen-8bit.sh $(charmap) >$*.h

$(EIGHT_BIT_WITH_GAPS): iconvdata/%.h:
	cd iconvdata && sh gen-8bit-gap.sh $(charmap) >$*.h

iconvdata/iso8859-7jp.h:
	cd iconvdata && sh gen-8bit-gap-1.sh ../localedata/charmaps/ISO-8859-7 >$(@F)

locale/C-translit.h: port/list-transliterations.awk locale/C-translit.h.in
	awk -f $^ >$@

port/conversions.inc: port/list-conversions.awk iconvdata/gconv-modules iconvdata/gconv-modules-extra.conf
	$(CC) -E -P -imacros endian.h '-DBUILTIN_ALIAS(name,meaning)=alias name meaning' \
		'-DBUILTIN_TRANSFORMATION(from,to,cost,name,...)=module from to name' iconv/gconv_builtin.h | awk -f $^ - | sort >$@

port/aliases.inc: intl/locale.alias
	awk '/^[a-z]/ { printf "{\"%s\", \"%s\"},\n", $$1, $$2 }' $< >$@

intl/plural.c: intl/plural.y
	bison --warnings=none --name-prefix=__gettext --output=$@ $<

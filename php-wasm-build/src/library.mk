# Compiles the C and C++ files that match SOURCES into ARCHIVE.

OBJECTS = $(addsuffix .o,$(wildcard $(SOURCES)))

$(ARCHIVE): $(OBJECTS)
	mkdir -p $(@D)
	$(AR) qcs $@ $^

%.c.o: %.c
	$(CC) $(FLAGS) -c $< -o $@

# Parsing these for each file would take two thirds of the time.
library.pch:
	printf '#include <%s>\n' atomic cmath condition_variable functional limits memory mutex string string_view utility >$@.h
	$(CXX) $(FLAGS) -fpch-instantiate-templates -x c++-header $@.h -o $@

%.cpp.o: %.cpp library.pch
	$(CXX) $(FLAGS) -include-pch library.pch -c $< -o $@

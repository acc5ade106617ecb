# Compiles the C and C++ files that match SOURCES into ARCHIVE.

OBJECTS = $(addsuffix .o,$(wildcard $(SOURCES)))

$(ARCHIVE): $(OBJECTS)
	mkdir -p $(@D)
	$(AR) qcs $@ $^

%.c.o: %.c
	$(CC) $(FLAGS) -c $< -o $@

%.cpp.o: %.cpp
	$(CXX) $(FLAGS) -c $< -o $@

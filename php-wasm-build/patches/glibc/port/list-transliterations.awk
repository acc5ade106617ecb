# Writes the tables of //TRANSLIT for the C locale. glibc's own generator would make the build need Python.
# Each rule is one character as an escape, and its replacement, both as C's strings.
BEGIN { FS = "\t+" }
/^"/ {
  replacement = $2
  gsub(/\\./, "x", replacement)
  from_index = from_index 2 * count++ ","
  to_index = to_index (to_length + 0) ","
  # The two quotes stand for the ends of the replacement and of the list of replacements.
  to_length += length(replacement)
  from = from " L" $1 " L\"\\0\"\n"
  to = to " L" $2 " L\"\\0\\0\"\n"
}
END {
  print "#define NTRANSLIT " count
  print "static const uint32_t translit_from_idx[] = {" from_index "};"
  print "static const uint32_t translit_to_idx[] = {" to_index "};"
  print "static const wchar_t translit_from_tbl[] =" from ";"
  print "static const wchar_t translit_to_tbl[] =" to ";"
}

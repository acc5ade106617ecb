# Turns the lines of glibc's gconv-modules into calls of macros, which sort in the order of `strcmp`.
{
  sub(/#.*/, "")
  gsub(/"/, "")
}
$1 == "alias" && !seen[toupper($2)]++ { printf "ALIAS(\"%s\", \"%s\")\n", toupper($2), toupper($3) }
$1 == "module" && $4 ~ /^=/ { printf "STEP(\"%s\", \"%s\", BUILT_IN(\"%s\"))\n", $2, $3, $4 }
$1 == "module" && $4 !~ /^=/ {
  module = tolower($4)
  gsub(/[-.]/, "_", module)
  printf "STEP(\"%s\", \"%s\", IN_MODULE(%s))\n", toupper($2), toupper($3), module
  if (!declared[module]++) printf "MODULE(%s)\n", module
}

# Makes `long` 64 bits wide in C that takes it to be so, as phpredis does for times, scores and counts.
s{"(?:\\.|[^"\\])*"(*SKIP)(*FAIL)|\blong(?: long)?\b}{long long}g;
s{(%\d*)l([dux])}{$1ll$2}g;
s{\b(atol|strtol)\(}{$1l(}g;
s{\bLONG_MAX\b}{LLONG_MAX}g;

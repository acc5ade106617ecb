// Local time. `TZ` is read on each call, because it changes when requests take turns.
struct tm _tmbuf;

struct tm *glibc_localtime_r(const time_t *time, struct tm *result) {
    tzset();
    return __tz_convert(*time, true, result);
}

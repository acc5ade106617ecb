// Local time under `TZ`. glibc applies the variable, and asks here for a zone's file, which comes from PHP's database.
#include <glibc.h>
#include <php.h>
#include <string.h>
#include <timelib.h>

int __use_tzfile;

// timelib allocates from the request's memory, so only the name is kept.
static char zone_name[64];

// glibc keeps the result for good, as it does every abbreviation.
char *__tzstring(const char *abbreviation);

void __tzfile_read(const char *name, size_t, char **) {
    static const char folder[] = "/usr/share/zoneinfo/";
    if (strncmp(name, folder, sizeof folder - 1) == 0) name += sizeof folder - 1;
    __use_tzfile = strlcpy(zone_name, name, sizeof zone_name) < sizeof zone_name &&
                   timelib_timezone_id_is_valid(zone_name, timelib_builtin_db());
}

// Without a zone to take them from, glibc uses its default dates for summer time.
void __tzfile_default(const char *, const char *, int, int) {}

void __tzfile_compute(time_t time, int, long *leap_correction, int *leap_seconds, struct tm *result) {
    int error;
    timelib_tzinfo *zone = timelib_parse_tzfile(zone_name, timelib_builtin_db(), &error);
    timelib_time_offset *offset = timelib_get_time_zone_info(time, zone);
    result->tm_isdst = offset->is_dst;
    result->tm_gmtoff = offset->offset;
    result->tm_zone = __tzstring(offset->abbr);
    *leap_correction = *leap_seconds = 0;
    timelib_time_offset_dtor(offset);
    timelib_tzinfo_dtor(zone);
}

struct tm *__wrap_localtime_r(const time_t *time, struct tm *result) {
    return glibc_localtime_r(time, result);
}

struct tm *__wrap_localtime(const time_t *time) {
    static struct tm result;
    return glibc_localtime_r(time, &result);
}

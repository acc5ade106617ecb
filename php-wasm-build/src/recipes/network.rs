//! Clients of network protocols.

use super::Step::{Compile, Configure, Install, Make, Shell};
use super::{Recipe, debian};

pub const RECIPES: &[Recipe] = &[
    Recipe {
        name: "openldap",
        origin: debian("openldap"),
        needs: &["openssl"],
        steps: &[
            // OpenLDAP's `configure` is mostly for its server, and insists on threads.
            Shell(
                r#"cd include; sed /#undef/d portable.hin >portable.h;
                sed 's|%SYSCONFDIR%|/etc/ldap|; s|%RUNDIR%|/var|' ldap_config.hin >ldap_config.h;
                sed -E 's/#undef (LBER_(INT|SOCKET)_T)/#define \1 int/; s/#undef (\w+)/#define \1 long/'
                    lber_types.hin >lber_types.h;
                sed -E "s/#undef (\w+_VERSION)$/#define \1 $((MAJOR * 10000 + MINOR * 100 + PATCH))/;
                    s/#undef (\w+_MAJOR)/#define \1 $MAJOR/; s/#undef (\w+_MINOR)/#define \1 $MINOR/;
                    s/#undef (\w+_PATCH)/#define \1 $PATCH/" ldap_features.hin >ldap_features.h;
                cd ../libraries; rm */*test*.c liblber/nt_err.c liblber/stdio.c;
                cd libldap; rm fetch.c ldif*.c rdwr.c rq.c t61.c thr*.c tpool.c"#,
            ),
            Compile {
                sources: "libraries/liblber/*.c libraries/libldap/*.c",
                flags: "-Iinclude -I{openssl}/include -D_GNU_SOURCE -Dsocket=socket_for_library -Dber_socklen_t=socklen_t
                    -DLBER_LIBRARY -DLDAP_LIBRARY -DLDAP_DEBUG -DLDAP_PF_INET6 -DLDAP_PF_LOCAL -DNO_THREADS -DSTDC_HEADERS
                    -DSIZEOF_INT=4 -DSIZEOF_LONG=4 -DSIZEOF_LONG_LONG=8 -DSIZEOF_SHORT=2 -DSIZEOF_WCHAR_T=4
                    -DHAVE_ARPA_INET_H -DHAVE_ASSERT_H -DHAVE_CLOCK_GETTIME -DHAVE_ERRNO_H -DHAVE_FCNTL -DHAVE_FCNTL_H
                    -DHAVE_GAI_STRERROR -DHAVE_GETADDRINFO -DHAVE_GETNAMEINFO -DHAVE_GETTIMEOFDAY -DHAVE_INET_ATON
                    -DHAVE_INET_NTOP -DHAVE_LIMITS_H -DHAVE_LONG_LONG -DHAVE_MEMMOVE -DHAVE_MEMRCHR -DHAVE_NETINET_TCP_H
                    -DHAVE_OPENSSL -DHAVE_OPENSSL_SSL_H -DHAVE_POLL -DHAVE_POLL_H -DHAVE_PTRDIFF_T -DHAVE_SNPRINTF
                    -DHAVE_STDDEF_H -DHAVE_STRDUP -DHAVE_STRERROR -DHAVE_STRSPN -DHAVE_SYS_IOCTL_H -DHAVE_SYS_SOCKET_H
                    -DHAVE_SYS_TIME_H -DHAVE_SYS_TYPES_H -DHAVE_SYS_UN_H -DHAVE_TLS -DHAVE_UNISTD_H -DHAVE_VSNPRINTF
                    '-Dgethostbyaddr(...)=NULL'",
            },
            Install("include/lber.h include/lber_types.h include/ldap.h include/ldap_[cf]*s.h", "include/"),
        ],
        archives: &["ldap"],
        php_package: None,
    },
    Recipe {
        name: "nghttp2",
        origin: debian("nghttp2"),
        needs: &[],
        steps: &[
            Shell(
                r#"cd lib/includes/nghttp2; number=$((MAJOR << 16 | MINOR << 8 | PATCH));
                sed "s/@PACKAGE_VERSION@/$VERSION/; s/@PACKAGE_VERSION_NUM@/$number/" nghttp2ver.h.in >nghttp2ver.h"#,
            ),
            Compile {
                sources: "lib/*.c",
                flags: "-Ilib/includes -DHAVE_ARPA_INET_H -DHAVE_CLOCK_GETTIME -DHAVE_DECL_CLOCK_MONOTONIC",
            },
            Install("lib/includes/nghttp2/*.h", "include/nghttp2/"),
        ],
        archives: &["nghttp2"],
        php_package: None,
    },
    Recipe {
        name: "curl",
        origin: debian("curl"),
        needs: &["openssl", "zlib", "zstd", "brotli", "icu", "openldap", "nghttp2"],
        steps: &[
            // curl's blocking resolver suspends only the request here. Without threads, curl needs no socket pair.
            // TFTP must bind a socket, which a tenant cannot do.
            Configure(
                "configure --host=wasm32-wasi --with-openssl={openssl} --with-zlib={zlib} --with-zstd={zstd}
                --with-brotli={brotli} --with-nghttp2={nghttp2} --with-ca-bundle=/etc/ssl/certs/ca-certificates.crt
                --disable-dependency-tracking --disable-shared --disable-socketpair --disable-threaded-resolver
                --disable-docs --disable-ldap --disable-tftp --without-ca-path --without-libgsasl --without-libidn2
                --without-libpsl --without-librtmp",
            ),
            // `configure` cannot link with this OpenLDAP, and offers curl's IDN through ICU only for Apple's systems.
            Shell(
                r"sed -i /CURL_DISABLE_LDAP/d lib/curl_config.h;
                printf '#define %s 1\n' USE_OPENLDAP USE_APPLE_IDN >>lib/curl_config.h;
                cp -R {openldap}/include/* {icu}/include/unicode include",
            ),
            Make("--directory=lib install"),
            Make("--directory=include install"),
        ],
        archives: &["curl"],
        php_package: None,
    },
];

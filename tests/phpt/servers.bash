# shellcheck shell=bash
# The real servers that PHP's tests of their clients need. Each listens where those tests look by default, with the
# accounts that they expect, and keeps its files and its log in the current folder.

# Usage: await NAME COMMAND...
await() {
  for _ in {1..600}; do
    ! "${@:2}" &>/dev/null || return 0
    sleep 0.1
  done
  echo "$1 has not started: see $PWD/$1.log" >&2
  return 1
}

is_listening() {
  : </dev/tcp/127.0.0.1/"$1"
}

# Creates own.crt and own.key.
make_certificate() {
  [ -e own.crt ] || openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout own.key -out own.crt &>openssl.log
}

start_mariadb() {
  local options=(--no-defaults --user=root --datadir="$PWD/mariadb" --innodb-log-file-size=16M --innodb-flush-log-at-trx-commit=0)
  mkdir mariadb
  # mariadb-install-db would need the package that also installs a system service.
  {
    printf '%s;\n' 'CREATE DATABASE test' 'CREATE DATABASE IF NOT EXISTS mysql' 'USE mysql' 'SET @auth_root_socket = NULL'
    cat /usr/share/mysql/mysql_{system_tables,performance_tables,system_tables_data}.sql
  } | /usr/sbin/mariadbd "${options[@]}" --bootstrap &>mariadb.log
  make_certificate
  # Some tests keep the server's version in 25 characters, which Debian's suffix would exceed.
  /usr/sbin/mariadbd "${options[@]}" --socket="$PWD/mariadb.sock" --bind-address=127.0.0.1,::1 \
    --character-set-server=utf8mb4 --debug-no-sync --ssl-cert="$PWD/own.crt" --ssl-key="$PWD/own.key" \
    --version="$(/usr/sbin/mariadbd --version | grep -o '[0-9.]*-MariaDB')" &>>mariadb.log &
  await mariadb is_listening 3306
  export MYSQL_TEST_SOCKET=$PWD/mariadb.sock PDO_MYSQL_TEST_SOCKET=$PWD/mariadb.sock PDO_MYSQL_TEST_HOST=127.0.0.1
  export PDO_MYSQL_TEST_DSN='mysql:host=127.0.0.1;dbname=test' PDO_MYSQL_TEST_USER=root PDO_MYSQL_TEST_PASS=
}

start_postgres() {
  # PostgreSQL refuses to run as root.
  local as_nobody=(unshare --map-user=65534) bin=/usr/lib/postgresql/15/bin
  "${as_nobody[@]}" $bin/initdb -D postgres --username=postgres --pwfile=<(echo postgres) --auth=scram-sha-256 \
    --no-sync --no-locale --encoding=UTF8 &>postgres.log
  "${as_nobody[@]}" $bin/postgres --single -F -D postgres template1 <<<'CREATE DATABASE test' &>>postgres.log
  "${as_nobody[@]}" $bin/postgres -F -D postgres -k '' -h 127.0.0.1,::1 &>>postgres.log &
  await postgres grep -q ready postgres/postmaster.pid
}

start_slapd() {
  local libraries program
  libraries=$(dirname "${SLAPD:?}"/usr/lib/*/libc.so.6)
  program=("$libraries"/ld-linux*.so.* --library-path "$libraries" "$SLAPD/usr/sbin/slapd" -f slapd/slapd.conf)
  mkdir slapd
  make_certificate
  {
    printf "include $SLAPD/etc/ldap/schema/%s.schema\n" core cosine nis inetorgperson
    echo "modulepath $SLAPD/usr/lib/ldap"
    printf 'moduleload %s\n' back_mdb dds ppolicy sssvlv
    printf '%s\n' 'TLSCertificateFile own.crt' 'TLSCertificateKeyFile own.key' 'TLSProtocolMin 3.3' \
      'database mdb' 'directory slapd' dbnosync 'suffix dc=my-domain,dc=com' 'rootdn cn=Manager,dc=my-domain,dc=com' \
      'rootpw secret' 'overlay sssvlv' 'overlay ppolicy' 'overlay dds'
  } >slapd/slapd.conf
  printf '%s\n' 'dn: dc=my-domain,dc=com' 'objectClass: organization' 'objectClass: dcObject' 'dc: my-domain' \
    'o: php ldap tests' | "${program[0]}" "${program[@]:1:3}" -T add "${program[@]:4}" &>>slapd.log
  "${program[@]}" -d none -h 'ldap://localhost ldaps://localhost' &>>slapd.log &
  await slapd is_listening 389
  export LDAPTLS_CACERT=$PWD/own.crt
}

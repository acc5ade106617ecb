# shellcheck shell=bash disable=SC2154,SC2016 # `run` sets the variables, and those in single quotes are PHP's.

cases=(
  with_nothing_mounted_it_serves_the_welcome_page
  a_site_that_is_mounted_is_served
  a_deployment_written_for_oxphp_works
  tenants_answer_within_their_limits_and_a_stop_drains
  the_manifest_of_the_compose_example_serves
  the_kubernetes_manifests_run
  the_release_runs_standalone
)

fail() {
  echo "$1" >&2
  "${podman[@]}" logs --tail 20 "$name" >&2
  exit 1
}

expect() {
  [[ $1 == *"$2"* ]] || fail "expected '$2' in: $1"
}

# Starts the image. The container has only a loopback interface, and `request` runs curl in its network namespace.
start() {
  "${podman[@]}" run --detach --name "$name" "${limits[@]}" --network none --read-only --read-only-tmpfs=false \
    --cap-drop ALL --security-opt no-new-privileges "$@" "$image" >/dev/null
  pid=$("${podman[@]}" inspect --format '{{.State.Pid}}' "$name")
}

# Prints the response's body, and then its status.
request() {
  nsenter --target "$pid" --net curl --silent --noproxy '*' --max-time 30 --write-out ' %{http_code}' "$@"
}

# Runs a command until it prints the text.
await() {
  local text=$1 end=$((SECONDS + 60))
  shift
  until [[ $("$@") == *"$text"* ]]; do
    ((SECONDS < end)) || fail "timed out waiting for '$text' from $*"
    sleep 0.01
  done
}

write() {
  install -D -m 644 /dev/stdin "$work/$1"
}

with_nothing_mounted_it_serves_the_welcome_page() {
  local begun=${EPOCHREALTIME/./}
  start
  await 'Kraal is running' request 127.0.0.1:8080
  echo "  The first answer came $(((${EPOCHREALTIME/./} - begun) / 1000)) ms after 'podman run' was called."
  expect "$(request 127.0.0.1:8080)" /etc/kraal/kraal.toml
  expect "$(tr -d '\t' <"/proc/$pid/status")" $'\nUid:82828282'
  expect "$(tr -d '\t' <"/proc/$pid/status")" CapBnd:0000000000000000
  "${podman[@]}" healthcheck run "$name" || fail "it is not healthy"
}

a_site_that_is_mounted_is_served() {
  write plain/index.php <<<'<?php echo "plain";'
  start --volume "$work/plain:/var/www/html:ro"
  await 'plain 200' request 127.0.0.1:8080
  expect "$("${podman[@]}" exec "$name" kraal run index.php)" plain
}

# Docker lets any user bind the low ports by default, and podman needs the sysctl for that.
a_deployment_written_for_oxphp_works() {
  write ox/public/index.php <<<'<?php echo ini_get("memory_limit"), ini_get("date.timezone"), getenv("APP_ENV"), $_SERVER["REQUEST_URI"];'
  write php.ini <<<$'zend_extension=opcache\nextension=oxphp_sapi.so\nopcache.jit=tracing\nmemory_limit=77M'
  write zone.ini <<<'date.timezone=Asia/Tokyo'
  start --sysctl net.ipv4.ip_unprivileged_port_start=0 --volume "$work/ox:/var/www/html" \
    --volume "$work/php.ini:/usr/local/etc/php/php.ini:ro" --volume "$work/zone.ini:/usr/local/etc/php/conf.d/zone.ini:ro" \
    --env ENTRY_FILE=index.php --env INTERNAL_ADDR=0.0.0.0:9091 --env PHP_WORKERS=2 --env APP_ENV=prod
  await '77MAsia/Tokyoprod/any/route 200' request 127.0.0.1:80/any/route
  expect "$(request 127.0.0.1:9091/config)" '"php_workers":"2"'
  "${podman[@]}" healthcheck run "$name" || fail "it is not healthy"
}

tenants_answer_within_their_limits_and_a_stop_drains() {
  write config/kraal.toml <<'TOML'
[tenants.calm]
hosts = ["calm"]
dir = "/srv/calm"

[tenants.greedy]
hosts = ["greedy"]
dir = "/srv/greedy"
ini = { memory_limit = -1 }
limits = { memory = "64MiB", request_time = "1s" }
TOML
  write sites/calm/index.php <<<'<?php error_log("begun" . count($_GET)); sleep(count($_GET) * 2); echo "calm";'
  write sites/greedy/index.php <<<'<?php echo file_exists("/srv/calm") ? "nosy" : "greedy";'
  write sites/greedy/memory.php <<<'<?php for ($all = [];;) $all[] = str_repeat("x", 1 << 20) . count($all);'
  write sites/greedy/time.php <<<'<?php for (;;);'
  start --cpus 1 --memory 500m --volume "$work/config:/etc/kraal:ro" --volume "$work/sites:/srv:ro"
  await 'greedy 200' request --header 'Host: greedy' 127.0.0.1:8080
  expect "$(request --header 'Host: greedy' 127.0.0.1:8080/memory.php)" ' 500'
  expect "$(request --header 'Host: greedy' 127.0.0.1:8080/time.php)" ' 504'
  expect "$(request --header 'Host: calm' 127.0.0.1:8080)" 'calm 200'
  expect "$("${podman[@]}" exec "$name" kraal status)" limits.memory
  expect "$(request 127.0.0.1:9090/metrics)" "kraal_server_limit{resource=\"memory\"} $((400 << 20))"
  expect "$("${podman[@]}" logs "$name")" '"cpus":1'

  request --header 'Host: calm' '127.0.0.1:8080/?slow' >"$work/slow" &
  await begun1 "${podman[@]}" logs "$name"
  "${podman[@]}" stop --time 30 "$name" >/dev/null
  wait $!
  expect "$(<"$work/slow")" 'calm 200'
  expect "exit $("${podman[@]}" inspect --format '{{.State.ExitCode}}' "$name")." 'exit 0.'
}

the_manifest_of_the_compose_example_serves() {
  write wordpress/index.php <<<'<?php echo getenv("WORDPRESS_DB_PASSWORD");'
  install -d -o 82 "$work/wordpress/wp-content"
  start --env DB_PASSWORD=secret --volume "$PWD/deploy/compose/kraal.toml:/etc/kraal/kraal.toml:ro" \
    --volume "$PWD/examples/worker:/srv/worker:ro" --volume "$work/wordpress:/srv/wordpress"
  await 'secret 200' request --header 'Host: blog.localhost' 127.0.0.1:8080
  expect "$(request --header 'Host: worker.localhost' 127.0.0.1:8080)" ' 200'
}

# `podman kube play` runs the deployment and its volumes, and ignores the rest. It would publish any port but 0.
the_kubernetes_manifests_run() {
  kubectl kustomize deploy/kubernetes | sed "s|image: localhost/kraal|image: $image|; s/containerPort: .*/containerPort: 0/" >"$work/all.yaml"
  printf '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n' >"$work/containers.conf"
  CONTAINERS_CONF=$work/containers.conf "${podman[@]}" kube play --quiet --network none "$work/all.yaml" >/dev/null
  pid=$("${podman[@]}" inspect --format '{{.State.Pid}}' kraal-pod-0-kraal)
  await 'Kraal is running' request 127.0.0.1:8080
  for probe in startupz readyz healthz; do
    expect "$(request "127.0.0.1:9090/$probe")" ' 200'
  done
  echo 'enabled = false' >>"$("${podman[@]}" volume inspect --format '{{.Mountpoint}}' kraal)/kraal.toml"
  await ' 503' request 127.0.0.1:8080
}

# The release runs on a Debian that has neither the repository nor the build's cache.
the_release_runs_standalone() {
  [ "$source" = release ] || return 0
  write alone/index.php <<<'<?php echo "alone";'
  tar --extract --file dist/*.tar.gz --directory "$work"
  "${podman[@]}" run --detach --name "$name" "${limits[@]}" --network none --volume "$(echo "$work"/kraal-*):/opt:ro" \
    --volume "$work/alone:/site" localhost/kraal-test-base /opt/bin/kraal serve /site >/dev/null
  pid=$("${podman[@]}" inspect --format '{{.State.Pid}}' "$name")
  await 'alone 200' request 127.0.0.1:8080
}
